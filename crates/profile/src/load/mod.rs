//! Builds a profile from events, in two steps.
//!
//! Events come in any order, so the [`ProfileBuilder`] first only collects them. It stores each distinct
//! stack of raw addresses once. [`replay`] then goes through forks, execs and mappings in time order, so
//! that each stack is resolved against what its process had mapped at that moment.

mod builder;
mod embedded_symbols;
mod events;
mod heap;
mod interner;
mod lookup;
mod module;
mod namesakes;
mod prefix_cache;
mod processes;
mod raw_samples;
mod raw_stacks;
mod replay;
mod resolver;
#[cfg(test)]
mod tests;
mod totals;
mod unsampled;
mod wait_causes;
mod wait_estimates;
mod waits;

use anyhow::{Context, Result};
pub use builder::ProfileBuilder;
use replay::RawProfile;
pub use resolver::ResolvedSymbols;
use syscap_capture::Input;
use syscap_symbols::SymbolDirs;

use crate::model::{CaptureInfo, Profile};

impl Profile {
    pub fn load(input: &Input, symbol_dirs: &SymbolDirs) -> Result<Self> {
        Ok(read(input, ProfileBuilder::default())?.resolve(symbol_dirs, None))
    }

    /// Loads a profile for questions that are not about time. Equal samples may be aggregated, so that
    /// memory use follows the number of distinct stacks.
    pub fn load_aggregated(input: &Input, symbol_dirs: &SymbolDirs) -> Result<Self> {
        // Aggregation can fail, and then the input must be read again.
        if input.can_rewind() {
            let raw = read(input, ProfileBuilder::aggregating())?;
            if !raw.samples.has_invalid_aggregates() {
                return Ok(raw.resolve(symbol_dirs, None));
            }
            input.rewind()?;
        }
        Self::load(input, symbol_dirs)
    }

    /// Loads a profile, and also returns the symbols that it resolved, for a capture to embed.
    pub fn load_with_symbols(
        input: &Input,
        symbol_dirs: &SymbolDirs,
    ) -> Result<(Self, ResolvedSymbols)> {
        let raw = read(input, ProfileBuilder::default())?;
        let mut symbols =
            ResolvedSymbols { last_part: raw.last_part, ..ResolvedSymbols::default() };
        let profile = raw.resolve(symbol_dirs, Some(&mut symbols));
        Ok((profile, symbols))
    }
}

impl CaptureInfo {
    /// This costs less than loading a whole profile, since it resolves no stacks.
    pub fn load(input: &Input) -> Result<Self> {
        Ok(read(input, ProfileBuilder::aggregating())?.info)
    }
}

fn read(input: &Input, mut builder: ProfileBuilder) -> Result<RawProfile> {
    let file = input.decode(&mut builder)?;
    let mut raw = builder.into_raw(file).with_context(|| input.cannot_read())?;
    raw.info.open_parts += usize::from(input.is_being_written);
    Ok(raw)
}
