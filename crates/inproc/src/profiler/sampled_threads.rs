//! Keeps a timer on each thread that is to be sampled.

use std::collections::{BTreeMap, BTreeSet};

use syscap_rt::agent::OWN_SIGNAL;

use super::signals::SAMPLING_SIGNAL_MASK;
use super::{background, tasks};
use crate::sampler::{SamplerConfig, ThreadSlot};

const MAX_THREADS: usize = 1 << 16;
/// The most threads that one check names for blocking the signal. A pool may have many such threads.
const MAX_BLOCKING_THREADS_NAMED: usize = 3;

pub struct SampledThreads {
    config: SamplerConfig,
    /// Whether every thread is sampled, and not only those that are added.
    samples_all: bool,
    /// The slot of each known thread by its id, or `None` for a thread that is not sampled.
    slots: BTreeMap<i32, Option<&'static ThreadSlot>>,
    /// The warnings to write to the capture.
    pub warnings: BTreeSet<String>,
}

impl SampledThreads {
    pub fn new(config: SamplerConfig, samples_all: bool) -> Self {
        Self { config, samples_all, slots: BTreeMap::new(), warnings: BTreeSet::new() }
    }

    /// Starts to sample a thread, unless it is already sampled.
    pub fn add(&mut self, tid: i32) {
        if self.slots.get(&tid).is_some_and(Option::is_some) {
            return;
        }
        let slot = self.start_timer(tid);
        if slot.is_none() && tasks::is_alive(tid) {
            self.warnings.insert(
                "a thread is not sampled: its timer could not be created; check `ulimit -i`".into(),
            );
        }
        self.slots.insert(tid, slot);
    }

    fn start_timer(&self, tid: i32) -> Option<&'static ThreadSlot> {
        let slot = ThreadSlot::acquire(self.config, MAX_THREADS)?;
        // SAFETY: the slot has just been taken.
        if unsafe { slot.start(tid, OWN_SIGNAL, || true) } {
            return Some(slot);
        }
        slot.release();
        None
    }

    /// Adds the threads that are new, and releases the slots of threads that have exited.
    pub fn rescan(&mut self) {
        let mut listed = BTreeSet::new();
        if self.samples_all {
            match tasks::list() {
                Ok(tids) => listed = tids,
                Err(error) => {
                    self.warnings.insert(format!(
                        "threads may be missing: cannot list /proc/self/task: {error}"
                    ));
                }
            }
        }
        self.slots.retain(|tid, slot| {
            // The list may miss a thread while other threads exit.
            let is_alive = listed.contains(tid) || tasks::is_alive(*tid);
            if !is_alive && let Some(slot) = slot {
                slot.release();
            }
            is_alive
        });
        for tid in listed {
            if self.slots.contains_key(&tid) {
                continue;
            }
            if background::is_thread(tid) {
                self.slots.insert(tid, None);
            } else {
                self.add(tid);
            }
        }
    }

    /// Warns about threads on which the sampling signal is both pending and blocked.
    pub fn warn_of_blocked_signal(&mut self) {
        let has_signal = |tid, field| {
            tasks::status_field(tid, field)
                .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
                .is_some_and(|mask| mask & SAMPLING_SIGNAL_MASK != 0)
        };
        let is_blocking = |tid| has_signal(tid, "SigPnd") && has_signal(tid, "SigBlk");
        let blocking = self.slots.iter().filter(|&(&tid, slot)| {
            // The handler blocks the signal too, and may start or return between two checks.
            let is_outside_handler = || slot.is_some_and(|slot| !slot.is_in_use());
            is_blocking(tid) && is_outside_handler() && is_blocking(tid) && is_outside_handler()
        });
        let names = blocking.filter_map(|(&tid, _)| tasks::status_field(tid, "Name"));
        for name in names.take(MAX_BLOCKING_THREADS_NAMED) {
            self.warnings.insert(format!(
                "the thread {name} is not sampled: it blocks signal {OWN_SIGNAL}; call \
                 add_this_thread on that thread to unblock it"
            ));
        }
    }

    /// Stops every timer, and releases every slot.
    pub fn stop_all(&mut self) {
        let slots: Vec<_> = std::mem::take(&mut self.slots).into_values().flatten().collect();
        for slot in &slots {
            slot.stop_timer();
        }
        for slot in slots {
            slot.release();
        }
    }
}
