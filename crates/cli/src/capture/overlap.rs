//! Notices captures that hold the same samples, as those of a flight recorder may.

use std::collections::{BTreeMap, BTreeSet};

use syscap_format::{Nanos, Pid};

/// Pieces of a series may overlap by so much, with different samples.
const SEAM: i64 = 100_000_000;

/// A boot and a PID namespace, within which an id means one process at a time.
pub type System = (String, u64);

/// Whose samples a capture has, and from when to when.
#[derive(Default)]
pub struct Extent {
    pids: BTreeSet<Pid>,
    times: Option<(Nanos, Nanos)>,
}

impl Extent {
    pub fn add(&mut self, pid: Pid, time: Nanos) {
        self.pids.insert(pid);
        let (first, last) = self.times.unwrap_or((time, time));
        self.times = Some((first.min(time), last.max(time)));
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.times.zip(other.times).is_some_and(|(ours, theirs)| {
            let shared = ours.1.min(theirs.1).0.saturating_sub(ours.0.max(theirs.0).0);
            (shared > SEAM || ours == theirs) && !self.pids.is_disjoint(&other.pids)
        })
    }
}

#[derive(Default)]
pub struct Overlaps(BTreeMap<System, Vec<Extent>>);

impl Overlaps {
    /// Returns a warning if an earlier one has some of its samples.
    pub fn add(&mut self, name: &str, system: System, extent: Extent) -> Option<String> {
        let earlier = self.0.entry(system).or_default();
        let overlaps = earlier.iter().any(|it| it.overlaps(&extent));
        earlier.push(extent);
        overlaps.then(|| format!("{name} overlaps an earlier capture, so that time counts twice"))
    }
}
