//! Collects waits, and completes their stacks with kernel functions and a marker for the cause.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::waits::{Cause, WaitBatch};
use syscap_capture::{KERNEL, NodeId, Stack};
use syscap_format::{Nanos, Pid};

use super::lookup::{Lookup, Resolved};
use super::raw_stacks::RawStackId;
use crate::IndexSet;
use crate::model::{CodeTable, Function, NO_WAIT_STACK, NOT_SAMPLED, Stacks, Wait};

/// This limit, of about two years, keeps a damaged length from overflowing sums.
const MAX_WAIT_NANOS: u64 = 1 << 56;

#[derive(Default)]
pub struct WaitCollector {
    waits: Vec<RawWait>,
    stacks: IndexSet<RawWaitStack>,
    wakers: IndexSet<Arc<str>>,
}

struct RawWait {
    /// The lookup for the thread, and for the user half of the stack.
    lookup: Lookup,
    start: Nanos,
    nanos: u64,
    count: u32,
    cause: Cause,
    /// An index into the collector's stacks.
    stack: Option<u32>,
    /// An index into the collector's wakers.
    waker: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct RawWaitStack {
    user: RawStackId,
    /// The names of the kernel's functions, leaf first.
    kernel: Vec<Arc<str>>,
}

impl WaitCollector {
    pub fn add(
        &mut self,
        pid: Pid,
        batch: &WaitBatch,
        mut intern_stack: impl FnMut(Stack<'_>) -> RawStackId,
    ) {
        let mut stack_indices = Vec::with_capacity(batch.stacks.len());
        for stack in &batch.stacks {
            let user = intern_stack(stack.user.as_stack());
            let (index, _) =
                self.stacks.insert_full(RawWaitStack { user, kernel: stack.kernel.clone() });
            stack_indices.push(index as u32);
        }
        let waker_indices: Vec<u32> = batch
            .wakers
            .iter()
            .map(|name| self.wakers.insert_full(name.clone()).0 as u32)
            .collect();

        for wait in &batch.waits {
            let stack = wait.stack.map(|index| stack_indices[index as usize]);
            let user_stack = stack.map(|index| self.stacks[index as usize].user);
            // By the end of a wait, the capture has all that the recorder learned while it lasted.
            let end = Nanos(wait.start.0.saturating_add_unsigned(wait.nanos));
            self.waits.push(RawWait {
                lookup: Lookup::new(end, pid, wait.tid, user_stack),
                start: wait.start,
                nanos: wait.nanos.min(MAX_WAIT_NANOS),
                count: wait.count,
                cause: wait.cause,
                stack,
                waker: wait.waker.map(|index| waker_indices[index as usize]),
            });
        }
    }

    pub fn lookups(&mut self) -> impl Iterator<Item = &mut Lookup> {
        self.waits.iter_mut().map(|wait| &mut wait.lookup)
    }

    /// Returns the waits, and the names of their wakers. The lookups must have been answered.
    pub fn finish(self, stacks: &mut Stacks, code: &mut CodeTable) -> (Vec<Wait>, Vec<Arc<str>>) {
        let mut full_stacks = HashMap::default();
        let mut waits = Vec::with_capacity(self.waits.len());
        for wait in &self.waits {
            let Resolved { thread, stack: user_stack } = wait.lookup.resolved;
            let stack = *full_stacks
                .entry((user_stack, wait.stack, wait.cause))
                .or_insert_with(|| self.complete_stack(wait, stacks, code));
            waits.push(Wait {
                span: wait.start..Nanos(wait.start.0.saturating_add_unsigned(wait.nanos)),
                thread,
                stack,
                cause: wait.cause,
                count: wait.count,
                has_stack: wait.stack.is_some(),
                waker: wait.waker,
            });
        }
        (waits, self.wakers.into_iter().collect())
    }

    fn complete_stack(&self, wait: &RawWait, stacks: &mut Stacks, code: &mut CodeTable) -> NodeId {
        let mut stack = wait.lookup.resolved.stack;
        if wait.cause == Cause::Unsampled {
            stack = stacks.child(stack, code.add_marker(NOT_SAMPLED));
        } else if let Some(index) = wait.stack {
            for name in self.stacks[index as usize].kernel.iter().rev() {
                stack = stacks
                    .child(stack, code.add_without_source(Function::named(name.clone(), KERNEL)));
            }
        } else {
            stack = stacks.child(stack, code.add_marker(NO_WAIT_STACK));
        }
        stacks.child(stack, code.add_marker(&format!("[{}]", wait.cause.label())))
    }
}
