//! Keeps the rings from filling while the target has far more threads than there are CPUs.
//!
//! The scheduler gives each busy thread the same share, and among a thousand the recorder's comes
//! too seldom. So a few more threads take turns to move records from the rings to memory. Any of them
//! may be put aside for a second at any point, so none holds a lock while it copies.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::ring::{Mapping, Ring};
use super::{Plan, records, sys};
use crate::record::now;

/// One helper is started for so many of the target's threads on each CPU.
const THREADS_PER_HELPER: usize = 16;
const HELPERS: std::ops::RangeInclusive<usize> = 2..=64;
/// What waits in memory may be so many times a ring's size.
const MOST_RINGFULS: usize = 16;

/// A ring, and the records that have been moved out of it.
pub struct Overflow {
    ring: Arc<Mapping>,
    has_copies: bool,
    /// In order, with the sum of their lengths. The ring's tail moves only under this lock.
    batches: Mutex<(Vec<Vec<u8>>, usize)>,
}

impl Overflow {
    pub fn new(ring: Arc<Mapping>, has_copies: bool) -> Self {
        Self { ring, has_copies, batches: Mutex::default() }
    }

    /// Appends all the records that the kernel has finished.
    pub fn take_all(&self, records: &mut Vec<u8>) {
        let head = self.ring.head();
        while self.ring.tail().load(Ordering::Acquire) < head {
            self.move_out(head);
        }
        let (batches, _) = std::mem::take(&mut *self.batches());
        batches.into_iter().for_each(|batch| records.extend_from_slice(&batch));
    }

    fn relieve(&self) {
        if self.batches().1 < MOST_RINGFULS * self.ring.size {
            self.move_out(self.ring.head());
        }
    }

    /// Does nothing if another thread was quicker, since the kernel may then have spoilt the copy.
    fn move_out(&self, head: u64) {
        let tail = self.ring.tail().load(Ordering::Acquire);
        let (mut batch, mut position) = (Vec::new(), tail);
        while position < head {
            let word = |index| self.ring.word(position + 8 * index as u64);
            let Some(len) = records::compact(word, self.has_copies, &mut batch) else { break };
            position += len as u64;
        }
        let mut batches = self.batches();
        if tail < head && self.ring.tail().load(Ordering::Relaxed) == tail {
            batches.1 += batch.len();
            batches.0.push(batch);
            self.ring.tail().store(head, Ordering::Release);
        }
    }

    fn batches(&self) -> MutexGuard<'_, (Vec<Vec<u8>>, usize)> {
        self.batches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Helpers {
    cpus: usize,
    started: usize,
    /// The time of the latest turn that one has taken on.
    last_turn: Arc<AtomicI64>,
}

impl Helpers {
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cpus, started: 0, last_turn: Arc::default() }
    }

    /// Starts as many as so many `threads` need. They end when the rings are gone.
    pub fn keep_up_with(&mut self, threads: usize, rings: &mut [Ring], plan: &Plan) {
        let wanted = (threads / self.cpus / THREADS_PER_HELPER).min(*HELPERS.end());
        let Some(patience) = plan.patience().filter(|_| HELPERS.contains(&wanted)) else { return };
        if wanted <= self.started {
            return;
        }
        // The rest of a crowd comes faster than a recorder that is already short of time can follow.
        let more = (4 * wanted).min(*HELPERS.end()) - self.started;
        self.started += more;
        let rings: Vec<_> = rings.iter_mut().map(|ring| ring.share(plan.stack_copy > 0)).collect();
        sys::with_short_slices(|| {
            for _ in 0..more {
                let (rings, last_turn) = (rings.clone(), self.last_turn.clone());
                let thread = std::thread::Builder::new().name("syscap-rings".into());
                // Without it more samples are lost, and counted.
                let _ = thread.spawn(move || help(rings, &last_turn, patience / 2));
            }
        });
    }
}

fn help(rings: Vec<Weak<Overflow>>, last_turn: &AtomicI64, every: Duration) -> Option<()> {
    let every = every.as_nanos() as i64;
    loop {
        last_turn.fetch_max(now().0, Ordering::Relaxed);
        let turn = last_turn.fetch_add(every, Ordering::Relaxed) + every;
        std::thread::sleep(Duration::from_nanos((turn - now().0).max(0) as u64));
        for ring in &rings {
            ring.upgrade()?.relieve();
        }
    }
}
