//! The kinds of perf ring. Each CPU has at most one ring of each kind.

/// The kind of records that a ring holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RingKind {
    Samples,
    /// Forks, execs, mappings and exits.
    Processes,
    /// Context switches and thread wakeups.
    Switches,
    /// The time that a thread has spent on the ring's CPU, reported when the thread exits.
    ThreadTimes,
}
