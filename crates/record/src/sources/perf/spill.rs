//! Moves records from a perf ring to the heap, so that several threads can keep the ring from
//! filling.
//!
//! The scheduler may preempt any of these threads for a second at any point, so no thread holds a
//! lock while it copies. A thread copies first, and keeps its copy only if the ring's tail has not
//! moved in the meantime.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::records;
use super::ring_mapping::RingMapping;

/// The limit on spilled records, as a multiple of the ring's size.
const MAX_SPILLED_RINGS: usize = 16;

/// A ring, and the records that were moved out of it and are not read yet.
pub struct SpillQueue {
    ring: Arc<RingMapping>,
    has_stack_copies: bool,
    /// The ring's tail moves only while this lock is held.
    spilled: Mutex<Spilled>,
}

#[derive(Default)]
struct Spilled {
    /// Runs of whole records, oldest first.
    batches: Vec<Vec<u8>>,
    total_bytes: usize,
}

impl SpillQueue {
    pub fn new(ring: Arc<RingMapping>, has_stack_copies: bool) -> Self {
        Self { ring, has_stack_copies, spilled: Mutex::default() }
    }

    /// Moves all the records that the kernel has completed to the end of `records`.
    pub fn take_all(&self, records: &mut Vec<u8>) {
        let head = self.ring.head();
        while self.ring.tail().load(Ordering::Acquire) < head {
            self.try_spill_up_to(head);
        }
        let spilled = std::mem::take(&mut *self.lock());
        for batch in spilled.batches {
            records.extend_from_slice(&batch);
        }
    }

    /// Empties the ring, unless the queue has reached its limit.
    pub fn spill(&self) {
        if self.lock().total_bytes < MAX_SPILLED_RINGS * self.ring.size() {
            self.try_spill_up_to(self.ring.head());
        }
    }

    /// Does nothing if another thread moves the tail first, because the kernel may then have
    /// overwritten the records while they were being copied.
    fn try_spill_up_to(&self, head: u64) {
        let tail = self.ring.tail().load(Ordering::Acquire);
        let mut batch = Vec::new();
        let mut position = tail;
        while position < head {
            let word = |index| self.ring.word(position + 8 * index as u64);
            let Some(len) = records::compact(word, self.has_stack_copies, &mut batch) else {
                break;
            };
            position += len as u64;
        }
        let mut spilled = self.lock();
        if tail < head && self.ring.tail().load(Ordering::Relaxed) == tail {
            spilled.total_bytes += batch.len();
            spilled.batches.push(batch);
            self.ring.tail().store(head, Ordering::Release);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Spilled> {
        self.spilled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
