//! `syscap merge`

use std::path::PathBuf;

use anyhow::Result;

use super::input::ImportArgs;
use crate::capture::{self, Output};
use crate::text::say;

/// Join captures into one
#[derive(clap::Args)]
pub struct Merge {
    /// The captures
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The capture to write; one that is there is kept as OUT.old. A name in .zst or .gz compresses it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    import: ImportArgs,
}

impl Merge {
    pub fn run(self) -> Result<()> {
        let (mut output, mut writer) = Output::create(&self.output)?;
        let notes =
            capture::merge(self.files.iter().map(|path| self.import.open(path)), &mut writer)?;
        notes.iter().for_each(|note| say!("{note}"));
        output.publish(true)
    }
}
