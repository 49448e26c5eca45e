//! Collects allocations: the chunks of syscap's heap source, and those that programs report themselves.
//!
//! The events of a chunk go to the spool while they are still compressed. The allocations that programs
//! report are converted to chunks at the end, so that queries see only one form.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use syscap_capture::heap::{Definition, HeapChunk, LiveAllocations, unpack};
use syscap_capture::{Frame, NodeId, instruction_address};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::event::TRUNCATED;
use syscap_rt::heap::MMAP_MARKER;
use syscap_symbols::address_map::Mapping;
use tempfile::SpooledTempFile;

use super::lookup::Lookup;
use super::module::Module;
use super::raw_stacks::RawStackId;
use super::resolver::{Resolver, StackAddress};
use crate::model::{AllocationSite, CodeTable, Heap, HeapSummary, MMAP, ProcessHeap, Stacks};
use crate::{IndexMap, IndexSet};

/// A larger spool moves to a temporary file.
const MAX_SPOOL_MEMORY_BYTES: usize = 16 << 20;
/// The id of the heap that holds the allocations which a program reported itself.
const PROGRAM_HEAP_ID: u64 = u64::MAX;
/// A process heap is taken to start this long before its first site.
const START_MARGIN_NANOS: i64 = 1_000_000;

pub struct HeapCollector {
    heaps: IndexMap<HeapKey, RawHeap>,
    /// The allocations and frees that programs reported themselves, by part and process.
    program_events: IndexMap<(usize, Pid), Vec<ProgramEvent>>,
    spool: SpooledTempFile,
    spool_len: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct HeapKey {
    part: usize,
    pid: Pid,
    heap_id: u64,
}

/// A process heap whose stacks are not resolved yet. Mappings and stacks are numbered from 1.
#[derive(Default)]
struct RawHeap {
    interval: u64,
    mappings: Vec<Mapping<Arc<Module>>>,
    stacks: Vec<StackDefinition>,
    sites: Vec<RawSite>,
    /// Where the events of each chunk are in the spool.
    chunks: Vec<Range<u64>>,
}

/// A stack, as its leaf and the stack of its caller.
struct StackDefinition {
    /// The number of the caller's stack, or 0 for none.
    caller: u32,
    leaf: Leaf,
}

enum Leaf {
    /// A word, and the number of the mapping that holds it, or 0 for none.
    Word {
        word: u64,
        mapping: u32,
    },
    Named(Frame),
}

struct RawSite {
    /// When the site first allocated.
    first_time: Nanos,
    /// The number of one of the heap's stacks, or 0 for none. It is unused if `lookup` has a raw stack.
    stack: u32,
    lookup: Lookup,
}

struct ProgramEvent {
    time: Nanos,
    tid: Tid,
    address: u64,
    /// The size of the block, or 0 for a free.
    size: u64,
    /// The stack of an allocation. It is unused for a free.
    stack: RawStackId,
}

impl Default for HeapCollector {
    fn default() -> Self {
        Self {
            heaps: IndexMap::default(),
            program_events: IndexMap::default(),
            spool: SpooledTempFile::new(MAX_SPOOL_MEMORY_BYTES),
            spool_len: 0,
        }
    }
}

impl HeapCollector {
    /// Returns false if the chunk is damaged.
    pub fn add_chunk(&mut self, part: usize, pid: Pid, bytes: &[u8]) -> io::Result<bool> {
        let Some(chunk) = HeapChunk::parse(bytes) else { return Ok(false) };
        let key = HeapKey { part, pid, heap_id: chunk.heap_id };
        let heap = self.heaps.entry(key).or_default();
        heap.interval = chunk.interval;
        self.spool.write_all(chunk.events)?;
        let start = self.spool_len;
        self.spool_len += chunk.events.len() as u64;
        heap.chunks.push(start..self.spool_len);
        Ok(unpack(chunk.definitions).and_then(|bytes| heap.add_definitions(key, &bytes)).is_some())
    }

    pub fn add_allocation(
        &mut self,
        part: usize,
        stamp: Stamp,
        tid: Tid,
        address: u64,
        size: u64,
        stack: RawStackId,
    ) {
        let event = ProgramEvent { time: stamp.time, tid, address, size, stack };
        self.program_events.entry((part, stamp.pid)).or_default().push(event);
    }

    pub fn add_free(&mut self, part: usize, stamp: Stamp, tid: Tid, address: u64) {
        self.add_allocation(part, stamp, tid, address, 0, RawStackId::default());
    }

    /// Converts the allocations that programs reported to process heaps, which end at `end`.
    pub fn spool_program_allocations(&mut self, end: Nanos) -> io::Result<()> {
        for ((part, pid), mut events) in std::mem::take(&mut self.program_events) {
            // Each thread's events are written in batches, and one thread may free another's block.
            events.sort_by_key(|event| event.time);
            let mut live = LiveAllocations::new(PROGRAM_HEAP_ID, 0);
            let mut site_indices = IndexSet::default();
            let mut sites = Vec::new();
            for ProgramEvent { time, tid, address, size, stack } in events {
                if size == 0 {
                    live.free(time, tid, address, false);
                    continue;
                }
                let (site, is_new) = site_indices.insert_full((tid, stack));
                if is_new {
                    let lookup = Lookup::new(time, pid, tid, Some(stack));
                    sites.push(RawSite { first_time: time, stack: 0, lookup });
                }
                live.allocate(time, tid, site as u32, address, size);
            }
            live.end(end);
            for chunk in live.take_chunks(true)? {
                self.add_chunk(part, pid, &chunk)?;
            }
            self.heaps.entry(HeapKey { part, pid, heap_id: PROGRAM_HEAP_ID }).or_default().sites =
                sites;
        }
        Ok(())
    }

    pub fn lookups(&mut self) -> impl Iterator<Item = &mut Lookup> {
        self.heaps.values_mut().flat_map(RawHeap::lookups)
    }

    /// The lookups must have been answered.
    pub fn finish(self, stacks: &mut Stacks, resolver: &mut Resolver<'_>) -> Heap {
        let mut sites = Vec::new();
        let mut process_heaps = Vec::new();
        for (key, heap) in self.heaps {
            let nodes = heap.resolve_stacks(key, stacks, resolver);
            let first_site = sites.len();
            for RawSite { stack: number, lookup, .. } in &heap.sites {
                let number = *number as usize;
                let stack =
                    if lookup.raw_stack.is_some() { lookup.resolved.stack } else { nodes[number] };
                sites.push(AllocationSite {
                    thread: lookup.resolved.thread,
                    stack: strip_operator_new(stack, stacks, &resolver.code),
                    is_mapping: number > 0
                        && matches!(
                            heap.stacks[number - 1].leaf,
                            Leaf::Word { word: MMAP_MARKER, .. }
                        ),
                });
            }
            let first_time = heap.sites.iter().map(|site| site.first_time).min();
            process_heaps.push(ProcessHeap {
                pid: key.pid,
                interval: heap.interval,
                sites: first_site..sites.len(),
                start: Nanos(
                    first_time.map_or(0, |time| time.0.saturating_sub(START_MARGIN_NANOS)),
                ),
                chunks: heap.chunks,
            });
        }
        Heap {
            sites,
            process_heaps,
            spool: RefCell::new(self.spool),
            summary: HeapSummary::default(),
        }
    }
}

impl RawHeap {
    /// Returns `None` at the first invalid definition.
    fn add_definitions(&mut self, key: HeapKey, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            match Definition::read(&mut bytes)? {
                Definition::Map { start, end, offset, inode, path, build_id } => {
                    let build_id = str::from_utf8(build_id).ok().filter(|id| !id.is_empty());
                    let module = Arc::new(Module::new(key.part, path, inode, build_id));
                    self.mappings.push(Mapping { addresses: start..end, offset, module });
                }
                Definition::Stack { outer, map, address } => {
                    if outer as usize > self.stacks.len() || map as usize > self.mappings.len() {
                        return None;
                    }
                    self.stacks.push(StackDefinition {
                        caller: outer,
                        leaf: Leaf::Word { word: address, mapping: map },
                    });
                }
                Definition::NamedStack { outer, name } => {
                    if outer as usize > self.stacks.len() {
                        return None;
                    }
                    let leaf = Leaf::Named(Frame::from_name(&String::from_utf8_lossy(name)));
                    self.stacks.push(StackDefinition { caller: outer, leaf });
                }
                Definition::Site { stack, tid, time } => {
                    if stack as usize > self.stacks.len() {
                        return None;
                    }
                    let lookup = Lookup::new(time, key.pid, tid, None);
                    self.sites.push(RawSite { first_time: time, stack, lookup });
                }
            }
        }
        Some(())
    }

    /// A program may allocate before any event says that it has started. So a site that needs only its
    /// thread is looked up at the time of the heap's latest site.
    fn lookups(&mut self) -> impl Iterator<Item = &mut Lookup> {
        let latest = self.sites.iter().map(|site| site.first_time).max().unwrap_or_default();
        for site in &mut self.sites {
            if site.lookup.raw_stack.is_none() {
                site.lookup.time = latest;
            }
        }
        self.sites.iter_mut().map(|site| &mut site.lookup)
    }

    /// Returns the node in `stacks` for each of the heap's stack numbers.
    fn resolve_stacks(
        &self,
        HeapKey { part, pid, .. }: HeapKey,
        stacks: &mut Stacks,
        resolver: &mut Resolver<'_>,
    ) -> Vec<NodeId> {
        let mut nodes = vec![NodeId::ROOT];
        for StackDefinition { caller, leaf } in &self.stacks {
            let caller = nodes[*caller as usize];
            nodes.push(match *leaf {
                Leaf::Named(ref frame) => stacks.child(caller, resolver.named_frame(frame)[0]),
                Leaf::Word { word: TRUNCATED, .. } => stacks.child(caller, CodeTable::TRUNCATED),
                Leaf::Word { word: MMAP_MARKER, .. } => {
                    stacks.child(caller, resolver.code.add_marker(MMAP))
                }
                Leaf::Word { word, mapping } => {
                    let instruction = instruction_address(word, false);
                    let mapping = (mapping as usize)
                        .checked_sub(1)
                        .map(|index| &self.mappings[index])
                        .filter(|mapping| mapping.addresses.contains(&instruction));
                    let address = StackAddress { part, pid, word, instruction };
                    let locations = resolver.resolve_user(address, mapping);
                    locations
                        .iter()
                        .fold(caller, |caller, &location| stacks.child(caller, location))
                }
            });
        }
        nodes
    }
}

/// Like `malloc`, C++'s `operator new` belongs to the allocator, so a site's leaf is its caller.
fn strip_operator_new(stack: NodeId, stacks: &mut Stacks, code: &CodeTable) -> NodeId {
    let caller = stacks
        .ancestry(stack)
        .find(|&(_, location)| !code.function_at(location).name.starts_with("operator new"));
    match caller {
        Some((node, _)) => node,
        None => stacks.child(NodeId::ROOT, CodeTable::NO_STACK),
    }
}
