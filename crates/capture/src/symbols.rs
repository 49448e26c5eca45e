//! The embedded files that hold symbols: function names, inline frames and source lines.
//!
//! Symbols are keyed by module and file offset, not by process and address. Each is therefore stored
//! once, however many processes ran that code. The recorder adds one file at each flush.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::compress::Compression;

pub const FILE: &str = "syscap.names/1.zst";

/// One function at an address, with the source line that it was executing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// The line number, or 0 if it is unknown.
    pub line: u32,
    /// A number that tells the function from others of the same name in its module, or 0. One function may
    /// have several such numbers.
    pub definition: u32,
}

impl SourceFrame {
    pub fn named(function: impl Into<Arc<str>>) -> Self {
        Self { function: function.into(), file: None, line: 0, definition: 0 }
    }
}

/// The functions at one address in a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SymbolInfo {
    /// The link-time address at which the enclosing function starts. If that is unknown, this is the
    /// address itself.
    pub start: u64,
    /// The inlined functions, innermost first, and then the function that contains them. The list is
    /// empty if the module has no symbol for the address.
    pub frames: Vec<SourceFrame>,
}

impl SymbolInfo {
    pub fn unnamed(start: u64) -> Self {
        Self { start, frames: Vec::new() }
    }

    /// The name of the outermost function, or `library+0x…` if there is no symbol.
    pub fn label(&self, library: &str) -> Arc<str> {
        match self.frames.last() {
            Some(outermost) => outermost.function.clone(),
            None => format!("{library}+{:#x}", self.start).into(),
        }
    }
}

/// Identifies the file that a mapping refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleId {
    BuildId(Arc<str>),
    File {
        path: Arc<str>,
        inode: u64,
    },
    /// The kernel or a kernel module. Its symbols are keyed by address instead of by file offset.
    Kernel(Arc<str>),
}

impl ModuleId {
    pub fn of_map(path: &str, inode: u64, build_id: Option<&str>) -> Self {
        match build_id {
            Some(id) => Self::BuildId(id.to_ascii_lowercase().into()),
            None => Self::File { path: path.into(), inode },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    strings: Vec<String>,
    modules: Vec<ModuleId>,
    sites: Vec<StoredSite>,
    /// See [`SymbolBatch::parts_back`].
    #[serde(default)]
    parts_back: usize,
}

/// A module index, a file offset, a function start, and the frames.
type StoredSite = (usize, u64, u64, Vec<StoredFrame>);

/// A function, a file, a line, and a definition if there is one.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct StoredFrame(
    usize,
    Option<usize>,
    u32,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<NonZeroU32>,
);

impl Stored {
    pub fn new<'a>(
        sites: impl Iterator<Item = (&'a ModuleId, u64, &'a SymbolInfo)>,
        parts_back: usize,
    ) -> Self {
        let mut strings = IndexSet::<&str, foldhash::fast::RandomState>::default();
        let mut modules = IndexSet::<&ModuleId, foldhash::fast::RandomState>::default();
        let sites = sites.map(|(module, offset, symbol)| {
            let frames = symbol.frames.iter().map(|frame| {
                let file = frame.file.as_ref().map(|file| strings.insert_full(file).0);
                StoredFrame(
                    strings.insert_full(&frame.function).0,
                    file,
                    frame.line,
                    NonZeroU32::new(frame.definition),
                )
            });
            let frames = frames.collect();
            (modules.insert_full(module).0, offset, symbol.start, frames)
        });
        let mut sites: Vec<StoredSite> = sites.collect();
        sites.sort_unstable();
        let strings = strings.into_iter().map(str::to_owned).collect();
        Self { strings, modules: modules.into_iter().cloned().collect(), sites, parts_back }
    }

    /// Returns `None` if an index is out of range.
    pub fn into_entries(self) -> Option<Vec<SymbolEntry>> {
        let strings: Vec<Arc<str>> = self.strings.into_iter().map(Arc::from).collect();
        let mut entries = Vec::with_capacity(self.sites.len());
        for (module, offset, start, stored_frames) in self.sites {
            let mut frames = Vec::with_capacity(stored_frames.len());
            for StoredFrame(function, file, line, definition) in stored_frames {
                let file = match file {
                    Some(file) => Some(strings.get(file)?.clone()),
                    None => None,
                };
                let definition = definition.map_or(0, NonZeroU32::get);
                frames.push(SourceFrame {
                    function: strings.get(function)?.clone(),
                    file,
                    line,
                    definition,
                });
            }
            let module = self.modules.get(module)?.clone();
            entries.push(SymbolEntry { module, offset, symbol: SymbolInfo { start, frames } });
        }
        Some(entries)
    }
}

pub(crate) fn encode<'a>(
    sites: impl Iterator<Item = (&'a ModuleId, u64, &'a SymbolInfo)>,
    parts_back: usize,
) -> Result<Vec<u8>> {
    Ok(Compression::Zstd.compress(&serde_json::to_vec(&Stored::new(sites, parts_back))?)?)
}

/// The symbol for one offset in a module.
#[derive(Clone, Debug)]
pub struct SymbolEntry {
    pub module: ModuleId,
    pub offset: u64,
    pub symbol: SymbolInfo,
}

/// The contents of one symbol file.
#[derive(Default)]
pub struct SymbolBatch {
    entries: Vec<SymbolEntry>,
    parts_back: usize,
    encoded: OnceLock<Vec<u8>>,
}

impl SymbolBatch {
    pub fn new(entries: Vec<SymbolEntry>, parts_back: usize) -> Self {
        Self { entries, parts_back, encoded: OnceLock::new() }
    }

    pub fn entries(&self) -> &[SymbolEntry] {
        &self.entries
    }

    /// The symbols belong to the part of the capture that lies this many parts before the batch.
    pub fn parts_back(&self) -> usize {
        self.parts_back
    }

    /// Returns the compressed file. The result is kept, so a background thread can do this work
    /// before the batch is emitted.
    pub fn encode(&self) -> Result<&[u8]> {
        if let Some(bytes) = self.encoded.get() {
            return Ok(bytes);
        }
        let entries = self.entries.iter().map(|it| (&it.module, it.offset, &it.symbol));
        let bytes = encode(entries, self.parts_back)?;
        Ok(self.encoded.get_or_init(|| bytes))
    }

    /// Reads a decompressed file. Returns `None` if it is damaged.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(bytes).ok()?;
        let parts_back = stored.parts_back;
        Some(Self::new(stored.into_entries()?, parts_back))
    }
}
