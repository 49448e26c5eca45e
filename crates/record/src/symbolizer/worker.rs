//! The work of the symbolizer thread: resolves addresses, and batches the symbols by segment.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;
use foldhash::HashMap;
use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::{ModuleId, SourceFrame, SymbolBatch, SymbolEntry, SymbolInfo};
use syscap_capture::sysprof_symbols::{RangeSpool, SymbolRange};
use syscap_capture::{Event, KALLSYMS, KERNEL};
use syscap_format::Pid;
use syscap_symbols::{KernelSymbols, Module, Symbolizer};

use super::hot_code::{HotCode, LeafCounts};
use crate::processes::StackAddress;
use crate::sysprofd;

/// Ranges are by process, so a long recording of a program that forks keeps adding more.
const MAX_RANGES_IN_MEMORY: usize = 1 << 14;

/// An address that has appeared in a process's stacks for the first time.
pub struct Request {
    pub pid: Pid,
    pub address: StackAddress,
    pub code: Code,
}

/// The code at a requested address.
pub enum Code {
    User { module: Arc<Module>, offset: u64 },
    Kernel,
    Jit { module: Arc<Module>, offset: u64, name: Arc<str> },
}

pub enum Message {
    Resolve(Vec<Request>),
    CountLeaves(LeafCounts),
    Flush,
    ForgetResolved,
    /// The recorder has released binaries, which the thread may still hold open.
    ReleaseBinaries,
    /// The current segment has ended, and the results of the next go to this channel.
    BeginSegment(ResultSender),
}

type ResultSender = Sender<Result<SymbolResult>>;

/// The owned form of an event that carries symbols.
pub enum SymbolResult {
    Symbols(SymbolBatch),
    Code(Vec<Arc<FunctionCode>>),
    KernelSymbols(Vec<u8>),
    SysprofSymbols(Vec<SymbolRange>),
}

impl SymbolResult {
    pub fn event(&self) -> Event<'_> {
        match self {
            Self::Symbols(batch) => Event::Symbols(batch),
            Self::Code(functions) => Event::Code(functions),
            Self::KernelSymbols(lines) => Event::KernelSymbols(lines),
            Self::SysprofSymbols(ranges) => Event::SysprofSymbols(ranges),
        }
    }
}

/// The function that contains an address, as Sysprof's symbols need it.
#[derive(Clone)]
struct Function {
    name: Arc<str>,
    library: Arc<str>,
    /// The distance from the start of the function to the address.
    displacement: u64,
}

#[derive(Default)]
pub struct Worker {
    symbolizer: Symbolizer,
    hot_code: HotCode,
    kernel: Option<KernelSymbols>,
    /// The function at each offset in a module that has been resolved for this segment.
    functions: HashMap<(ModuleId, u64), Function>,
    unsent: Vec<SymbolEntry>,
    /// The lines of `/proc/kallsyms` that this segment needs.
    kernel_lines: BTreeSet<String>,
    /// The addresses seen in each function, by the function's process, start address and name.
    ranges: HashMap<(Pid, u64, Arc<str>), SymbolRange>,
    spooled_ranges: RangeSpool,
}

impl Worker {
    pub fn run(
        mut self,
        messages: Receiver<Message>,
        mut results: ResultSender,
        flushes: &AtomicU64,
    ) {
        // Symbols can wait, but the target and the rings cannot. On Linux, `nice` is per thread.
        let _ = rustix::process::nice(5);
        for message in messages {
            match message {
                Message::Resolve(requests) => {
                    for request in requests {
                        self.resolve(request);
                    }
                }
                Message::CountLeaves(leaves) => self.hot_code.count(leaves),
                Message::Flush => {
                    self.send_batch(&results);
                    flushes.fetch_add(1, Ordering::Release);
                    self.release_orphans();
                    if self.ranges.len() > MAX_RANGES_IN_MEMORY {
                        self.spooled_ranges
                            .push(self.ranges.drain().map(|(_, range)| range).collect());
                    }
                }
                Message::ForgetResolved => self.functions.clear(),
                Message::ReleaseBinaries => self.release_orphans(),
                Message::BeginSegment(next) => {
                    self.end_segment(std::mem::replace(&mut results, next));
                    self.functions.clear();
                    self.symbolizer.forget_unused();
                }
            }
        }
        // This closes the channel, so the recorder does not wait while the parsed tables are freed.
        self.end_segment(results);
    }

    /// Closes the binaries that the recorder no longer refers to.
    fn release_orphans(&mut self) {
        for binary in self.symbolizer.orphans() {
            self.hot_code.save_before_closing(&binary, &mut self.symbolizer);
            self.symbolizer.release(&binary);
        }
    }

    fn end_segment(&mut self, results: ResultSender) {
        self.send_batch(&results);
        let code = std::mem::take(&mut self.hot_code).finish(&mut self.symbolizer);
        if !code.is_empty() {
            send(&results, Ok(SymbolResult::Code(code)));
        }
        let lines = std::mem::take(&mut self.kernel_lines);
        if !lines.is_empty() {
            let text = lines.iter().flat_map(|line| line.bytes().chain(*b"\n")).collect();
            send(&results, Ok(SymbolResult::KernelSymbols(text)));
        }
        let ranges = self.spooled_ranges.take().map(|mut ranges| {
            ranges.extend(self.ranges.drain().map(|(_, range)| range));
            SymbolResult::SysprofSymbols(ranges)
        });
        send(&results, ranges);
    }

    fn send_batch(&mut self, results: &ResultSender) {
        if self.unsent.is_empty() {
            return;
        }
        let batch = SymbolBatch::new(std::mem::take(&mut self.unsent), 0);
        // The batch keeps its encoding, so the recorder's thread does not have to compress it.
        let encoded = batch.encode().map(drop);
        send(results, encoded.map(|()| SymbolResult::Symbols(batch)));
    }

    fn resolve(&mut self, Request { pid, address, code }: Request) {
        let function = match code {
            Code::User { module, offset } => self.user_function(&module, offset),
            Code::Kernel => Some(self.kernel_function(address.instruction())),
            Code::Jit { module, offset, name } => {
                let frames = vec![SourceFrame::named(name.clone())];
                let symbol = SymbolInfo { start: offset, frames };
                self.unsent.push(SymbolEntry { module: module.id(), offset, symbol });
                Some(Function { name, library: "".into(), displacement: 0 })
            }
        };
        let Some(Function { name, library, displacement }) = function else { return };
        let start = address.instruction().wrapping_sub(displacement);
        let address = address.address;
        let range = self.ranges.entry((pid, start, name.clone())).or_insert(SymbolRange {
            pid,
            first: address,
            last: address,
            name,
            tag: library,
        });
        range.first = range.first.min(address);
        range.last = range.last.max(address);
    }

    fn user_function(&mut self, module: &Module, offset: u64) -> Option<Function> {
        let binary = module.binary.as_ref()?;
        self.hot_code.add_module(module);
        let key = (module.id(), offset);
        if let Some(known) = self.functions.get(&key) {
            return Some(known.clone());
        }
        let symbol = self.symbolizer.resolve(binary, offset);
        if binary.has_changed() {
            return None;
        }
        let displacement =
            binary.address_of(offset).map_or(0, |address| address.wrapping_sub(symbol.start));
        Some(self.add_symbol(key, symbol, module.library(), displacement))
    }

    fn kernel_function(&mut self, address: u64) -> Function {
        let (symbol, library): (_, Arc<str>) =
            match self.kernel.get_or_insert_with(read_kernel_symbols).find(address) {
                Some(found) => {
                    self.kernel_lines.insert(found.line.to_owned());
                    (found.site, Arc::from(found.library))
                }
                None => (SymbolInfo::unnamed(address), Arc::from(KERNEL)),
            };
        let key = (ModuleId::Kernel(library.clone()), address);
        if let Some(known) = self.functions.get(&key) {
            return known.clone();
        }
        let displacement = address - symbol.start;
        self.add_symbol(key, symbol, &library, displacement)
    }

    fn add_symbol(
        &mut self,
        (module, offset): (ModuleId, u64),
        symbol: SymbolInfo,
        library: &str,
        displacement: u64,
    ) -> Function {
        let name = symbol.label(library);
        let function = Function { name, library: library.into(), displacement };
        self.functions.insert((module.clone(), offset), function.clone());
        self.unsent.push(SymbolEntry { module, offset, symbol });
        function
    }
}

fn send(results: &ResultSender, result: Result<SymbolResult>) {
    // Sending fails only when the recorder has stopped waiting.
    let _ = results.send(result);
}

fn read_kernel_symbols() -> KernelSymbols {
    sysprofd::read_proc_file(KALLSYMS).map_or_else(KernelSymbols::local, KernelSymbols::parse)
}
