//! Detects captures that hold the same samples, as saves of a flight recorder can.

use std::collections::{BTreeMap, BTreeSet};

use syscap_format::{Nanos, Pid};

/// Consecutive segments of a recording can overlap by this many nanoseconds without sharing samples.
const MAX_SEGMENT_OVERLAP: i64 = 100_000_000;

/// A boot id and a PID namespace. Within these, a process id means one process at a time.
pub type SystemId = (String, u64);

/// The processes and the time range that a capture's samples cover.
#[derive(Default)]
pub struct SampleExtent {
    pids: BTreeSet<Pid>,
    times: Option<(Nanos, Nanos)>,
}

impl SampleExtent {
    pub fn add(&mut self, pid: Pid, time: Nanos) {
        self.pids.insert(pid);
        let (first, last) = self.times.unwrap_or((time, time));
        self.times = Some((first.min(time), last.max(time)));
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.times.zip(other.times).is_some_and(|(ours, theirs)| {
            let shared = ours.1.min(theirs.1).0.saturating_sub(ours.0.max(theirs.0).0);
            (shared > MAX_SEGMENT_OVERLAP || ours == theirs) && !self.pids.is_disjoint(&other.pids)
        })
    }
}

#[derive(Default)]
pub struct Overlaps(BTreeMap<SystemId, Vec<SampleExtent>>);

impl Overlaps {
    /// Adds a capture. Returns a warning if an earlier capture has some of the same samples.
    pub fn add(&mut self, name: &str, system: SystemId, extent: SampleExtent) -> Option<String> {
        let earlier = self.0.entry(system).or_default();
        let overlaps = earlier.iter().any(|it| it.overlaps(&extent));
        earlier.push(extent);
        overlaps.then(|| format!("{name} overlaps an earlier capture, so that time counts twice"))
    }
}
