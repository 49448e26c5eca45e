//! The processes and threads of a profile.

use std::sync::Arc;

use syscap_format::{Nanos, Pid, Tid};

/// An index into the profile's processes. Unlike a pid, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u32);

/// An index into the profile's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// A process from its fork to its exit, through any number of execs.
pub struct Process {
    pub pid: Pid,
    pub parent: Option<ProcessId>,
    /// The name of the program that the process last executed.
    pub name: Arc<str>,
    /// The command line of that program.
    pub command_line: Arc<str>,
    /// The time of the fork, or `None` if that was before the recording.
    pub start: Option<Nanos>,
    /// The time of the exit, or `None` if that was after the recording.
    pub end: Option<Nanos>,
    /// Whether any event besides its fork mentions the process. Sysprof writes forks for threads too,
    /// so a fork alone does not prove that a process existed.
    pub is_confirmed: bool,
}

/// A thread, for as long as its process runs one program.
pub struct Thread {
    pub process: ProcessId,
    pub tid: Tid,
    /// The last name that the thread had.
    pub name: Arc<str>,
    pub program: Arc<str>,
}
