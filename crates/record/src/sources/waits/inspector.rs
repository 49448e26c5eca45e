//! Takes a snapshot of a blocked thread through `/proc`, without stopping it.
//!
//! A snapshot is valid only if the thread did not run while it was taken. The caller must check that.

use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::StackBuf;
use syscap_capture::waits::{Cause, WaitStack};
use syscap_format::{Pid, Stamp, Tid};

use super::cause;
use super::stack::BlockedStackWalker;
use crate::context::SourceContext;

pub enum Inspection {
    Exited,
    /// The thread is on a CPU, or is waiting for one.
    Runnable,
    Blocked(ThreadSnapshot),
}

#[derive(Clone)]
pub struct ThreadSnapshot {
    pub cause: Cause,
    pub stack: Option<Arc<WaitStack>>,
}

pub struct ThreadInspector {
    walker: BlockedStackWalker,
    is_kernel_stack_denied: bool,
}

impl ThreadInspector {
    pub fn new(walker: BlockedStackWalker) -> Self {
        Self { walker, is_kernel_stack_denied: false }
    }

    pub fn inspect(
        &mut self,
        pid: Pid,
        tid: Tid,
        context: &mut SourceContext,
    ) -> Result<Inspection> {
        let syscall = match procfs::blocked_syscall(pid, tid) {
            Ok(Some(syscall)) => syscall,
            Ok(None) => return Ok(Inspection::Runnable),
            Err(error) => return inspect_state_only(pid, tid, error.kind(), context),
        };
        let has_user_stack = syscall.pc != 0;
        if !has_user_stack && has_exited(procfs::thread_state(pid, tid)) {
            return Ok(Inspection::Exited);
        }
        let stamp = Stamp::new(now(), pid);
        let mut frames = Vec::new();
        if has_user_stack {
            frames = self.walker.walk(stamp, tid, &syscall, context)?;
        }
        context.resolve_stack(stamp, tid, &mut frames)?;
        let cause = cause::classify(pid, tid, &syscall);
        let stack =
            WaitStack { user: StackBuf::Frames(frames), kernel: self.kernel_stack(pid, tid) };
        Ok(Inspection::Blocked(ThreadSnapshot { cause, stack: Some(Arc::new(stack)) }))
    }

    fn kernel_stack(&mut self, pid: Pid, tid: Tid) -> Vec<Arc<str>> {
        if self.is_kernel_stack_denied {
            return Vec::new();
        }
        procfs::kernel_stack(pid, tid).unwrap_or_else(|error| {
            self.is_kernel_stack_denied = error.kind() == ErrorKind::PermissionDenied;
            Vec::new()
        })
    }
}

/// Inspects a thread whose system call could not be read because of `error`.
fn inspect_state_only(
    pid: Pid,
    tid: Tid,
    error: ErrorKind,
    context: &mut SourceContext,
) -> Result<Inspection> {
    let state = procfs::thread_state(pid, tid);
    if has_exited(state) {
        return Ok(Inspection::Exited);
    }
    if state == Some(b'R') {
        return Ok(Inspection::Runnable);
    }
    if error == ErrorKind::PermissionDenied {
        context.warn(
            "some waits have no stack and no cause: reading them needs permission to trace the \
             process; launch it with syscap, or record as root",
        )?;
    }
    let cause = if state == Some(b'D') { Cause::Disk } else { Cause::Unknown };
    Ok(Inspection::Blocked(ThreadSnapshot { cause, stack: None }))
}

fn has_exited(state: Option<u8>) -> bool {
    matches!(state, None | Some(b'Z' | b'X'))
}
