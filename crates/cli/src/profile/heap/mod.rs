//! Allocations. Their events stay compressed, on disk if they are many, and are [replayed](tally) for
//! each question. So memory follows the number of distinct stacks.

mod gather;
mod tally;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

pub use gather::{Gatherer, Leaf};
use syscap_format::{Nanos, Pid};
pub use tally::Tally;
use tempfile::SpooledTempFile;

use super::{NodeId, ThreadId};
use crate::capture::heap::{self, Act, Event, EventReader, unpack};

pub struct Heap {
    pub sites: Vec<Site>,
    lives: Vec<Life>,
    spool: RefCell<SpooledTempFile>,
    /// With no filter.
    pub whole: Tally,
}

/// A thread and a stack that allocate.
#[derive(Clone, Copy)]
pub struct Site {
    pub thread: ThreadId,
    pub stack: NodeId,
    /// Whether it maps anonymous memory.
    pub is_mapping: bool,
}

/// The heap of one process, for as long as that runs one program.
pub struct Life {
    pub pid: Pid,
    pub interval: u64,
    /// Indices into the heap's.
    pub sites: Range<usize>,
    /// No event is earlier.
    start: Nanos,
    /// Where the events of each piece are in the spool.
    pieces: Vec<Range<u64>>,
}

/// The place in one life's events.
struct Cursor<'a> {
    life: &'a Life,
    pieces: std::slice::Iter<'a, Range<u64>>,
    events: EventReader,
    waiting: Option<Event>,
    time: Nanos,
}

impl Heap {
    /// Shows `visit` the events of the lives that `wants` picks, in time order. Their sites are
    /// indices into the heap's. Each life gets an `End`; the third argument is whether it has its
    /// own. Returns false if events were damaged.
    pub fn replay(
        &self,
        wants: impl Fn(&Life) -> bool,
        mut visit: impl FnMut(&Life, Event, bool),
    ) -> bool {
        let lives = self.lives.iter().filter(|life| wants(life));
        let mut cursors: Vec<_> = lives
            .map(|life| Cursor {
                life,
                pieces: life.pieces.iter(),
                events: EventReader::default(),
                waiting: None,
                time: life.start,
            })
            .collect();
        let mut fronts: BinaryHeap<_> =
            cursors.iter().enumerate().map(|(index, it)| Reverse((it.time, index))).collect();
        let mut is_sound = true;
        while let Some(Reverse((_, index))) = fronts.pop() {
            let (cursor, until) =
                (&mut cursors[index], fronts.peek().map_or(Nanos(i64::MAX), |next| next.0.0));
            let life = cursor.life;
            loop {
                let read = cursor
                    .waiting
                    .take()
                    .or_else(|| cursor.events.next())
                    .or_else(|| self.next_piece(cursor, &mut is_sound));
                let mut event =
                    read.unwrap_or(Event { act: Act::End, time: cursor.time, site: 0, size: 0 });
                if event.act != Act::Leave {
                    cursor.time = event.time;
                    if event.time > until {
                        cursor.waiting = read;
                        fronts.push(Reverse((event.time, index)));
                        break;
                    }
                }
                if event.act == Act::End {
                    cursor.events = EventReader::default();
                    break visit(life, event, read.is_some());
                }
                is_sound &= (event.site as usize) < life.sites.len();
                if (event.site as usize) < life.sites.len() {
                    event.site += life.sites.start as u32;
                    visit(life, event, true);
                }
            }
        }
        is_sound
    }

    /// Returns its first event.
    #[cold]
    fn next_piece(&self, cursor: &mut Cursor<'_>, is_sound: &mut bool) -> Option<Event> {
        loop {
            *is_sound &= cursor.events.is_at_end();
            let (piece, mut spool) = (cursor.pieces.next()?, self.spool.borrow_mut());
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            let read =
                spool.seek(SeekFrom::Start(piece.start)).and_then(|_| spool.read_exact(&mut bytes));
            let unpacked = read.ok().and_then(|()| unpack(&bytes));
            *is_sound &= unpacked.is_some();
            cursor.events = EventReader::new(unpacked.unwrap_or_default());
            if let Some(event) = cursor.events.next() {
                return Some(event);
            }
        }
    }

    /// How many allocations an event stands for.
    #[inline(always)]
    pub fn weight(&self, life: &Life, event: &Event) -> f64 {
        let is_sampled = life.interval > 0 && !self.sites[event.site as usize].is_mapping;
        if is_sampled { heap::weight(event.size, life.interval) } else { 1.0 }
    }

    /// How many bytes an event stands for. No address space has more.
    #[inline(always)]
    pub fn bytes(&self, life: &Life, event: &Event) -> u64 {
        let bytes = if life.interval == 0 {
            event.size
        } else {
            (event.size as f64 * self.weight(life, event)).round() as u64
        };
        bytes.min(1 << 47)
    }
}
