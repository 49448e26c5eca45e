//! Resolves an offset in a binary to its functions, files and lines.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::symbols::{SourceFrame, SymbolInfo};

use crate::binary::Binary;
use crate::dwarf::{self, DebugInfo};
use crate::{debuginfod, demangle};

/// Resolves offsets in binaries, and caches the parsed debug information of each binary.
#[derive(Default)]
pub struct Symbolizer {
    /// The key is the binary's address in memory, which cannot be reused while the entry holds the
    /// binary.
    debug_info: HashMap<usize, Parsed>,
    servers: debuginfod::Client,
    /// Demangled names and normalized source paths, by their spelling in the binary.
    texts: HashMap<Box<[u8]>, Arc<str>>,
}

struct Parsed {
    binary: Arc<Binary>,
    fetched: Option<Arc<Binary>>,
    debug_info: Option<DebugInfo>,
    is_used: bool,
}

impl Symbolizer {
    /// Releases the binaries in which nothing was resolved since the last call.
    pub fn forget_unused(&mut self) {
        self.debug_info.retain(|_, parsed| std::mem::take(&mut parsed.is_used));
        self.texts.clear();
    }

    /// The binaries that only this symbolizer still refers to.
    pub fn orphans(&self) -> Vec<Arc<Binary>> {
        let orphans = self.debug_info.values().filter(|parsed| {
            let is_in_debug_info = parsed.debug_info.is_some() && parsed.fetched.is_none();
            Arc::strong_count(&parsed.binary) <= 1 + usize::from(is_in_debug_info)
        });
        orphans.map(|parsed| parsed.binary.clone()).collect()
    }

    /// Drops this symbolizer's references to `binary`.
    pub fn release(&mut self, binary: &Arc<Binary>) {
        self.debug_info.remove(&(Arc::as_ptr(binary) as usize));
    }

    /// Resolves the code at `offset` in the binary's file.
    pub fn resolve(&mut self, binary: &Arc<Binary>, offset: u64) -> SymbolInfo {
        let Some(address) = binary.address_of(offset) else { return SymbolInfo::unnamed(offset) };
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

        // A signal handler returns to the first byte of its trampoline, so the byte before has no
        // symbol.
        let signal_frame = || binary.unwind_entry(address).filter(|entry| entry.is_signal_frame());
        let symbol = fetched
            .as_ref()
            .and_then(|it| it.symbol_at(address))
            .or_else(|| binary.symbol_at(address));
        let symbol =
            symbol.or_else(|| Some((signal_frame()?.addresses().start, &b"[signal frame]"[..])));
        let mut found = debug_info.as_ref().map(|info| info.frames(address)).unwrap_or_default();
        // The symbol table has the name by which callers know a function, which DWARF may lack.
        match (symbol, found.last_mut()) {
            (Some((_, name)), Some(outermost)) => {
                outermost.function = Some(name.into());
                if demangle::is_mangled(name) {
                    outermost.definition = 0;
                }
            }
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
                file: frame.file.map(|file| intern(file.as_bytes(), dwarf::normalize_path)),
                line: frame.line,
                definition: frame.definition,
            })
        });
        let mut frames: Vec<_> = frames.collect();
        if let Some(outermost) = frames.last_mut()
            && let Some(remark) =
                fetched.as_ref().unwrap_or(binary).remark_at(address, outermost.file.is_some())
        {
            outermost.function = format!("{} ({remark})", outermost.function).into();
        }
        let start = symbol.map(|(start, _)| start);
        let start = start.or_else(|| Some(binary.unwind_entry(address)?.addresses().start));
        SymbolInfo { start: start.unwrap_or(address), frames }
    }
}
