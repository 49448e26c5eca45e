//! Collects the CPU time of exited threads that no sample stands for, and turns it into samples.

use syscap_capture::NodeId;
use syscap_capture::metadata::Unsampled;
use syscap_format::{Stamp, Tid};

use super::lookup::Lookup;
use crate::model::{CodeTable, NOT_SAMPLED, Sample, SampleKind, Stacks};

#[derive(Default)]
pub struct UnsampledCollector {
    entries: Vec<UnsampledTime>,
}

struct UnsampledTime {
    lookup: Lookup,
    micros: u32,
    is_exit: bool,
}

impl UnsampledCollector {
    pub fn add(&mut self, stamp: Stamp, unsampled: &Unsampled) {
        self.entries.push(UnsampledTime {
            lookup: Lookup::new(stamp.time, stamp.pid, Tid(unsampled.tid), None),
            micros: unsampled.micros,
            is_exit: unsampled.is_exit,
        });
    }

    pub fn lookups(&mut self) -> impl Iterator<Item = &mut Lookup> {
        self.entries.iter_mut().map(|entry| &mut entry.lookup)
    }

    /// Adds to `samples`, and keeps them in time order. The lookups must have been answered.
    pub fn finish(self, samples: &mut Vec<Sample>, stacks: &mut Stacks, code: &mut CodeTable) {
        if self.entries.is_empty() {
            return;
        }
        for UnsampledTime { lookup, micros, is_exit } in self.entries {
            let mut stack = stacks.child(NodeId::ROOT, code.add_marker(NOT_SAMPLED));
            if is_exit {
                stack = stacks.child(stack, code.add_marker("[exit]"));
            }
            samples.push(Sample {
                time: lookup.time,
                thread: lookup.resolved.thread,
                stack,
                micros,
                count: 0,
                kind: SampleKind::Unsampled,
            });
        }
        samples.sort_by_key(|sample| sample.time);
    }
}
