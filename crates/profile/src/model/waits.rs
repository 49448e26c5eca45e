//! Waits, which are the time that threads spent off the CPU.

use std::ops::Range;

use syscap_capture::NodeId;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;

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
    /// Whether the recorder got the thread's stack before the wait ended.
    pub has_stack: bool,
    /// An index into the profile's wakers.
    pub waker: Option<u32>,
}

impl Wait {
    pub fn nanos(&self) -> u64 {
        self.span.end.0.abs_diff(self.span.start.0)
    }
}
