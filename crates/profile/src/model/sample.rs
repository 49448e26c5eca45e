//! Samples, and the totals that imported files have in their place.

use syscap_capture::NodeId;
use syscap_format::Nanos;

use super::{Metric, ThreadId};

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Nanos,
    pub thread: ThreadId,
    pub stack: NodeId,
    /// The time that one of the capture's samples stands for, or 0 if that is unknown.
    pub micros: u32,
    /// How many of the capture's samples were aggregated into this one.
    pub count: u32,
    pub kind: SampleKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleKind {
    /// A sample of CPU time, or of another perf event.
    Event,
    /// A sample of wall-clock time.
    Wall,
    /// A sample that a program took of itself while a recorder ran.
    Program,
    /// CPU time that the kernel counted for an exited thread, and that no sample stands for.
    Unsampled,
}

impl Sample {
    /// The time that all the aggregated samples stand for.
    pub fn total_micros(&self) -> u64 {
        u64::from(self.micros) * u64::from(self.count.max(1))
    }

    /// The CPU time that was sampled, in microseconds.
    pub fn cpu_micros(&self) -> u64 {
        if self.kind == SampleKind::Event { self.total_micros() } else { 0 }
    }
}

/// A value that has a stack but no time, as in pprof profiles and folded stacks.
pub struct Total {
    pub thread: ThreadId,
    pub stack: NodeId,
    pub metric: Metric,
    pub value: u64,
}
