//! The options that say what to read.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syscap_format::Writer;

use super::DEFAULT_CAPTURE;
use crate::capture::{self, Input, folder};
use crate::import;
use crate::symbols::SymbolDirs;
use crate::text::say;

#[derive(clap::Args)]
pub struct InputArgs {
    /// A capture, perf.data, pprof, folded stacks or FoundationDB's profile.bin. It may be compressed; - is standard input. Several files, or the captures in a folder, are read as one
    #[arg(default_value = DEFAULT_CAPTURE, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    pub import: ImportArgs,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The executable that a profile.bin was taken of
    #[arg(long, value_name = "PATH")]
    exe: Option<PathBuf>,

    /// Which event of a perf.data file to read [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
}

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// A folder with the profiled binaries or their debug files, which are matched by build id
    #[arg(long, value_name = "DIR")]
    symbol_dir: Vec<PathBuf>,
}

impl SymbolArgs {
    pub fn search(&self) -> Result<SymbolDirs> {
        SymbolDirs::search(&self.symbol_dir)
    }
}

impl InputArgs {
    /// With the captures in each folder in its place.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        folder::expand(&self.files)
    }

    pub fn open(&self) -> Result<Input> {
        self.import.open_all(&self.paths()?)
    }
}

impl ImportArgs {
    /// The file as a capture, whatever it was, or all in a folder as one.
    pub fn open(&self, path: &Path) -> Result<Input> {
        self.open_all(&folder::expand(&[path.into()])?)
    }

    fn open_all(&self, paths: &[PathBuf]) -> Result<Input> {
        const MOST_NOTES: usize = 3;
        let options =
            import::Options { executable: self.exe.as_deref(), event: self.event.as_deref() };
        let open = |path: &PathBuf| import::as_capture(Input::open(path)?, &options);
        if let [only] = paths {
            return open(only);
        }
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let notes =
            capture::merge(paths.iter().map(open), &mut Writer::from_file(file.try_clone()?)?)?;
        notes.iter().take(MOST_NOTES).for_each(|note| say!("{note}"));
        if notes.len() > MOST_NOTES {
            say!("`syscap merge` has {} more such notes", notes.len() - MOST_NOTES);
        }
        file.rewind()?;
        Ok(Input::from_file(file, format!("{} files", paths.len())))
    }
}
