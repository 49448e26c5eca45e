//! Waits, which are the time that threads spent off the CPU.

use std::ops::Range;

use syscap_capture::NodeId;
use syscap_capture::waits::{BlockedCall, Cause, Waker};
use syscap_format::{Nanos, Tid};

use super::ThreadId;

/// The marker in place of the stack of a wait that ended before the recorder inspected the thread.
pub const NO_WAIT_STACK: &str = "[stack not caught]";
/// The marker in place of the stack for CPU time that no sample stands for.
pub const NOT_SAMPLED: &str = "[not sampled]";

/// One wait, part of a long one, or the sum of many short ones.
#[derive(Clone)]
pub struct Wait {
    pub span: Range<Nanos>,
    pub thread: ThreadId,
    /// The stack, whose leaf is a marker for the cause.
    pub stack: NodeId,
    pub cause: Cause,
    /// How many waits start in `span`.
    pub count: u32,
    pub has_stack: bool,
    /// Whether the stack, the cause and the call are those of a similar wait, since this one was not inspected.
    pub is_estimated: bool,
    /// An index into [`Scheduling::calls`].
    pub call: Option<u32>,
    /// An index into [`Scheduling::wakers`].
    pub waker: Option<u32>,
}

/// What waits refer to, and how threads depend on each other.
#[derive(Default)]
pub struct Scheduling {
    pub calls: Vec<BlockedCall>,
    pub wakers: Vec<Waker>,
    /// The holds, in the order of their starts.
    pub holds: Vec<Hold>,
    pub thread_changes: Vec<ThreadChange>,
}

impl Scheduling {
    pub fn call_of(&self, wait: &Wait) -> Option<&BlockedCall> {
        wait.call.map(|index| &self.calls[index as usize])
    }
}

/// A time in which `holder` was seen to keep `waiter` waiting, by a mutex or by not exiting.
#[derive(Clone)]
pub struct Hold {
    pub span: Range<Nanos>,
    pub waiter: ThreadId,
    /// A thread of the waiter's process.
    pub holder: Tid,
}

/// The start of a thread by `creator`, or else its exit.
pub struct ThreadChange {
    pub time: Nanos,
    pub thread: ThreadId,
    pub creator: Option<Tid>,
}

impl Wait {
    pub fn nanos(&self) -> u64 {
        self.span.end.0.abs_diff(self.span.start.0)
    }
}
