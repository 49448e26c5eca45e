//! Takes a snapshot of a blocked thread through `/proc`, without stopping it.
//!
//! A snapshot is valid only if the thread did not run while it was read. The caller must check that. The
//! reads come first and take a few microseconds, so that short waits can be caught too.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use syscap_base::clock::now;
use syscap_base::procfs::{self, BlockedSyscall, SyscallFile};
use syscap_capture::StackBuf;
use syscap_capture::waits::{BlockedCall, Cause, Futex, WaitStack};
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::cause::{self, Call, PAGE_FAULT};
use super::holders::{Blocker, FutexReader};
use super::stack::{BlockedStackWalker, LiveStack};
use super::target;
use crate::context::SourceContext;
use crate::syscall_table;

pub enum Inspection {
    Exited,
    /// The thread is on a CPU, or is waiting for one.
    Runnable,
    Blocked(TimedSnapshot),
}

#[derive(Clone)]
pub struct ThreadSnapshot {
    pub cause: Cause,
    pub stack: Option<Arc<WaitStack>>,
    pub blocker: Option<Blocker>,
}

pub struct TimedSnapshot {
    /// The time in which the thread was read, apart from its kernel stack.
    pub span: Range<Nanos>,
    pub user: ThreadSnapshot,
    /// The same snapshot with the kernel's functions, and the time by which those had been read.
    pub with_kernel: Option<(Nanos, ThreadSnapshot)>,
}

impl TimedSnapshot {
    /// The most complete snapshot that is valid if the thread was blocked throughout `wait`.
    pub fn within(&self, wait: Range<Nanos>) -> Option<&ThreadSnapshot> {
        let with_kernel = self.with_kernel.as_ref().filter(|(end, _)| *end <= wait.end);
        let snapshot = with_kernel.map_or(&self.user, |(_, snapshot)| snapshot);
        (wait.start <= self.span.start && self.span.end <= wait.end).then_some(snapshot)
    }

    pub fn into_complete(self) -> ThreadSnapshot {
        self.with_kernel.map_or(self.user, |(_, snapshot)| snapshot)
    }
}

pub struct ThreadInspector {
    walker: BlockedStackWalker,
    pub futexes: FutexReader,
    is_kernel_stack_denied: bool,
}

impl ThreadInspector {
    pub fn new(walker: BlockedStackWalker) -> Self {
        Self { walker, futexes: FutexReader::default(), is_kernel_stack_denied: false }
    }

    pub fn inspect(
        &mut self,
        pid: Pid,
        tid: Tid,
        context: &mut SourceContext,
    ) -> Result<Inspection> {
        let file = SyscallFile::open(pid, tid).map_err(|error| error.kind());
        let start = now();
        let read = |file: &SyscallFile| file.read().map_err(|error| error.kind());
        let syscall = match file.as_ref().map_err(|&kind| kind).and_then(read) {
            Ok(Some(syscall)) => syscall,
            Ok(None) => return Ok(Inspection::Runnable),
            Err(kind) => return inspect_state_only(pid, tid, kind, context),
        };
        let memory = LiveStack::copy(pid, tid, syscall.sp);
        let mut end = now();
        let name = call_name(&syscall);
        let targets = target::read(pid, tid, &name, syscall.arguments);
        let kernel = self.kernel_stack(pid, tid);
        let kernel_end = now();

        let has_user_stack = syscall.pc != 0;
        if !has_user_stack && has_exited(procfs::thread_state(pid, tid)) {
            return Ok(Inspection::Exited);
        }
        let stamp = Stamp::new(start, pid);
        let mut frames = Vec::new();
        if has_user_stack {
            frames = self.walker.walk(stamp, tid, &syscall, &memory, context)?;
            if memory.was_read_after_copy() {
                end = now();
            }
        }
        context.resolve_stack(stamp, tid, &mut frames)?;

        let is_futex = name == "futex";
        let blocker = is_futex.then(|| self.futexes.blocker(pid, syscall.arguments)).flatten();
        let cause = cause::classify(
            pid,
            tid,
            &Call { name: &name, arguments: syscall.arguments, targets: &targets, blocker },
        );
        let call = if is_futex {
            self.describe_futex(pid, syscall.arguments, context)
        } else {
            let names: Vec<_> =
                targets.iter().map(|name| context.describe_descriptor(pid, name)).collect();
            let target = (!names.is_empty()).then(|| names.join(", ").into());
            BlockedCall { name: (*name).into(), target, futex: None }
        };
        // A thread that is in no system call may also have been stopped.
        let call = (has_user_stack && (name != PAGE_FAULT || cause == Cause::Disk)).then_some(call);
        let stack = WaitStack { user: StackBuf::Frames(frames), kernel: Vec::new(), call };
        let snapshot = |stack| ThreadSnapshot { cause, stack: Some(Arc::new(stack)), blocker };
        let with_kernel = (!kernel.is_empty())
            .then(|| (kernel_end, snapshot(WaitStack { kernel, ..stack.clone() })));
        Ok(Inspection::Blocked(TimedSnapshot {
            span: start..end,
            user: snapshot(stack),
            with_kernel,
        }))
    }

    fn describe_futex(
        &mut self,
        pid: Pid,
        [address, _, _, timeout, ..]: [u64; 6],
        context: &SourceContext,
    ) -> BlockedCall {
        let process = context.processes().get(pid);
        BlockedCall {
            name: "futex".into(),
            target: process.and_then(|process| self.futexes.variable(process, address)),
            futex: Some(Futex { address, has_timeout: timeout != 0 }),
        }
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

fn call_name(syscall: &BlockedSyscall) -> std::borrow::Cow<'static, str> {
    let is_32_bit = (syscall.sp | syscall.pc) >> 32 == 0;
    match u64::try_from(syscall.number) {
        Ok(number) if is_32_bit => format!("32-bit system call {number}").into(),
        Ok(number) => syscall_table::name(number),
        Err(_) => PAGE_FAULT.into(),
    }
}

/// Inspects a thread whose system call could not be read because of `error`.
fn inspect_state_only(
    pid: Pid,
    tid: Tid,
    error: ErrorKind,
    context: &mut SourceContext,
) -> Result<Inspection> {
    let start = now();
    let state = procfs::thread_state(pid, tid);
    let span = start..now();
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
    let user = ThreadSnapshot { cause, stack: None, blocker: None };
    Ok(Inspection::Blocked(TimedSnapshot { span, user, with_kernel: None }))
}

fn has_exited(state: Option<u8>) -> bool {
    matches!(state, None | Some(b'Z' | b'X'))
}
