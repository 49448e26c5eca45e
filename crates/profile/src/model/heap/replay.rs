//! Reads the events of all process heaps back from the spool, merged in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use syscap_capture::heap::{EventReader, HeapAction, HeapEvent, unpack};
use syscap_format::Nanos;

use super::{Heap, ProcessHeap};

/// A position in the events of one process heap.
struct Cursor<'a> {
    process: &'a ProcessHeap,
    unread_chunks: std::slice::Iter<'a, Range<u64>>,
    events: EventReader,
    /// An event that was read, but must wait for earlier events of other processes.
    peeked: Option<HeapEvent>,
    time: Nanos,
}

impl<'a> Cursor<'a> {
    fn new(process: &'a ProcessHeap) -> Self {
        Self {
            process,
            unread_chunks: process.chunks.iter(),
            events: EventReader::default(),
            peeked: None,
            time: process.start,
        }
    }
}

impl Heap {
    /// Visits the events of the process heaps that pass `include`, in time order. An event's site is
    /// an index into [`Heap::sites`].
    ///
    /// Each process heap finishes with an `End` event. If the capture lacks that event, one is made
    /// up, and the third argument of `visit` is false. Returns false if any events were damaged.
    pub fn replay(
        &self,
        include: impl Fn(&ProcessHeap) -> bool,
        mut visit: impl FnMut(&ProcessHeap, HeapEvent, bool),
    ) -> bool {
        let included = self.process_heaps.iter().filter(|process| include(process));
        let mut cursors: Vec<_> = included.map(Cursor::new).collect();
        let mut queue: BinaryHeap<_> = cursors
            .iter()
            .enumerate()
            .map(|(index, cursor)| Reverse((cursor.time, index)))
            .collect();
        let mut is_valid = true;
        while let Some(Reverse((_, index))) = queue.pop() {
            let cursor = &mut cursors[index];
            let process = cursor.process;
            // This cursor runs on until it passes the next one, which spares most uses of the queue.
            let until = queue.peek().map_or(Nanos(i64::MAX), |Reverse((time, _))| *time);
            loop {
                let recorded = cursor
                    .peeked
                    .take()
                    .or_else(|| cursor.events.next())
                    .or_else(|| self.start_next_chunk(cursor, &mut is_valid));
                let mut event = recorded.unwrap_or(HeapEvent {
                    action: HeapAction::End,
                    time: cursor.time,
                    site: 0,
                    size: 0,
                });
                // An unfreed block has the time of its allocation, so it is out of order.
                if event.action != HeapAction::Unfreed {
                    cursor.time = event.time;
                    if event.time > until {
                        cursor.peeked = recorded;
                        queue.push(Reverse((event.time, index)));
                        break;
                    }
                }
                if event.action == HeapAction::End {
                    cursor.events = EventReader::default();
                    visit(process, event, recorded.is_some());
                    break;
                }
                if (event.site as usize) < process.sites.len() {
                    event.site += process.sites.start as u32;
                    visit(process, event, true);
                } else {
                    is_valid = false;
                }
            }
        }
        is_valid
    }

    /// Moves the cursor to the next chunk that has events, and returns the first of them.
    #[cold]
    fn start_next_chunk(&self, cursor: &mut Cursor<'_>, is_valid: &mut bool) -> Option<HeapEvent> {
        loop {
            *is_valid &= cursor.events.is_at_end();
            let events = self.read_chunk(cursor.unread_chunks.next()?);
            *is_valid &= events.is_some();
            cursor.events = EventReader::new(events.unwrap_or_default());
            if let Some(event) = cursor.events.next() {
                return Some(event);
            }
        }
    }

    fn read_chunk(&self, chunk: &Range<u64>) -> Option<Vec<u8>> {
        let mut compressed = vec![0; (chunk.end - chunk.start) as usize];
        let mut spool = self.spool.borrow_mut();
        spool.seek(SeekFrom::Start(chunk.start)).ok()?;
        spool.read_exact(&mut compressed).ok()?;
        unpack(&compressed)
    }
}
