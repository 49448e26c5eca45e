//! The embedded files that hold allocations. `docs/format.md` is the reference.
//!
//! A *life* is the heap of one process from its start or `exec` to the next. Its story comes in
//! [`Piece`]s: first definitions of stacks and sites, then events. A [`Book`] has matched each free
//! with its block, so events have no addresses, and a reader needs no table of blocks.

mod book;
mod expand;

use std::io::Read;

pub use book::Book;
pub use expand::expand;
use syscap_format::{Nanos, Tid};

use super::varint::{put, put_bytes, take, take_bytes};

pub const FILE: &str = "syscap.heap/1";
/// Times are kept to this many nanoseconds.
const TICK: i64 = 10_000;
/// The most that either half of a piece holds once it is decompressed.
const LARGEST_HALF: u64 = 16 << 20;

/// Both halves are compressed.
pub struct Piece<'a> {
    pub life: u64,
    /// The mean number of bytes between sampled allocations, or 0 if all are there.
    pub interval: u64,
    pub definitions: &'a [u8],
    pub events: &'a [u8],
}

impl<'a> Piece<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (life, interval) = (take(&mut bytes)?, take(&mut bytes)?);
        Some(Self {
            life,
            interval,
            definitions: take_bytes(&mut bytes)?,
            events: take_bytes(&mut bytes)?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        [self.life, self.interval].into_iter().for_each(|number| put(&mut bytes, number));
        [self.definitions, self.events].into_iter().for_each(|half| put_bytes(&mut bytes, half));
        bytes
    }
}

/// How many allocations a sampled block stands for, with those that were passed over.
#[inline(always)]
pub fn weight(size: u64, interval: u64) -> f64 {
    if interval == 0 || size == 0 {
        1.0
    } else {
        -1.0 / (-(size as f64) / interval as f64).exp_m1()
    }
}

/// One half of a piece. `None` if it is damaged.
pub fn unpack(half: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    if !half.is_empty() {
        zstd::Decoder::with_buffer(half)
            .ok()?
            .take(LARGEST_HALF + 1)
            .read_to_end(&mut bytes)
            .ok()?;
    }
    (bytes.len() as u64 <= LARGEST_HALF).then_some(bytes)
}

/// Maps and stacks are numbered from 1, and sites from 0, in the order of their definitions.
pub enum Definition<'a> {
    Map {
        start: u64,
        end: u64,
        offset: u64,
        inode: u64,
        path: &'a [u8],
        build_id: &'a [u8],
    },
    /// The stack `outer`, or none, with a return address inside it, which lies in `map`, or in none.
    Stack {
        outer: u32,
        map: u32,
        address: u64,
    },
    /// A thread that allocates with a stack.
    Site {
        stack: u32,
        tid: Tid,
        time: Nanos,
    },
}

impl<'a> Definition<'a> {
    fn write(&self, bytes: &mut Vec<u8>) {
        let mut numbers = |numbers: &[u64]| numbers.iter().for_each(|&number| put(bytes, number));
        match *self {
            Self::Map { start, end, offset, inode, path, build_id } => {
                numbers(&[0, start, end, offset, inode]);
                [path, build_id].into_iter().for_each(|text| put_bytes(bytes, text));
            }
            Self::Stack { outer, map, address } => numbers(&[1, outer.into(), map.into(), address]),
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
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Allocate,
    Free,
    /// A free by the block's own thread, before that allocated anything else.
    FreeSoon,
    /// Undoes a free, after a `realloc` failed.
    Keep,
    /// Lists a block that is live as its life ends. The event's time is that of its allocation.
    Leave,
    /// The life's last event, with no site.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub act: Act,
    pub time: Nanos,
    pub site: u32,
    pub size: u64,
}

mod code {
    pub const TICKS: u64 = 0;
    pub const ALLOCATE: u64 = 1;
    pub const FREE: u64 = 2;
    pub const FREE_SOON: u64 = 3;
    pub const KEEP: u64 = 4;
    pub const LEAVE: u64 = 5;
    pub const END: u64 = 6;
    /// As `FREE_SOON`, of the site and the size of the event before.
    pub const FREE_LAST: u64 = 7;
}

/// The events of one piece, in the making.
#[derive(Default)]
struct EventWriter {
    bytes: Vec<u8>,
    /// That of the last event, in ticks.
    time: i64,
    last: (u32, u64),
}

impl EventWriter {
    #[inline(always)]
    fn write(&mut self, Event { act, time, site, size }: Event) {
        let ticks = time.0.max(0) / TICK;
        if ticks > self.time && act != Act::Leave {
            put(&mut self.bytes, ((ticks - self.time) as u64) << 3 | code::TICKS);
            self.time = ticks;
        }
        let is_same = std::mem::replace(&mut self.last, (site, size)) == (site, size);
        let code = match act {
            Act::FreeSoon if is_same => return put(&mut self.bytes, code::FREE_LAST),
            Act::Allocate => code::ALLOCATE,
            Act::Free => code::FREE,
            Act::FreeSoon => code::FREE_SOON,
            Act::Keep => code::KEEP,
            Act::Leave => code::LEAVE,
            Act::End => code::END,
        };
        put(&mut self.bytes, u64::from(site) << 3 | code);
        put(&mut self.bytes, size);
        if act == Act::Leave {
            put(&mut self.bytes, ticks as u64);
        }
    }
}

/// Reads the events of one piece. It ends early at any that makes no sense.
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
    type Item = Event;

    #[inline(always)]
    fn next(&mut self) -> Option<Event> {
        let mut rest = &self.bytes[self.at..];
        let mut first = take(&mut rest)?;
        if first & 7 == code::TICKS {
            self.time = self.time.saturating_add(((first >> 3) as i64).saturating_mul(TICK));
            first = take(&mut rest)?;
        }
        if first != code::FREE_LAST {
            self.last = ((first >> 3).try_into().ok()?, take(&mut rest)?);
        }
        let (act, time) = match first & 7 {
            code::ALLOCATE => (Act::Allocate, self.time),
            code::FREE => (Act::Free, self.time),
            code::FREE_SOON | code::FREE_LAST => (Act::FreeSoon, self.time),
            code::KEEP => (Act::Keep, self.time),
            code::LEAVE => (Act::Leave, (take(&mut rest)? as i64).saturating_mul(TICK)),
            code::END => (Act::End, self.time),
            _ => return None,
        };
        self.at = self.bytes.len() - rest.len();
        Some(Event { act, time: Nanos(time), site: self.last.0, size: self.last.1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_book_matches_reused_addresses_and_parts_of_mappings() {
        let (mut book, [a, b]) = (Book::new(1, 0), [Tid(1), Tid(2)]);
        let at = |ticks| Nanos(ticks * TICK);
        book.allocate(at(1), a, 0, 0x10, 5);
        book.free(at(1), a, 0x10, false);
        book.allocate(at(2), a, 1, 0x10, 7);
        book.free(at(3), b, 0x10, true);
        book.keep(at(3), b, 0x10);
        book.free(at(3), b, 0x999, false);
        book.map(Act::Allocate, at(4), 2, 0x1000, 0x3000);
        assert_eq!(book.unmap(at(5), 0x2000, 0x1000), Some(2));
        book.end(at(6));
        let pieces = book.take_pieces(true).unwrap();
        let events = EventReader::new(unpack(Piece::parse(&pieces[0]).unwrap().events).unwrap());
        let events: Vec<_> =
            events.map(|it| (it.act, it.time.0 / TICK, it.site, it.size)).collect();
        let expected = [
            (Act::Allocate, 1, 0, 5),
            (Act::FreeSoon, 1, 0, 5),
            (Act::Allocate, 2, 1, 7),
            (Act::Free, 3, 1, 7),
            (Act::Keep, 3, 1, 7),
            (Act::Allocate, 4, 2, 0x3000),
            (Act::Free, 5, 2, 0x1000),
            (Act::Leave, 2, 1, 7),
            (Act::Leave, 4, 2, 0x1000),
            (Act::Leave, 4, 2, 0x1000),
            (Act::End, 6, 0, 0),
        ];
        assert_eq!(events, expected);
    }
}
