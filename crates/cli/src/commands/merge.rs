//! `syscap merge`, which combines captures.

use std::path::PathBuf;

use anyhow::Result;
use syscap_capture::Output;

use super::input::ImportArgs;

/// Combine several captures into one
#[derive(clap::Args)]
pub struct MergeArgs {
    /// The captures to combine
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The capture file to write. An existing file is kept as OUT.old. A name that ends in .zst or
    /// .gz turns on compression
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    import: ImportArgs,
}

impl MergeArgs {
    pub fn run(self) -> Result<()> {
        let (mut output, mut writer) = Output::create(&self.output)?;
        let warnings = syscap_capture::merge(
            self.files.iter().map(|path| self.import.open(path, &Default::default())),
            &mut writer,
        )?;
        for warning in warnings {
            log::warn!("{warning}");
        }
        output.publish(true)
    }
}
