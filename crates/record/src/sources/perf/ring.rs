//! Reads the records that the kernel writes into one perf ring.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::records::{self, Layout};
use super::ring_kind::RingKind;
use super::ring_mapping::RingMapping;
use super::spill::SpillQueue;
use super::sys::PerfEvent;

/// The reader of a ring. The records between `tail` and `head` are *visible*: they stay in place
/// until the reader advances `tail`.
pub struct Ring {
    mapping: Arc<RingMapping>,
    owner: PerfEvent,
    /// Set once other threads may empty the ring. `tail` and `head` are then offsets in its buffer.
    shared: Option<Shared>,
    tail: u64,
    head: u64,
    pub cpu: u32,
    pub kind: RingKind,
}

struct Shared {
    queue: Arc<SpillQueue>,
    /// The records that the reader has taken from the queue.
    buffer: Vec<u8>,
}

impl Ring {
    pub fn map(owner: PerfEvent, size: usize, cpu: u32, kind: RingKind) -> io::Result<Self> {
        let mapping = Arc::new(RingMapping::new(&owner, size)?);
        Ok(Self { mapping, owner, shared: None, tail: 0, head: 0, cpu, kind })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// Returns a queue through which other threads can empty the ring.
    pub fn share(&mut self, has_stack_copies: bool) -> Weak<SpillQueue> {
        let shared = self.shared.get_or_insert_with(|| {
            self.tail = 0;
            self.head = 0;
            let has_stack_copies = has_stack_copies && self.kind == RingKind::Samples;
            let queue = Arc::new(SpillQueue::new(self.mapping.clone(), has_stack_copies));
            Shared { queue, buffer: Vec::new() }
        });
        Arc::downgrade(&shared.queue)
    }

    /// Makes visible the records that the kernel has completed since the last call.
    pub fn refresh(&mut self) {
        match &mut self.shared {
            None => self.head = self.mapping.head(),
            Some(Shared { queue, buffer }) => {
                *buffer = buffer.split_off(self.tail as usize);
                queue.take_all(buffer);
                self.tail = 0;
                self.head = buffer.len() as u64;
            }
        }
    }

    /// The timestamp of each visible record, in the order of the ring.
    pub fn times(&self) -> impl Iterator<Item = u64> {
        self.records()
            .map_while(|(position, layout)| self.word(position + layout.time_offset as u64))
    }

    /// The number of forks among the visible records, minus the number of exits.
    pub fn thread_count_change(&self) -> isize {
        let headers = self.records().filter_map(|(position, _)| self.word(position));
        headers.map(|header| records::thread_count_change(header.to_ne_bytes())).sum()
    }

    /// The position and the layout of each visible record.
    fn records(&self) -> impl Iterator<Item = (u64, Layout)> {
        let mut next = self.tail;
        std::iter::from_fn(move || {
            let position = next;
            let layout = self.layout_at(position)?;
            next += layout.len as u64;
            Some((position, layout))
        })
    }

    /// Passes the oldest visible record to `read`, then returns its space to the kernel. A record
    /// that wraps around the end of the ring is first assembled in `scratch`.
    pub fn pop<T>(&mut self, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let len = self.layout_at(self.tail)?.len;
        let first = self.contiguous_bytes(self.tail, len)?;
        let result = if first.len() == len {
            read(first)
        } else {
            let rest = self.contiguous_bytes(self.tail + first.len() as u64, len - first.len())?;
            scratch.clear();
            scratch.extend_from_slice(first);
            scratch.extend_from_slice(rest);
            read(scratch)
        };
        self.tail += len as u64;
        if self.shared.is_none() {
            self.mapping.tail().store(self.tail, Ordering::Release);
        }
        Some(result)
    }

    fn layout_at(&self, position: u64) -> Option<Layout> {
        Layout::from_header(self.word(position)?.to_ne_bytes())
    }

    /// The length of a record is a multiple of eight bytes, so a word never wraps around.
    fn word(&self, position: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.contiguous_bytes(position, 8)?.try_into().ok()?))
    }

    /// Borrows `len` visible bytes at `position`, or fewer if the ring wraps around before their
    /// end.
    fn contiguous_bytes(&self, position: u64, len: usize) -> Option<&[u8]> {
        if position < self.tail || position + len as u64 > self.head {
            return None;
        }
        if let Some(shared) = &self.shared {
            return shared.buffer.get(position as usize..)?.get(..len);
        }
        // SAFETY: the range lies between `tail` and `head`. The ring is not shared, so `tail`
        // cannot move while the slice borrows `self`.
        Some(unsafe { self.mapping.contiguous_bytes(position, len) })
    }
}
