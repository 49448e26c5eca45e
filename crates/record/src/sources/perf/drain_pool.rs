//! Keeps the rings from filling while the target has far more threads than there are CPUs.
//!
//! The scheduler gives each busy thread the same share of time, so among a thousand busy threads
//! the recorder runs too seldom. A pool of workers therefore takes turns to move records from the
//! rings to their [`SpillQueue`]s.
//!
//! A thread that wakes must also queue behind all the threads that the scheduler owes time. If
//! nothing interrupts them, busy threads run for a whole tick, and the others are soon owed that
//! much. Each wakeup cuts such a run short. So while the CPUs are oversubscribed, the workers wake
//! far more often than they copy.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use syscap_base::clock::now;
use syscap_base::procfs;

use super::config::PerfConfig;
use super::ring::Ring;
use super::spill::SpillQueue;
use super::sys;

/// The pool starts once the target has this many threads for each CPU. The CPUs count as
/// oversubscribed while each has this many runnable threads.
const OVERSUBSCRIBED_THREADS_PER_CPU: usize = 32;
const MIN_WORKERS: usize = 8;
const MAX_WORKERS: usize = 128;
/// The time between wakeups while the CPUs are oversubscribed.
const FAST_WAKEUP_INTERVAL_NS: i64 = 500_000;
/// How long the fast wakeups continue after the CPUs were last oversubscribed.
const COOLDOWN_NS: i64 = 500_000_000;

pub struct DrainPool {
    cpus: usize,
    is_running: bool,
}

impl DrainPool {
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cpus, is_running: false }
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Starts the workers if a target with this many `threads` could oversubscribe the CPUs. The
    /// workers exit when the rings are dropped.
    pub fn start_if_needed(&mut self, threads: usize, rings: &mut [Ring], config: &PerfConfig) {
        let Some(poll_timeout) = config.poll_timeout() else { return };
        if threads / self.cpus < OVERSUBSCRIBED_THREADS_PER_CPU {
            return;
        }
        self.is_running = true;
        let workers = Arc::new(Workers {
            queues: rings.iter_mut().map(|ring| ring.share(config.stack_copy_size > 0)).collect(),
            cpus: self.cpus,
            other_cpus: sys::online_cpus().len().saturating_sub(self.cpus),
            spill_interval_ns: (poll_timeout / 2).as_nanos() as i64,
            target_count: MIN_WORKERS.into(),
            ..Workers::default()
        });
        sys::with_short_time_slice(|| workers.grow());
    }
}

/// The state that the workers share. Workers start one another, because the recorder may get no CPU
/// time to do so.
#[derive(Default)]
struct Workers {
    queues: Vec<Weak<SpillQueue>>,
    cpus: usize,
    /// The number of CPUs that the recorder may not use. The kernel's count of runnable threads
    /// includes the threads that run on them.
    other_cpus: usize,
    spill_interval_ns: i64,
    count: AtomicUsize,
    target_count: AtomicUsize,
    /// The latest wakeup time that a worker has claimed.
    last_claimed_wakeup: AtomicI64,
    last_spill: AtomicI64,
    last_oversubscribed: AtomicI64,
}

impl Workers {
    /// Starts up to two more workers, if the pool is below its target.
    fn grow(self: &Arc<Self>) {
        for _ in 0..2 {
            if self.try_update_count(|count, target| (count < target).then_some(count + 1)) {
                let workers = self.clone();
                let thread = std::thread::Builder::new().name("syscap-rings".into());
                // If the thread cannot start, more samples are lost, and that loss is counted.
                let _ = thread.spawn(move || workers.run());
            }
        }
    }

    /// Calls `update` with the count and the target count. Returns whether it gave a new count.
    fn try_update_count(&self, update: impl Fn(usize, usize) -> Option<usize>) -> bool {
        let update = |count| update(count, self.target_count.load(Ordering::Relaxed));
        self.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update).is_ok()
    }

    /// Runs one worker, until the pool is above its target or the rings are dropped.
    fn run(self: Arc<Self>) {
        while !self.try_update_count(|count, target| (count > target).then(|| count - 1)) {
            self.grow();
            self.sleep_until_next_wakeup();

            let time = now().0;
            let is_due = |last| (time - last >= self.spill_interval_ns * 3 / 4).then_some(time);
            if self.last_spill.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
                self.update_target_count(time);
                for queue in &self.queues {
                    let Some(queue) = queue.upgrade() else { return };
                    queue.spill();
                }
            }
        }
    }

    /// Claims the first wakeup time that no other worker has, and sleeps until then.
    fn sleep_until_next_wakeup(&self) {
        let is_oversubscribed = self.target_count.load(Ordering::Relaxed) > MIN_WORKERS;
        let interval = if is_oversubscribed {
            FAST_WAKEUP_INTERVAL_NS.min(self.spill_interval_ns)
        } else {
            self.spill_interval_ns
        };
        self.last_claimed_wakeup.fetch_max(now().0, Ordering::Relaxed);
        let wakeup = self.last_claimed_wakeup.fetch_add(interval, Ordering::Relaxed) + interval;
        std::thread::sleep(Duration::from_nanos((wakeup - now().0).max(0) as u64));
    }

    fn update_target_count(&self, time: i64) {
        let runnable_per_cpu =
            procfs::runnable_threads().unwrap_or(0).saturating_sub(self.other_cpus) / self.cpus;
        if runnable_per_cpu >= OVERSUBSCRIBED_THREADS_PER_CPU {
            self.last_oversubscribed.store(time, Ordering::Relaxed);
            self.target_count.fetch_max((runnable_per_cpu / 2).min(MAX_WORKERS), Ordering::Relaxed);
        } else if time - self.last_oversubscribed.load(Ordering::Relaxed) > COOLDOWN_NS {
            self.target_count.store(MIN_WORKERS, Ordering::Relaxed);
        }
    }
}
