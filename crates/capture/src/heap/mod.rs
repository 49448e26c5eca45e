//! The embedded files that hold allocations. `docs/format.md` specifies them.
//!
//! A *process heap* lasts from the start or `exec` of a process until its exit or next `exec`. It is
//! stored as a series of [`HeapChunk`]s, each with definitions of stacks and allocation sites, and then
//! events. [`LiveAllocations`] has already matched each free with its block, so events have no
//! addresses, and a reader needs no table of blocks.

mod expand;
mod live_allocations;

use std::io::Read;

pub use expand::expand;
pub use live_allocations::LiveAllocations;
use syscap_base::varint::{put, put_bytes, take, take_bytes};
use syscap_format::{Nanos, Tid};

pub const FILE: &str = "syscap.heap/1";
/// The resolution of event times.
const TICK_NANOS: i64 = 10_000;
/// The largest decompressed size of a chunk's definitions, and of its events.
const MAX_SECTION_BYTES: u64 = 16 << 20;

/// One embedded file. Its definitions and its events are compressed separately.
pub struct HeapChunk<'a> {
    pub heap_id: u64,
    /// The mean number of bytes between sampled allocations, or 0 if every allocation was recorded.
    pub interval: u64,
    pub definitions: &'a [u8],
    pub events: &'a [u8],
}

impl<'a> HeapChunk<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (heap_id, interval) = (take(&mut bytes)?, take(&mut bytes)?);
        Some(Self {
            heap_id,
            interval,
            definitions: take_bytes(&mut bytes)?,
            events: take_bytes(&mut bytes)?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(&mut bytes, self.heap_id);
        put(&mut bytes, self.interval);
        put_bytes(&mut bytes, self.definitions);
        put_bytes(&mut bytes, self.events);
        bytes
    }
}

/// The number of allocations that a sampled block stands for, itself included.
#[inline(always)]
pub fn weight(size: u64, interval: u64) -> f64 {
    if interval == 0 || size == 0 {
        1.0
    } else {
        -1.0 / (-(size as f64) / interval as f64).exp_m1()
    }
}

/// Decompresses the definitions or the events of a chunk. Returns `None` if they are damaged.
pub fn unpack(section: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    if !section.is_empty() {
        zstd::Decoder::with_buffer(section)
            .ok()?
            .take(MAX_SECTION_BYTES + 1)
            .read_to_end(&mut bytes)
            .ok()?;
    }
    (bytes.len() as u64 <= MAX_SECTION_BYTES).then_some(bytes)
}

/// A mapping, stack or allocation site that later definitions and events refer to by number. Mappings
/// and stacks are numbered from 1, and sites from 0, in the order of their definitions.
pub enum Definition<'a> {
    Map {
        start: u64,
        end: u64,
        offset: u64,
        inode: u64,
        path: &'a [u8],
        build_id: &'a [u8],
    },
    /// The stack number `outer` with one more return address, which lies in the mapping number `map`.
    /// Either number is 0 for none.
    Stack {
        outer: u32,
        map: u32,
        address: u64,
    },
    /// The stack number `outer` with one more script frame or marker, which has this name.
    NamedStack {
        outer: u32,
        name: &'a [u8],
    },
    /// An allocation site, which is a thread together with a stack.
    Site {
        stack: u32,
        tid: Tid,
        time: Nanos,
    },
}

impl<'a> Definition<'a> {
    fn write(&self, bytes: &mut Vec<u8>) {
        let mut numbers = |numbers: &[u64]| {
            for &number in numbers {
                put(bytes, number);
            }
        };
        match *self {
            Self::Map { start, end, offset, inode, path, build_id } => {
                numbers(&[0, start, end, offset, inode]);
                put_bytes(bytes, path);
                put_bytes(bytes, build_id);
            }
            Self::Stack { outer, map, address } => numbers(&[1, outer.into(), map.into(), address]),
            Self::NamedStack { outer, name } => {
                numbers(&[3, outer.into()]);
                put_bytes(bytes, name);
            }
            Self::Site { stack, tid, time } => {
                numbers(&[2, stack.into(), (tid.0 as u32).into(), time.0 as u64])
            }
        }
    }

    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let short = |bytes: &mut &[u8]| u32::try_from(take(bytes)?).ok();
        Some(match take(bytes)? {
            0 => Self::Map {
                start: take(bytes)?,
                end: take(bytes)?,
                offset: take(bytes)?,
                inode: take(bytes)?,
                path: take_bytes(bytes)?,
                build_id: take_bytes(bytes)?,
            },
            1 => Self::Stack { outer: short(bytes)?, map: short(bytes)?, address: take(bytes)? },
            2 => Self::Site {
                stack: short(bytes)?,
                tid: Tid(short(bytes)? as i32),
                time: Nanos(take(bytes)? as i64),
            },
            3 => Self::NamedStack { outer: short(bytes)?, name: take_bytes(bytes)? },
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapAction {
    Allocate,
    Free,
    /// A free by the thread that allocated the block, before that thread allocated another.
    FreeShortLived,
    /// Undoes a free, after a `realloc` failed.
    UndoFree,
    /// Lists a block that is still live when its process heap ends. The event has the time of the
    /// allocation.
    Unfreed,
    /// The last event of a process heap. It has no site.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapEvent {
    pub action: HeapAction,
    pub time: Nanos,
    pub site: u32,
    pub size: u64,
}

mod code {
    pub const TICKS: u64 = 0;
    pub const ALLOCATE: u64 = 1;
    pub const FREE: u64 = 2;
    pub const FREE_SHORT_LIVED: u64 = 3;
    pub const UNDO_FREE: u64 = 4;
    pub const UNFREED: u64 = 5;
    pub const END: u64 = 6;
    /// Like `FREE_SHORT_LIVED`, with the site and the size of the previous event.
    pub const FREE_LAST: u64 = 7;
}

/// Encodes the events of one chunk.
#[derive(Default)]
struct EventWriter {
    bytes: Vec<u8>,
    /// The time of the previous event, in units of `TICK_NANOS`.
    time: i64,
    last: (u32, u64),
}

impl EventWriter {
    #[inline(always)]
    fn write(&mut self, HeapEvent { action, time, site, size }: HeapEvent) {
        let ticks = time.0.max(0) / TICK_NANOS;
        if ticks > self.time && action != HeapAction::Unfreed {
            put(&mut self.bytes, ((ticks - self.time) as u64) << 3 | code::TICKS);
            self.time = ticks;
        }
        let is_same = std::mem::replace(&mut self.last, (site, size)) == (site, size);
        let code = match action {
            HeapAction::FreeShortLived if is_same => return put(&mut self.bytes, code::FREE_LAST),
            HeapAction::Allocate => code::ALLOCATE,
            HeapAction::Free => code::FREE,
            HeapAction::FreeShortLived => code::FREE_SHORT_LIVED,
            HeapAction::UndoFree => code::UNDO_FREE,
            HeapAction::Unfreed => code::UNFREED,
            HeapAction::End => code::END,
        };
        put(&mut self.bytes, u64::from(site) << 3 | code);
        put(&mut self.bytes, size);
        if action == HeapAction::Unfreed {
            put(&mut self.bytes, ticks as u64);
        }
    }
}

/// Decodes the events of one chunk. It stops at the first invalid event.
#[derive(Default)]
pub struct EventReader {
    bytes: Vec<u8>,
    at: usize,
    time: i64,
    last: (u32, u64),
}

impl EventReader {
    pub fn new(unpacked: Vec<u8>) -> Self {
        Self { bytes: unpacked, ..Self::default() }
    }

    pub fn is_at_end(&self) -> bool {
        self.at == self.bytes.len()
    }
}

impl Iterator for EventReader {
    type Item = HeapEvent;

    #[inline(always)]
    fn next(&mut self) -> Option<HeapEvent> {
        let mut rest = &self.bytes[self.at..];
        let mut first = take(&mut rest)?;
        if first & 7 == code::TICKS {
            self.time = self.time.saturating_add(((first >> 3) as i64).saturating_mul(TICK_NANOS));
            first = take(&mut rest)?;
        }
        if first != code::FREE_LAST {
            self.last = ((first >> 3).try_into().ok()?, take(&mut rest)?);
        }
        let (action, time) = match first & 7 {
            code::ALLOCATE => (HeapAction::Allocate, self.time),
            code::FREE => (HeapAction::Free, self.time),
            code::FREE_SHORT_LIVED | code::FREE_LAST => (HeapAction::FreeShortLived, self.time),
            code::UNDO_FREE => (HeapAction::UndoFree, self.time),
            code::UNFREED => {
                (HeapAction::Unfreed, (take(&mut rest)? as i64).saturating_mul(TICK_NANOS))
            }
            code::END => (HeapAction::End, self.time),
            _ => return None,
        };
        self.at = self.bytes.len() - rest.len();
        Some(HeapEvent { action, time: Nanos(time), site: self.last.0, size: self.last.1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frees_match_reused_addresses_and_parts_of_mappings() {
        let (mut live, [a, b]) = (LiveAllocations::new(1, 0), [Tid(1), Tid(2)]);
        let at = |ticks| Nanos(ticks * TICK_NANOS);
        live.allocate(at(1), a, 0, 0x10, 5);
        live.free(at(1), a, 0x10, false);
        live.allocate(at(2), a, 1, 0x10, 7);
        live.free(at(3), b, 0x10, true);
        live.undo_free(at(3), b, 0x10);
        live.free(at(3), b, 0x999, false);
        live.map(HeapAction::Allocate, at(4), 2, 0x1000, 0x3000);
        assert_eq!(live.unmap(at(5), 0x2000, 0x1000), Some(2));
        live.end(at(6));
        let chunks = live.take_chunks(true).unwrap();
        let events =
            EventReader::new(unpack(HeapChunk::parse(&chunks[0]).unwrap().events).unwrap());
        let events: Vec<_> =
            events.map(|it| (it.action, it.time.0 / TICK_NANOS, it.site, it.size)).collect();
        let expected = [
            (HeapAction::Allocate, 1, 0, 5),
            (HeapAction::FreeShortLived, 1, 0, 5),
            (HeapAction::Allocate, 2, 1, 7),
            (HeapAction::Free, 3, 1, 7),
            (HeapAction::UndoFree, 3, 1, 7),
            (HeapAction::Allocate, 4, 2, 0x3000),
            (HeapAction::Free, 5, 2, 0x1000),
            (HeapAction::Unfreed, 2, 1, 7),
            (HeapAction::Unfreed, 4, 2, 0x1000),
            (HeapAction::Unfreed, 4, 2, 0x1000),
            (HeapAction::End, 6, 0, 0),
        ];
        assert_eq!(events, expected);
    }
}
