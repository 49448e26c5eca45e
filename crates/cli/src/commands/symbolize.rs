//! `syscap symbolize`, which copies a capture and embeds its symbols.

use std::path::PathBuf;

use anyhow::Result;
use syscap_base::text::percent;
use syscap_capture::Output;
use syscap_profile::{CodeFinder, Profile, Quality};

use super::input::{InputArgs, SymbolArgs};

/// The most modules to warn about for their missing symbols.
const MAX_MODULE_WARNINGS: usize = 5;

/// Embed function names, inline frames, line numbers and the hottest code, so that a capture reads the
/// same on any machine
#[derive(clap::Args)]
pub struct SymbolizeArgs {
    #[command(flatten)]
    input: InputArgs,

    /// The capture file to write. An existing file is kept as OUT.old. A name that ends in .zst or
    /// .gz turns on compression
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl SymbolizeArgs {
    pub fn run(self) -> Result<()> {
        let symbol_dirs = self.symbols.search()?;
        let (input, damage) = self.input.open(&symbol_dirs)?.repeatable()?;
        let (profile, symbols) = Profile::load_with_symbols(&input, &symbol_dirs)?;
        let (mut output, mut writer) = Output::create(&self.output)?;
        let sites =
            symbols.by_part.iter().map(|(part, sites)| (symbols.last_part - part, &sites[..]));
        let warnings = syscap_capture::copy_with_symbols(
            &input,
            damage,
            sites,
            symbols.sysprof_ranges.into_iter().collect(),
            &CodeFinder::new(&profile).code_to_embed(),
            &mut writer,
        )?;
        drop(writer);
        for warning in warnings {
            log::warn!("{warning}");
        }
        let quality = Quality::of(&profile);
        for (module, frames) in quality.unnamed.iter().take(MAX_MODULE_WARNINGS) {
            log::warn!("{} of frames have no name, in {module}", percent(*frames, quality.frames));
        }
        output.publish(true)
    }
}
