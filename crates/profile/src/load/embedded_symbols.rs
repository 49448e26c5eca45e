//! Indexes the symbols that a capture embeds.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::FrameNames;
use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::{ModuleId, SymbolBatch, SymbolEntry, SymbolInfo};
use syscap_capture::sysprof_symbols::{self, SymbolRange};
use syscap_format::Pid;
use syscap_symbols::KernelSymbols;

use super::module::Module;

#[derive(Default)]
pub struct EmbeddedSymbols {
    pub frame_names: FrameNames,
    pub code: Vec<Arc<FunctionCode>>,
    /// The symbols of user code, by part and module, and then by offset.
    user: HashMap<(usize, ModuleId), HashMap<u64, SymbolInfo>>,
    /// The symbols of the kernel, by part and address.
    kernel: HashMap<(usize, u64), KernelFunction>,
    /// The copies of `/proc/kallsyms` that other recorders embed, by part.
    kallsyms: HashMap<usize, KernelSymbols>,
    sysprof_ranges: Vec<SymbolRange>,
}

#[derive(Clone)]
pub struct KernelFunction {
    /// The name of the kernel or of one of its modules.
    pub library: Arc<str>,
    pub symbol: SymbolInfo,
}

impl EmbeddedSymbols {
    /// Adds a batch that came in `current_part`. Returns false if its symbols are for no part.
    pub fn add_batch(&mut self, current_part: usize, batch: &SymbolBatch) -> bool {
        let Some(part) = current_part.checked_sub(batch.parts_back()) else {
            return batch.entries().is_empty();
        };
        for SymbolEntry { module, offset, symbol } in batch.entries().iter().cloned() {
            if let ModuleId::Kernel(library) = module {
                self.kernel.insert((part, offset), KernelFunction { library, symbol });
            } else {
                self.user.entry((part, module)).or_default().insert(offset, symbol);
            }
        }
        true
    }

    pub fn add_kallsyms(&mut self, part: usize, lines: &[u8]) {
        self.kallsyms.insert(part, KernelSymbols::parse(lines.to_vec()));
    }

    pub fn add_sysprof_ranges(&mut self, ranges: &[SymbolRange]) {
        self.sysprof_ranges.extend_from_slice(ranges);
    }

    /// This must be called before any symbol is looked up.
    pub fn finish(&mut self) {
        let mut by_module = HashMap::<_, Vec<_>>::default();
        for ((_, module), symbols) in &mut self.user {
            by_module
                .entry(module)
                .or_default()
                .extend(symbols.values_mut().flat_map(|symbol| &mut symbol.frames));
        }
        for frames in by_module.into_values() {
            super::namesakes::distinguish(frames);
        }
        self.sysprof_ranges.sort_unstable();
    }

    pub fn user_symbol(&self, module: &Module, offset: u64) -> Option<&SymbolInfo> {
        self.user.get(&(module.part, module.id.clone()))?.get(&offset)
    }

    pub fn kernel_function(&self, part: usize, address: u64) -> Option<&KernelFunction> {
        self.kernel.get(&(part, address))
    }

    pub fn kallsyms(&self, part: usize) -> Option<&KernelSymbols> {
        self.kallsyms.get(&part)
    }

    pub fn sysprof_range(&self, pid: Pid, address: u64) -> Option<&SymbolRange> {
        sysprof_symbols::find(&self.sysprof_ranges, pid, address)
    }
}
