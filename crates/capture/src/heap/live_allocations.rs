//! Matches each free with its allocation for one process heap, and encodes the result as chunks.

use std::collections::BTreeMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::io;

use foldhash::HashMap;
use syscap_format::{Nanos, Tid};

use super::{Definition, EventWriter, HeapAction, HeapChunk, HeapEvent};
use crate::compress;

/// A chunk is closed when its definitions or its events pass this size.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Block {
    site: u32,
    size: u64,
    allocated_at: Nanos,
}

/// A hasher that keeps blocks of nearby addresses close together in the table. Programs use such blocks
/// together, so this saves cache misses.
#[derive(Default)]
struct LocalityHasher(u64);

impl Hasher for LocalityHasher {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.write_u64(self.0 << 8 | u64::from(byte));
        }
    }

    /// The hash table picks a bucket by the low bits, and compares entries by the top seven.
    #[inline(always)]
    fn write_u64(&mut self, address: u64) {
        let mix = |word: u64| word.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.0 = (mix(address) & 0x7F << 57) | ((mix(address >> 10) >> 32) + (address >> 5 & 31));
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct LiveAllocations {
    heap_id: u64,
    interval: u64,
    blocks: std::collections::HashMap<u64, Block, BuildHasherDefault<LocalityHasher>>,
    /// The live anonymous mappings, by start address.
    mappings: BTreeMap<u64, Block>,
    /// The thread of the previous event, and the address that it allocated last. `newest` has that
    /// address for every other thread.
    current: (i32, u64),
    newest: HashMap<i32, u64>,
    /// The block that each thread last passed to `realloc`, in case the call fails.
    reallocated: HashMap<Tid, Block>,
    time: Nanos,
    definitions: Vec<u8>,
    /// All definitions so far, which each new segment needs again. Only a sampled heap keeps them.
    all_definitions: Vec<u8>,
    events: EventWriter,
    closed: Vec<(Vec<u8>, Vec<u8>)>,
}

impl LiveAllocations {
    pub fn new(heap_id: u64, interval: u64) -> Self {
        Self { heap_id, interval, ..Self::default() }
    }

    pub fn define(&mut self, definition: &Definition<'_>) {
        if self.interval > 0 {
            definition.write(&mut self.all_definitions);
        }
        self.write_definition(definition);
    }

    fn write_definition(&mut self, definition: &Definition<'_>) {
        definition.write(&mut self.definitions);
        if self.definitions.len() > CHUNK_BYTES {
            self.close_chunk();
        }
    }

    /// Events arrive in causal order, which can differ slightly from the order of their times.
    #[inline(always)]
    fn write(&mut self, action: HeapAction, time: Nanos, Block { site, size, .. }: Block) {
        self.time = self.time.max(time);
        self.events.write(HeapEvent {
            action,
            time: if action == HeapAction::Unfreed { time } else { self.time },
            site,
            size,
        });
        if self.events.bytes.len() > CHUNK_BYTES {
            self.close_chunk();
        }
    }

    #[cold]
    fn close_chunk(&mut self) {
        self.closed
            .push((std::mem::take(&mut self.definitions), std::mem::take(&mut self.events).bytes));
    }

    #[inline(always)]
    fn newest_of(&mut self, tid: Tid) -> &mut u64 {
        if self.current.0 != tid.0 {
            let (before, address) = std::mem::replace(
                &mut self.current,
                (tid.0, self.newest.remove(&tid.0).unwrap_or(0)),
            );
            if address != 0 {
                self.newest.insert(before, address);
            }
        }
        &mut self.current.1
    }

    #[inline(always)]
    pub fn allocate(&mut self, time: Nanos, tid: Tid, site: u32, address: u64, size: u64) {
        let block = Block { site, size, allocated_at: time };
        // The address is in use again, so the recorder missed the free of the old block.
        if let Some(old) = self.blocks.insert(address, block) {
            self.write(HeapAction::Free, time, old);
        }
        *self.newest_of(tid) = address;
        self.write(HeapAction::Allocate, time, block);
    }

    /// Frees a block. An unknown address is ignored, since that block was not sampled or is older than
    /// the recording. `may_be_undone` is set for a `realloc`.
    #[inline(always)]
    pub fn free(&mut self, time: Nanos, tid: Tid, address: u64, may_be_undone: bool) {
        let block = self.blocks.remove(&address);
        if may_be_undone {
            match block {
                Some(block) => self.reallocated.insert(tid, block),
                None => self.reallocated.remove(&tid),
            };
        }
        let Some(block) = block else { return };
        // In a sampled recording, the thread's allocations in between are unknown.
        let is_short_lived = self.interval == 0 && *self.newest_of(tid) == address;
        self.write(
            if is_short_lived { HeapAction::FreeShortLived } else { HeapAction::Free },
            time,
            block,
        );
    }

    /// Undoes the thread's last free.
    pub fn undo_free(&mut self, time: Nanos, tid: Tid, address: u64) {
        if let Some(block) = self.reallocated.remove(&tid) {
            self.blocks.insert(address, block);
            *self.newest_of(tid) = 0;
            self.write(HeapAction::UndoFree, time, block);
        }
    }

    /// Adds an anonymous mapping. `action` is `Allocate`, or `UndoFree` to undo an unmapping.
    pub fn map(&mut self, action: HeapAction, time: Nanos, site: u32, start: u64, size: u64) {
        self.unmap(time, start, size);
        let block = Block { site, size: size.min(u64::MAX - start), allocated_at: time };
        self.mappings.insert(start, block);
        self.write(action, time, block);
    }

    /// Removes a range of addresses. Returns the site of an anonymous mapping that the range touched.
    pub fn unmap(&mut self, time: Nanos, start: u64, size: u64) -> Option<u32> {
        let page = rustix::param::page_size() as u64;
        let end = start.saturating_add(size).checked_next_multiple_of(page).unwrap_or(u64::MAX);
        let touched =
            self.mappings.range(..end).rev().take_while(|&(at, block)| at + block.size > start);
        let touched: Vec<(u64, Block)> = touched.map(|(&at, &block)| (at, block)).collect();
        for &(at, block) in &touched {
            self.mappings.remove(&at);
            let (from, to) = (at.max(start), (at + block.size).min(end));
            let rests = [(at, from - at), (to, at + block.size - to)]
                .into_iter()
                .filter(|&(_, size)| size > 0);
            self.mappings.extend(rests.map(|(at, size)| (at, Block { size, ..block })));
            self.write(HeapAction::Free, time, Block { size: to - from, ..block });
        }
        touched.last().map(|(_, block)| block.site)
    }

    pub fn end(&mut self, time: Nanos) {
        let mut unfreed: Vec<Block> = std::mem::take(&mut self.blocks).into_values().collect();
        unfreed.extend(std::mem::take(&mut self.mappings).into_values());
        unfreed.sort_unstable_by_key(|block| (block.allocated_at, block.site, block.size));
        for block in unfreed {
            self.write(HeapAction::Unfreed, block.allocated_at, block);
        }
        self.end_segment(time);
    }

    /// Ends the heap's events in one capture. The live blocks do not count as unfreed there.
    pub fn end_segment(&mut self, time: Nanos) {
        self.write(HeapAction::End, time, Block { site: 0, size: 0, allocated_at: time });
    }

    /// Continues a sampled heap in a new capture, after the chunks of the old one have been taken. The live
    /// blocks count towards its peak, but not as allocated.
    pub fn begin_segment(&mut self, time: Nanos) {
        // If both captures are merged, the blocks must leave the old heap before they enter the new one.
        let time = time.max(Nanos(self.time.0 + 1));
        let all = std::mem::take(&mut self.all_definitions);
        let mut unread = &all[..];
        while let Some(definition) = Definition::read(&mut unread) {
            self.write_definition(&match definition {
                Definition::Site { stack, tid, .. } => Definition::Site { stack, tid, time },
                other => other,
            });
        }
        self.all_definitions = all;
        let live: Vec<Block> =
            self.blocks.values().chain(self.mappings.values()).copied().collect();
        for block in live {
            self.write(HeapAction::UndoFree, time, block);
        }
    }

    /// Returns the encoded chunks that are full. With `all`, the current chunk is closed and included.
    pub fn take_chunks(&mut self, all: bool) -> io::Result<Vec<Vec<u8>>> {
        if all && !(self.definitions.is_empty() && self.events.bytes.is_empty()) {
            self.close_chunk();
        }
        let pack = |section: Vec<u8>| {
            if section.is_empty() { Ok(section) } else { compress::zstd_at(1, &section) }
        };
        let Self { heap_id, interval, .. } = *self;
        let encode = |(definitions, events)| {
            Ok(HeapChunk {
                heap_id,
                interval,
                definitions: &pack(definitions)?,
                events: &pack(events)?,
            }
            .encode())
        };
        self.closed.drain(..).map(encode).collect()
    }
}
