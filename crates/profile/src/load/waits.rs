//! Collects waits, and completes their stacks with kernel functions and a marker for the cause.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::waits::{BlockedCall, Cause, WaitBatch, Waker};
use syscap_capture::{KERNEL, NodeId, Stack};
use syscap_format::{Nanos, Pid, Tid};

use super::lookup::{Lookup, Resolved};
use super::raw_stacks::RawStackId;
use super::{wait_causes, wait_estimates};
use crate::IndexSet;
use crate::model::{
    CodeTable, Function, Hold, NO_WAIT_STACK, NOT_SAMPLED, Scheduling, Stacks, ThreadChange, Wait,
};

/// This limit, of about two years, keeps a damaged length from overflowing sums.
const MAX_WAIT_NANOS: u64 = 1 << 56;

#[derive(Default)]
pub struct WaitCollector {
    waits: Vec<RawWait>,
    stacks: IndexSet<RawWaitStack>,
    calls: IndexSet<BlockedCall>,
    wakers: IndexSet<Waker>,
    /// Each hold's waiter at the hold's start, its holder, and its end.
    holds: Vec<(Lookup, Tid, Nanos)>,
    /// Each thread that started or exited, with its creator if it started.
    thread_changes: Vec<(Lookup, Option<Tid>)>,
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
    /// An index into the collector's calls.
    call: Option<u32>,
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
            let call = stack.call.clone().map(|call| self.calls.insert_full(call).0 as u32);
            let (index, _) =
                self.stacks.insert_full(RawWaitStack { user, kernel: stack.kernel.clone(), call });
            stack_indices.push(index as u32);
        }
        let waker_indices: Vec<u32> = batch
            .wakers
            .iter()
            .map(|waker| self.wakers.insert_full(waker.clone()).0 as u32)
            .collect();

        for hold in batch.holds.iter().filter(|hold| hold.start < hold.end) {
            self.holds.push((
                Lookup::new(hold.start, pid, hold.waiter, None),
                hold.holder,
                hold.end,
            ));
        }
        for change in &batch.threads {
            self.thread_changes
                .push((Lookup::new(change.time, pid, change.tid, None), change.creator));
        }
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
        let holds = self.holds.iter_mut().map(|(lookup, ..)| lookup);
        let changes = self.thread_changes.iter_mut().map(|(lookup, _)| lookup);
        self.waits.iter_mut().map(|wait| &mut wait.lookup).chain(holds).chain(changes)
    }

    /// The lookups must have been answered.
    pub fn finish(mut self, stacks: &mut Stacks, code: &mut CodeTable) -> (Vec<Wait>, Scheduling) {
        let mut completed = HashMap::default();
        let mut waits = Vec::with_capacity(self.waits.len());
        for wait in &self.waits {
            let Resolved { thread, stack: user_stack } = wait.lookup.resolved;
            let (stack, cause) = *completed
                .entry((user_stack, wait.stack, wait.cause))
                .or_insert_with(|| self.complete(wait, stacks, code));
            waits.push(Wait {
                span: wait.start..Nanos(wait.start.0.saturating_add_unsigned(wait.nanos)),
                thread,
                stack,
                cause,
                count: wait.count,
                has_stack: wait.stack.is_some(),
                is_estimated: false,
                call: wait
                    .stack
                    .and_then(|index| self.stacks[index as usize].call)
                    .filter(|_| cause.is_blocked()),
                waker: wait.waker,
            });
        }
        wait_estimates::fill_in(&mut waits, &mut self.calls);

        let hold = |(lookup, holder, end): (Lookup, Tid, Nanos)| Hold {
            span: lookup.time..end,
            waiter: lookup.resolved.thread,
            holder,
        };
        let change = |(lookup, creator): (Lookup, Option<Tid>)| ThreadChange {
            time: lookup.time,
            thread: lookup.resolved.thread,
            creator,
        };
        let mut scheduling = Scheduling {
            calls: self.calls.into_iter().collect(),
            wakers: self.wakers.into_iter().collect(),
            holds: self.holds.into_iter().map(hold).collect(),
            thread_changes: self.thread_changes.into_iter().map(change).collect(),
        };
        scheduling.holds.sort_by_key(|hold| hold.span.start);
        (waits, scheduling)
    }

    /// Returns the wait's whole stack, and its cause.
    fn complete(
        &self,
        wait: &RawWait,
        stacks: &mut Stacks,
        code: &mut CodeTable,
    ) -> (NodeId, Cause) {
        let mut stack = wait.lookup.resolved.stack;
        let mut cause = wait.cause;
        if cause == Cause::Unsampled {
            return (stacks.child(stack, code.add_marker(NOT_SAMPLED)), cause);
        }
        if let Some(raw) = wait.stack.map(|index| &self.stacks[index as usize]) {
            // The first release stored no calls, and gave every futex the cause `Lock`.
            let is_futex = raw.call.is_none_or(|index| self.calls[index as usize].futex.is_some());
            if is_futex && matches!(cause, Cause::Lock | Cause::Parked) {
                let functions =
                    stacks.ancestry(stack).map(|(_, location)| code.function_at(location));
                cause = wait_causes::of_futex(functions).unwrap_or(cause);
            }
            for name in raw.kernel.iter().rev() {
                stack = stacks
                    .child(stack, code.add_without_source(Function::named(name.clone(), KERNEL)));
            }
        } else {
            stack = stacks.child(stack, code.add_marker(NO_WAIT_STACK));
        }
        (stacks.child(stack, code.add_marker(&format!("[{}]", cause.label()))), cause)
    }
}
