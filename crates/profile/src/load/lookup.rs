//! A reference to a thread and a stack, which the replay resolves when it reaches the right time.

use syscap_capture::NodeId;
use syscap_format::{Nanos, Pid, Tid};

use super::raw_stacks::RawStackId;
use crate::model::ThreadId;

/// Pids, tids and addresses are reused, so their meaning depends on the time. Each wait, allocation
/// site and total therefore holds a lookup, in which the replay stores the answer.
pub struct Lookup {
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    pub raw_stack: Option<RawStackId>,
    /// The answer, which is meaningless before the replay.
    pub resolved: Resolved,
}

#[derive(Clone, Copy)]
pub struct Resolved {
    pub thread: ThreadId,
    /// The resolved stack, or the root if the lookup has no raw stack.
    pub stack: NodeId,
}

impl Lookup {
    pub fn new(time: Nanos, pid: Pid, tid: Tid, raw_stack: Option<RawStackId>) -> Self {
        let resolved = Resolved { thread: ThreadId(0), stack: NodeId::ROOT };
        Self { time, pid, tid, raw_stack, resolved }
    }
}
