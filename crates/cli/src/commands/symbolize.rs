//! `syscap symbolize`

use std::path::PathBuf;

use anyhow::Result;

use super::input::{InputArgs, SymbolArgs};
use crate::capture::{self, Output};
use crate::profile::{Profile, Trust};
use crate::text::{percent, say};

/// Embed names, inline frames and lines, so that a capture reads the same anywhere
#[derive(clap::Args)]
pub struct Symbolize {
    #[command(flatten)]
    input: InputArgs,

    /// The capture to write; one that is there is kept as OUT.old. A name in .zst or .gz compresses it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl Symbolize {
    pub fn run(self) -> Result<()> {
        let (input, damage) = self.input.open()?.repeatable()?;
        let (profile, found) = Profile::load_with_names(&input, &self.symbols.search()?)?;
        let (mut output, mut writer) = Output::create(&self.output)?;
        let sites = found.sites.iter().map(|(part, sites)| (found.last_part - part, &sites[..]));
        let notes = capture::copy_with_names(
            &input,
            damage,
            sites,
            found.ranges.into_iter().collect(),
            &mut writer,
        )?;
        drop(writer);
        notes.iter().for_each(|note| say!("{note}"));
        let trust = Trust::of(&profile);
        for (library, frames) in trust.unnamed.iter().take(5) {
            say!("{} of frames have no name, in {library}", percent(*frames, trust.frames));
        }
        output.publish(true)
    }
}
