//! Decides when and how it is safe to stop a running thread for its stack.
//!
//! The signal of a perf event never arrives inside a system call, but must not be one that the thread blocks.
//! A thread shows another mask while it is in a call such as `epoll_pwait`, so it is first watched running
//! without a wait. Where that signal cannot be used, the thread is interrupted, but only after it has stayed
//! out of the kernel for a while.

use anyhow::Result;
use syscap_base::procfs;
use syscap_capture::Frame;
use syscap_format::{Pid, Tid};
use syscap_symbols::StackWalker;

use crate::context::SourceContext;
use crate::sources::perf::{ProbeState, StackProbe};

/// How long a thread must have run without blocking before its mask is trusted.
const MASK_PROOF_NANOS: i64 = 2_000_000;
const MASK_PROOF_POLLS: u32 = 3;
/// How long a thread must have run in user mode before it may be interrupted.
const USER_MODE_PROOF_NANOS: i64 = 50_000_000;

pub struct RunningThread {
    pid: Pid,
    tid: Tid,
    method: Method,
    probe: Option<StackProbe>,
    streak: Option<Streak>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Signal,
    Interrupt,
    None,
}

/// A time in which the thread has not blocked and, for an interrupt, has not been seen in the kernel.
struct Streak {
    /// The thread's count of waits, and its clock ticks in the kernel if those matter.
    counts: (Option<String>, Option<u64>),
    /// The thread's CPU time at the start.
    start_nanos: i64,
    polls: u32,
}

impl RunningThread {
    pub fn new(pid: Pid, tid: Tid) -> Self {
        Self { pid, tid, method: Method::Signal, probe: None, streak: None }
    }

    pub fn is_traced(&self) -> bool {
        self.probe.is_some()
    }

    pub fn release(&mut self) {
        self.probe = None;
    }

    /// Takes the next step, and returns the stack once it has one.
    pub fn advance(
        &mut self,
        walker: &mut StackWalker,
        context: &mut SourceContext,
    ) -> Result<Option<Vec<Frame>>> {
        match self.probe.as_ref().map(|probe| probe.poll(walker, context)).transpose()? {
            Some(ProbeState::Done(frames)) => return Ok(Some(frames)),
            Some(ProbeState::Pending) => {}
            Some(ProbeState::Failed) => self.fall_back(),
            None if self.method == Method::Signal && StackProbe::needs_interrupt(self.tid) => {
                self.fall_back()
            }
            None if self.is_safe_to_stop() => {
                self.probe = Some(StackProbe::start(
                    self.pid,
                    self.tid,
                    self.method == Method::Interrupt,
                    context,
                ));
            }
            None => {}
        }
        Ok(None)
    }

    fn fall_back(&mut self) {
        let can_interrupt = self.method == Method::Signal && cfg!(target_arch = "x86_64");
        let method = if can_interrupt { Method::Interrupt } else { Method::None };
        *self = Self { method, ..Self::new(self.pid, self.tid) };
    }

    fn is_safe_to_stop(&mut self) -> bool {
        let Self { pid, tid, method, .. } = *self;
        let (proof_nanos, ticks) = match method {
            Method::Signal => (MASK_PROOF_NANOS, None),
            Method::Interrupt => (USER_MODE_PROOF_NANOS, procfs::system_ticks(pid, tid)),
            Method::None => return false,
        };
        let Some(totals) = procfs::schedstat(pid, tid) else { return false };
        let counts = (procfs::status(tid, "voluntary_ctxt_switches"), ticks);
        self.streak.take_if(|streak| streak.counts != counts);
        let streak =
            self.streak.get_or_insert(Streak { counts, start_nanos: totals.running, polls: 0 });
        streak.polls += 1;
        streak.polls >= MASK_PROOF_POLLS && totals.running - streak.start_nanos >= proof_nanos
    }
}
