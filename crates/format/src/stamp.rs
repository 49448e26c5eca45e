//! The time, process and CPU that every frame carries.

use std::fmt;

/// Nanoseconds: a length of time, or a point on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub i64);

/// A process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub i32);

impl Pid {
    /// The process id of frames that belong to no process.
    pub const NONE: Self = Self(-1);
}

/// A thread id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub i32);

impl From<Pid> for Tid {
    /// The process's main thread.
    fn from(pid: Pid) -> Self {
        Self(pid.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The time, process and CPU of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stamp {
    /// The time of the event. Frames are not in time order.
    pub time: Nanos,
    /// The process, or [`Pid::NONE`].
    pub pid: Pid,
    /// The CPU, or -1 if it is unknown.
    pub cpu: i16,
}

impl Stamp {
    /// Creates a stamp whose CPU is unknown.
    pub const fn new(time: Nanos, pid: Pid) -> Self {
        Self { time, pid, cpu: -1 }
    }

    /// The same stamp on `cpu`.
    #[must_use]
    pub const fn on_cpu(self, cpu: i16) -> Self {
        Self { cpu, ..self }
    }
}
