//! The options that select the input files, and the directories to search for symbols.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syscap_capture::{Input, folder};
use syscap_format::Writer;
use syscap_profile::import;
use syscap_symbols::SymbolDirs;

use super::DEFAULT_CAPTURE;
use super::time_range::TimeRange;

/// The most warnings to print when several inputs are merged on the way in.
const MAX_MERGE_WARNINGS: usize = 3;

#[derive(clap::Args)]
pub struct InputArgs {
    /// The file to read: a capture, perf.data or the text of `perf script`, a pprof profile, folded stacks,
    /// a .cpuprofile, speedscope's or the Firefox Profiler's JSON, or FoundationDB's profile.bin. It may be
    /// compressed. Use - for standard input. Several files, or a folder of captures, are merged into one profile
    #[arg(default_value = DEFAULT_CAPTURE, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    pub import: ImportArgs,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The executable that was profiled, if the input is a profile.bin
    #[arg(long, value_name = "PATH")]
    exe: Option<PathBuf>,

    /// The event to read from a perf.data file [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,

    /// If a perf.data file has no build id for a binary, use a local file of the same name. Function names
    /// are wrong if that is another build
    #[arg(long)]
    accept_unverified: bool,
}

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// A folder to search for the profiled binaries or their debug files, which are matched by
    /// build id
    #[arg(long, value_name = "DIR")]
    symbol_dir: Vec<PathBuf>,
}

impl SymbolArgs {
    pub fn search(&self) -> Result<SymbolDirs> {
        SymbolDirs::search(&self.symbol_dir)
    }
}

impl InputArgs {
    /// The input paths, with each folder replaced by the captures in it.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        folder::expand(&self.files)
    }

    pub fn open(&self, symbol_dirs: &SymbolDirs) -> Result<Input> {
        open_all(&self.paths()?, &self.import.options(symbol_dirs))
    }

    /// Opens only the rotated files that `range` needs.
    pub fn open_range(&self, range: &mut TimeRange, symbol_dirs: &SymbolDirs) -> Result<Input> {
        self.import.open_range(&self.files, range, symbol_dirs)
    }
}

impl ImportArgs {
    /// Opens a file of any supported format as a capture, or merges the captures in a folder.
    pub fn open(&self, path: &Path, symbol_dirs: &SymbolDirs) -> Result<Input> {
        open_all(&folder::expand(&[path.into()])?, &self.options(symbol_dirs))
    }

    /// Like [`open`](Self::open), but leaves out the rotated files that lie outside `range`.
    pub fn open_range(
        &self,
        paths: &[PathBuf],
        range: &mut TimeRange,
        symbol_dirs: &SymbolDirs,
    ) -> Result<Input> {
        let mut paths = folder::expand(paths)?;
        range.narrow(&mut paths)?;
        open_all(&paths, &self.options(symbol_dirs))
    }

    pub fn options<'a>(&'a self, symbol_dirs: &'a SymbolDirs) -> import::Options<'a> {
        import::Options {
            executable: self.exe.as_deref(),
            event: self.event.as_deref(),
            symbol_dirs: Some(symbol_dirs),
            accepts_unverified: self.accept_unverified,
            column: None,
        }
    }
}

fn open_all(paths: &[PathBuf], options: &import::Options<'_>) -> Result<Input> {
    let open = |path: &PathBuf| import::open(path, options);
    if let [only] = paths {
        return open(only);
    }
    let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
    let warnings =
        syscap_capture::merge(paths.iter().map(open), &mut Writer::from_file(file.try_clone()?)?)?;
    for warning in warnings.iter().take(MAX_MERGE_WARNINGS) {
        log::warn!("{warning}");
    }
    if warnings.len() > MAX_MERGE_WARNINGS {
        log::warn!(
            "merging gave more warnings ({} not shown); `syscap merge` prints them all",
            warnings.len() - MAX_MERGE_WARNINGS
        );
    }
    file.rewind()?;
    Ok(Input::from_file(file, format!("{} files", paths.len())))
}
