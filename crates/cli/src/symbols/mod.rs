//! What binaries on this machine say about addresses: names, lines and unwind tables.
//!
//! A [`Binary`] is an open ELF file that is known to be the one a process ran. It parses each of
//! its tables on first use. A [`Symbolizer`] turns places in binaries into [`Site`]s.

mod binary;
mod copy;
mod debug_file;
mod debuginfod;
mod demangle;
mod dirs;
mod dwarf;
mod go;
mod holdings;
mod image;
mod kernel;
mod mapped;
mod mounts;
mod plt;
mod root;
pub mod runtime;
mod scopes;
mod space;
mod symbol_table;
mod unwind_tables;

use std::path::Path;
use std::sync::Arc;

pub use binary::Binary;
pub use copy::is_copy_budget_low;
pub use dirs::SymbolDirs;
use dwarf::DebugInfo;
use foldhash::HashMap;
pub use kernel::{KERNEL, KernelSymbols, boot_id};
pub use mapped::open_regular;
pub use root::ForeignRoot;
pub use space::{Copied, Loaded, Space};

/// One function's part in a [`Site`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// 0 where it is not known.
    pub line: u32,
}

impl SourceFrame {
    pub fn named(function: impl Into<Arc<str>>) -> Self {
        Self { function: function.into(), file: None, line: 0 }
    }
}

/// What is at one place in a binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Where the function around it starts, as the binary numbers addresses. If that is not known,
    /// the place itself.
    pub start: u64,
    /// The functions inlined there, innermost first, then the one that holds them. Empty if the
    /// binary has no name for it.
    pub frames: Vec<SourceFrame>,
}

impl Site {
    pub fn unnamed(start: u64) -> Self {
        Self { start, frames: Vec::new() }
    }

    /// The name of the function that was really called, or `library+0x…`.
    pub fn label(&self, library: &str) -> Arc<str> {
        match self.frames.last() {
            Some(outermost) => outermost.function.clone(),
            None => format!("{library}+{:#x}", self.start).into(),
        }
    }
}

/// Resolves places in binaries, and keeps the debug information of each once it is parsed.
#[derive(Default)]
pub struct Symbolizer {
    /// By the binary's address in memory, which cannot be reused while the entry holds it.
    debug_info: HashMap<usize, Parsed>,
    servers: debuginfod::Client,
    /// Readable names by their spelling in the binary, and source paths.
    texts: HashMap<Box<[u8]>, Arc<str>>,
}

struct Parsed {
    binary: Arc<Binary>,
    fetched: Option<Arc<Binary>>,
    debug_info: Option<DebugInfo>,
    is_used: bool,
}

impl Symbolizer {
    /// Lets go of the binaries that were not asked about since the last call.
    pub fn forget_unused(&mut self) {
        self.debug_info.retain(|_, parsed| std::mem::take(&mut parsed.is_used));
        self.texts.clear();
    }

    /// Closes the binaries that only this symbolizer still refers to.
    pub fn release_orphans(&mut self) {
        self.debug_info.retain(|_, parsed| {
            let is_in_debug_info = parsed.debug_info.is_some() && parsed.fetched.is_none();
            Arc::strong_count(&parsed.binary) > 1 + usize::from(is_in_debug_info)
        });
    }

    /// What is `offset` bytes into the file.
    pub fn resolve(&mut self, binary: &Arc<Binary>, offset: u64) -> Site {
        let Some(address) = binary.address_of(offset) else { return Site::unnamed(offset) };
        let parse = || {
            let fetched = self.servers.find(binary).map(Arc::new);
            let debug_info = DebugInfo::load(fetched.as_ref().unwrap_or(binary));
            Parsed { binary: binary.clone(), fetched, debug_info, is_used: true }
        };
        let Parsed { fetched, debug_info, is_used, .. } =
            self.debug_info.entry(Arc::as_ptr(binary) as usize).or_insert_with(parse);
        *is_used = true;
        let mut intern = |raw: &[u8], readable: fn(&[u8]) -> String| match self.texts.get(raw) {
            Some(known) => known.clone(),
            None => self.texts.entry(raw.into()).or_insert(readable(raw).into()).clone(),
        };

        // A handler returns to the very start of this code, so its address is just outside any symbol.
        let signal_frame = || binary.unwind_entry(address).filter(|entry| entry.is_signal_frame());
        let symbol = fetched
            .as_ref()
            .and_then(|it| it.symbol_at(address))
            .or_else(|| binary.symbol_at(address));
        let symbol =
            symbol.or_else(|| Some((signal_frame()?.addresses().start, &b"[signal frame]"[..])));
        let mut found = debug_info.as_ref().map(|info| info.frames(address)).unwrap_or_default();
        // The symbol table knows a function by the name that its callers use; DWARF may not.
        match (symbol, found.last_mut()) {
            (Some((_, name)), Some(outermost)) => outermost.function = Some(name.into()),
            (Some((_, name)), None) => {
                let source = binary.go_table().and_then(|table| table.file_and_line(address));
                let file = source.and_then(|(file, _)| str::from_utf8(file).ok());
                let line = source.map_or(0, |(_, line)| line);
                found.push(dwarf::Frame { file, line, ..dwarf::Frame::named(name) });
            }
            (None, Some(outermost)) if outermost.function.is_none() => found.clear(),
            (None, _) => {}
        }
        let frames = found.into_iter().filter_map(|frame| {
            Some(SourceFrame {
                function: intern(&frame.function?, demangle::readable),
                file: frame.file.map(|file| intern(file.as_bytes(), dwarf::tidy_path)),
                line: frame.line,
            })
        });
        let frames = frames.collect();
        let start = symbol.map(|(start, _)| start);
        let start = start.or_else(|| Some(binary.unwind_entry(address)?.addresses().start));
        Site { start: start.unwrap_or(address), frames }
    }
}

/// The part of a mapped path that reports show.
pub fn library_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `path` is a readable regular file that contains `bytes`.
pub fn file_contains(path: &Path, bytes: &[u8]) -> bool {
    image::Image::open(path).is_some_and(|it| memchr::memmem::find(it.bytes(), bytes).is_some())
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// The path of code that no file holds, such as a JIT compiler's.
pub const ANONYMOUS: &str = "[anon]";

/// Stands for the function and the library of an address that nothing was mapped at.
pub const UNKNOWN: &str = "[unknown]";
