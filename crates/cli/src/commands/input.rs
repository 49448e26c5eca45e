//! The options that say what to read.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syscap_format::Writer;

use super::DEFAULT_CAPTURE;
use crate::capture::Input;
use crate::import::foundationdb;
use crate::symbols::SymbolDirs;

#[derive(clap::Args)]
pub struct InputArgs {
    /// A capture, or FoundationDB's profile.bin. It may be compressed; - is standard input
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
        let input = Input::open(path)?;
        if !input.starts_with(&foundationdb::MAGIC)? {
            return Ok(input);
        }
        let convert = || {
            let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
            let mut writer = Writer::from_file(file.try_clone()?)?;
            foundationdb::convert(input.contents()?, self.exe.as_deref(), &mut writer)?;
            writer.flush()?;
            drop(writer);
            file.rewind()?;
            anyhow::Ok(file)
        };
        Ok(Input::from_file(convert().with_context(|| input.cannot_read())?, input.name.clone()))
    }
}
