//! Keeps the live blocks of one life, and writes its story.

use std::collections::BTreeMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::io;

use foldhash::HashMap;
use syscap_format::{Nanos, Tid};

use super::{Act, Definition, Event, EventWriter, Piece};
use crate::capture::compress;

/// A piece is closed when either half has this many bytes.
const FULL: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Block {
    site: u32,
    size: u64,
    born: Nanos,
}

/// Keeps the blocks of a page together in a table, as programs use them.
#[derive(Default)]
struct ByPage(u64);

impl Hasher for ByPage {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 << 8 | u64::from(byte)));
    }

    /// The table goes by the low bits, and tells entries apart by the top seven.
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
pub struct Book {
    life: u64,
    interval: u64,
    blocks: std::collections::HashMap<u64, Block, BuildHasherDefault<ByPage>>,
    /// Anonymous ones, by their start.
    mappings: BTreeMap<u64, Block>,
    /// The thread of the last event with the address that it allocated last, and the same for the others.
    current: (i32, u64),
    newest: HashMap<i32, u64>,
    /// What each thread last gave to `realloc`.
    moved: HashMap<Tid, Block>,
    time: Nanos,
    definitions: Vec<u8>,
    events: EventWriter,
    closed: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Book {
    pub fn new(life: u64, interval: u64) -> Self {
        Self { life, interval, ..Self::default() }
    }

    pub fn define(&mut self, definition: &Definition<'_>) {
        definition.write(&mut self.definitions);
        if self.definitions.len() > FULL {
            self.close_piece();
        }
    }

    /// Events come in the order of cause and effect, which may not quite be that of their times.
    #[inline(always)]
    fn write(&mut self, act: Act, time: Nanos, Block { site, size, .. }: Block) {
        self.time = self.time.max(time);
        self.events.write(Event {
            act,
            time: if act == Act::Leave { time } else { self.time },
            site,
            size,
        });
        if self.events.bytes.len() > FULL {
            self.close_piece();
        }
    }

    #[cold]
    fn close_piece(&mut self) {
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
            self.newest.extend((address != 0).then_some((before, address)));
        }
        &mut self.current.1
    }

    #[inline(always)]
    pub fn allocate(&mut self, time: Nanos, tid: Tid, site: u32, address: u64, size: u64) {
        let block = Block { site, size, born: time };
        // Its free was not seen.
        if let Some(old) = self.blocks.insert(address, block) {
            self.write(Act::Free, time, old);
        }
        *self.newest_of(tid) = address;
        self.write(Act::Allocate, time, block);
    }

    /// A block that it does not know is from before the life, or was not sampled.
    #[inline(always)]
    pub fn free(&mut self, time: Nanos, tid: Tid, address: u64, may_be_kept: bool) {
        let block = self.blocks.remove(&address);
        if may_be_kept {
            _ = block
                .map(|block| self.moved.insert(tid, block))
                .unwrap_or_else(|| self.moved.remove(&tid));
        }
        let Some(block) = block else { return };
        // Among samples, nothing tells what else the thread allocated meanwhile.
        let is_soon = self.interval == 0 && *self.newest_of(tid) == address;
        self.write(if is_soon { Act::FreeSoon } else { Act::Free }, time, block);
    }

    /// Undoes the thread's last free.
    pub fn keep(&mut self, time: Nanos, tid: Tid, address: u64) {
        if let Some(block) = self.moved.remove(&tid) {
            self.blocks.insert(address, block);
            *self.newest_of(tid) = 0;
            self.write(Act::Keep, time, block);
        }
    }

    /// `act` is `Allocate`, or `Keep` to undo an unmapping.
    pub fn map(&mut self, act: Act, time: Nanos, site: u32, start: u64, size: u64) {
        self.unmap(time, start, size);
        let block = Block { site, size: size.min(u64::MAX - start), born: time };
        self.mappings.insert(start, block);
        self.write(act, time, block);
    }

    /// Returns the site of an anonymous mapping that was in there.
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
            self.write(Act::Free, time, Block { size: to - from, ..block });
        }
        touched.last().map(|(_, block)| block.site)
    }

    pub fn end(&mut self, time: Nanos) {
        let mut left: Vec<Block> = std::mem::take(&mut self.blocks).into_values().collect();
        left.extend(std::mem::take(&mut self.mappings).into_values());
        left.sort_unstable_by_key(|block| (block.born, block.site, block.size));
        left.into_iter().for_each(|block| self.write(Act::Leave, block.born, block));
        self.write(Act::End, time, Block { site: 0, size: 0, born: time });
    }

    /// The files of the pieces that are full, or of all.
    pub fn take_pieces(&mut self, all: bool) -> io::Result<Vec<Vec<u8>>> {
        if all && !(self.definitions.is_empty() && self.events.bytes.is_empty()) {
            self.close_piece();
        }
        let pack = |half: Vec<u8>| {
            if half.is_empty() { Ok(half) } else { compress::zstd_at(1, &half) }
        };
        let Self { life, interval, .. } = *self;
        let encode = |(definitions, events)| {
            Ok(Piece { life, interval, definitions: &pack(definitions)?, events: &pack(events)? }
                .encode())
        };
        self.closed.drain(..).map(encode).collect()
    }
}
