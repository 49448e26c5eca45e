//! The embedded file that holds the machine code of the hottest functions, so that their instructions
//! can be shown after the binary has been rebuilt or deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::compress::Compression;
use crate::symbols::{ModuleId, SourceFrame, Stored, SymbolInfo};

pub const FILE: &str = "syscap.code/1.zst";

/// The limit on the machine code that one recording, or one rotated file, embeds.
const MAX_EMBEDDED_BYTES: usize = 64 << 10;
/// A function is embedded only if it is the leaf of at least one in this many samples.
const MAX_SAMPLES_PER_HIT: u64 = 100;

/// The machine code of one function, with all that is needed to explain it.
#[derive(Clone, Debug)]
pub struct FunctionCode {
    pub module: ModuleId,
    /// The architecture's name, as `uname -m` prints it.
    pub architecture: String,
    /// The position of the first byte in the module's file.
    pub offset: u64,
    /// The link-time address of the first byte.
    pub address: u64,
    pub bytes: Vec<u8>,
    /// When the module's file was last written, in nanoseconds since 1970.
    pub built_at: Option<i64>,
    /// The source of the code, by the file offset at which it starts to apply.
    pub sources: BTreeMap<u64, SymbolInfo>,
    /// The name of each link-time address in another function that an instruction refers to.
    pub targets: BTreeMap<u64, Arc<str>>,
}

impl FunctionCode {
    pub fn contains(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.offset) < self.bytes.len() as u64
    }

    /// The functions at a file offset, innermost first.
    pub fn frames_at(&self, offset: u64) -> &[SourceFrame] {
        self.sources.range(..=offset).next_back().map_or(&[], |(_, symbol)| &symbol.frames)
    }
}

/// Chooses the functions to embed, the hottest first. Each candidate has its samples and its length in
/// bytes, and `total` is the number of all samples.
pub fn choose<T>(mut candidates: Vec<(u64, usize, T)>, total: u64) -> Vec<T> {
    candidates.retain(|(samples, ..)| samples.saturating_mul(MAX_SAMPLES_PER_HIT) >= total);
    candidates.sort_by_key(|&(samples, len, _)| (std::cmp::Reverse(samples), len));
    let mut free_bytes = MAX_EMBEDDED_BYTES;
    let mut chosen = Vec::new();
    for (_, len, function) in candidates {
        if len <= free_bytes {
            free_bytes -= len;
            chosen.push(function);
        }
    }
    chosen
}

#[derive(Serialize, Deserialize)]
struct StoredFunction {
    module: ModuleId,
    architecture: String,
    offset: u64,
    address: u64,
    /// The code, in hexadecimal.
    bytes: String,
    built_at: Option<i64>,
    sources: Stored,
    targets: BTreeMap<u64, Arc<str>>,
}

pub(crate) fn encode(functions: &[Arc<FunctionCode>]) -> Result<Vec<u8>> {
    let store = |code: &Arc<FunctionCode>| StoredFunction {
        module: code.module.clone(),
        architecture: code.architecture.clone(),
        offset: code.offset,
        address: code.address,
        bytes: hex::encode(&code.bytes),
        built_at: code.built_at,
        sources: Stored::new(
            code.sources.iter().map(|(&offset, symbol)| (&code.module, offset, symbol)),
            0,
        ),
        targets: code.targets.clone(),
    };
    let stored: Vec<_> = functions.iter().map(store).collect();
    Ok(Compression::Zstd.compress(&serde_json::to_vec(&stored)?)?)
}

/// Reads a decompressed file. Returns `None` if it is damaged.
pub(crate) fn decode(bytes: &[u8]) -> Option<Vec<Arc<FunctionCode>>> {
    let restore = |stored: StoredFunction| {
        let sources = stored.sources.into_entries()?.into_iter();
        Some(Arc::new(FunctionCode {
            module: stored.module,
            architecture: stored.architecture,
            offset: stored.offset,
            address: stored.address,
            bytes: hex::decode(stored.bytes).ok().filter(|it| it.len() <= MAX_EMBEDDED_BYTES)?,
            built_at: stored.built_at,
            sources: sources.map(|entry| (entry.offset, entry.symbol)).collect(),
            targets: stored.targets,
        }))
    };
    serde_json::from_slice::<Vec<_>>(bytes).ok()?.into_iter().map(restore).collect()
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn the_hottest_functions_that_fit_are_chosen() {
        let candidates = vec![
            (9, 10, "too cold"),
            (10, 100, "small"),
            (500, 40_000, "hottest"),
            (400, 40_000, "too large"),
        ];
        assert_eq!(choose(candidates, 1000), ["hottest", "small"]);
    }
}
