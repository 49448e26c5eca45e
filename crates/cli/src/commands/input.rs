//! The options that say what to read.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::DEFAULT_CAPTURE;
use crate::capture::Input;
use crate::import;
use crate::symbols::SymbolDirs;

#[derive(clap::Args)]
pub struct InputArgs {
    /// A capture, perf.data, pprof, folded stacks or FoundationDB's profile.bin. It may be compressed; - is standard input
    #[arg(default_value = DEFAULT_CAPTURE)]
    pub file: PathBuf,

    #[command(flatten)]
    import: ImportArgs,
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
    pub fn open(&self) -> Result<Input> {
        self.import.open(&self.file)
    }
}

impl ImportArgs {
    /// The file as a capture, whatever it was.
    pub fn open(&self, path: &Path) -> Result<Input> {
        let options =
            import::Options { executable: self.exe.as_deref(), event: self.event.as_deref() };
        import::as_capture(Input::open(path)?, &options)
    }
}
