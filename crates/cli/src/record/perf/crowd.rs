//! Keeps the rings from filling while the target has far more threads than there are CPUs.
//!
//! The scheduler gives each busy thread the same share, and among a thousand the recorder's comes
//! too seldom. So a few more threads take turns to move records from the rings to memory. Any of them
//! may be put aside for a second at any point, so none holds a lock while it copies.
//!
//! A thread that wakes must also queue behind all those that are owed time. Left alone, busy threads
//! run for a whole tick, and the rest are soon owed that much. Each wakeup ends such a run, so in a
//! crowd the helpers wake far more often than they copy.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::ring::{Mapping, Ring};
use super::{Plan, records, sys};
use crate::record::{now, procfs};

/// Helpers start once the target has so many threads for each CPU, and hurry while so many are ready to run.
const CROWD: usize = 32;
const FEWEST_HELPERS: usize = 8;
const MOST_HELPERS: usize = 128;
/// The nanoseconds between wakeups in a crowd, and for how long they go on after it.
const HURRIED: i64 = 500_000;
const STAYS_HURRIED: i64 = 500_000_000;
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
    have_started: bool,
}

impl Helpers {
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cpus, have_started: false }
    }

    pub fn have_started(&self) -> bool {
        self.have_started
    }

    /// Starts them if so many `threads` may need them. They end when the rings are gone.
    pub fn start_for(&mut self, threads: usize, rings: &mut [Ring], plan: &Plan) {
        let Some(patience) = plan.patience().filter(|_| threads / self.cpus >= CROWD) else {
            return;
        };
        self.have_started = true;
        let crew = Arc::new(Crew {
            rings: rings.iter_mut().map(|ring| ring.share(plan.stack_copy > 0)).collect(),
            cpus: self.cpus,
            other_cpus: sys::online_cpus().len().saturating_sub(self.cpus),
            every: (patience / 2).as_nanos() as i64,
            wanted: FEWEST_HELPERS.into(),
            ..Crew::default()
        });
        sys::with_short_slices(|| crew.grow());
    }
}

/// What the helpers share. They start one another, since the recorder may have no time left for that.
#[derive(Default)]
struct Crew {
    rings: Vec<Weak<Overflow>>,
    cpus: usize,
    /// Those that the recorder may not use. The kernel counts their running threads too.
    other_cpus: usize,
    /// The nanoseconds between copies.
    every: i64,
    size: AtomicUsize,
    wanted: AtomicUsize,
    /// The time of the latest turn that one has taken on.
    last_turn: AtomicI64,
    last_copy: AtomicI64,
    last_crowd: AtomicI64,
}

impl Crew {
    /// Starts up to two more, if they are wanted.
    fn grow(self: &Arc<Self>) {
        for _ in 0..2 {
            if self.resize(|size, wanted| (size < wanted).then_some(size + 1)) {
                let (crew, thread) = (self.clone(), std::thread::Builder::new());
                // Without it more samples are lost, and counted.
                let _ = thread.name("syscap-rings".into()).spawn(move || crew.help());
            }
        }
    }

    /// Returns whether `change` gave a new size.
    fn resize(&self, change: impl Fn(usize, usize) -> Option<usize>) -> bool {
        let change = |size| change(size, self.wanted.load(Ordering::Relaxed));
        self.size.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change).is_ok()
    }

    fn help(self: Arc<Self>) -> Option<()> {
        while !self.resize(|size, wanted| (size > wanted).then(|| size - 1)) {
            self.grow();
            let is_crowded = self.wanted.load(Ordering::Relaxed) > FEWEST_HELPERS;
            let step = if is_crowded { HURRIED.min(self.every) } else { self.every };
            self.last_turn.fetch_max(now().0, Ordering::Relaxed);
            let turn = self.last_turn.fetch_add(step, Ordering::Relaxed) + step;
            std::thread::sleep(Duration::from_nanos((turn - now().0).max(0) as u64));

            let time = now().0;
            let is_due = |last| (time - last >= self.every * 3 / 4).then_some(time);
            if self.last_copy.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
                self.measure_crowd(time);
                for ring in &self.rings {
                    ring.upgrade()?.relieve();
                }
            }
        }
        None
    }

    fn measure_crowd(&self, time: i64) {
        let ready =
            procfs::ready_threads().unwrap_or(0).saturating_sub(self.other_cpus) / self.cpus;
        if ready >= CROWD {
            self.last_crowd.store(time, Ordering::Relaxed);
            self.wanted.fetch_max((ready / 2).min(MOST_HELPERS), Ordering::Relaxed);
        } else if time - self.last_crowd.load(Ordering::Relaxed) > STAYS_HURRIED {
            self.wanted.store(FEWEST_HELPERS, Ordering::Relaxed);
        }
    }
}
