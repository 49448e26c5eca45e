//! Finds threads that wait for each other in a cycle.

use std::collections::BTreeMap;
use std::ops::Range;

use syscap_format::{Nanos, Tid};

use crate::model::{Hold, ProcessId, Profile, Wait, length, overlap};

const MAX_CYCLE_LEN: usize = 1024;

pub struct Deadlock<'a> {
    /// The wait of each thread. Each is held up by the thread of the next, and the last by that of the first.
    pub waits: Vec<&'a Wait>,
}

impl Profile {
    /// Holders are polled, so a recording shows a deadlock only once a cycle has lasted this long.
    pub const MIN_DEADLOCK_NANOS: u64 = 100_000_000;

    /// The cycles that lasted for at least `min_nanos`. A wait with a timeout is part of none.
    pub fn deadlocks(&self, min_nanos: u64) -> Vec<Deadlock<'_>> {
        // A deadlocked thread never runs again, so only each thread's last hold matters.
        let mut last_holds = BTreeMap::<(ProcessId, Tid), Hold>::new();
        for hold in &self.scheduling.holds {
            let waiter = self.thread(hold.waiter);
            let last = last_holds.entry((waiter.process, waiter.tid)).or_insert(hold.clone());
            let start = if (last.holder, last.span.end) == (hold.holder, hold.span.start) {
                last.span.start
            } else {
                hold.span.start
            };
            *last = Hold { span: start..hold.span.end, ..hold.clone() };
        }
        last_holds.retain(|_, hold| length(&hold.span) >= min_nanos);

        let mut cycles = Vec::new();
        for (&(process, first), hold) in &last_holds {
            let mut cycle = vec![hold];
            let mut span = hold.span.clone();
            let mut holder = hold.holder;
            // Each cycle is found from its lowest thread id.
            while let Some(next) = last_holds
                .get(&(process, holder))
                .filter(|_| holder > first && cycle.len() < MAX_CYCLE_LEN)
            {
                cycle.push(next);
                span = overlap(&span, &next.span);
                holder = next.holder;
            }
            if holder == first && length(&span) >= min_nanos {
                cycles.extend(
                    cycle
                        .into_iter()
                        .map(|hold| self.endless_wait(hold, &span))
                        .collect::<Option<Vec<_>>>(),
                );
            }
        }
        cycles.into_iter().map(|waits| Deadlock { waits }).collect()
    }

    fn endless_wait(&self, hold: &Hold, span: &Range<Nanos>) -> Option<&Wait> {
        let waits = self.waits.iter().filter(|wait| wait.thread == hold.waiter);
        let wait = waits.max_by_key(|wait| length(&overlap(&wait.span, span)))?;
        (!self.scheduling.call_of(wait)?.futex?.has_timeout).then_some(wait)
    }
}
