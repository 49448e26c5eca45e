//! Finds the task that ended a wait.
//!
//! The kernel names it only to root. For other users, it follows from the holder of a lock or from an exit,
//! or else is inferred from which related task ran as the wait ended.

use std::ops::Range;

use foldhash::HashMap;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;

use super::activity::{Activity, TaskId};
use crate::model::{ProcessId, Wait};

/// The longest time from a wakeup until the woken thread runs, on a busy machine.
const MAX_WAKEUP_NANOS: u64 = 20_000_000;
/// Without perf events, a busy recorder may notice an exit this late.
const MAX_EXIT_POLL_NANOS: u64 = 250_000_000;
/// A task that stops this close to the end of another's wait has most likely ended that wait.
const CLOSE_NANOS: u64 = 1_000_000;
/// The limit on the tasks and events that are examined for one wait.
const MAX_CANDIDATES: usize = 256;

/// A whole wait, which a capture may store in several parts.
pub struct Block<'a> {
    pub span: Range<Nanos>,
    pub last_part: &'a Wait,
}

pub struct Release {
    pub task: TaskId,
    /// When the task ended the wait. The waiter may have got a CPU only later.
    pub time: Nanos,
    pub is_inferred: bool,
}

pub struct Releases<'a> {
    activity: &'a Activity<'a>,
    /// The times at which tasks exited, in order.
    exits: Vec<(Nanos, TaskId)>,
    /// The times at which tasks blocked or exited, in order.
    stops: Vec<(Nanos, TaskId)>,
    tasks_by_process: HashMap<ProcessId, Vec<TaskId>>,
}

impl<'a> Releases<'a> {
    pub fn new(activity: &'a Activity<'a>) -> Self {
        let mut releases = Self {
            activity,
            exits: Vec::new(),
            stops: Vec::new(),
            tasks_by_process: HashMap::default(),
        };
        for (task, id) in activity.tasks.iter().zip(activity.ids()) {
            releases.exits.extend(task.has_exited.then_some((task.life.end, id)));
            let blocks = task.waits.iter().filter(|wait| wait.count > 0 && wait.cause.is_blocked());
            releases.stops.extend(blocks.map(|wait| (wait.span.start, id)));
            releases.tasks_by_process.entry(activity.thread(id).process).or_default().push(id);
        }
        releases.stops.extend_from_slice(&releases.exits);
        releases.exits.sort_unstable();
        releases.stops.sort_unstable();
        releases
    }

    /// Returns `None` if a timer, a device or an unknown task ended the wait.
    pub fn find(&self, waiter: TaskId, block: &Block<'_>) -> Option<Release> {
        let Activity { profile, .. } = self.activity;
        let Block { span, last_part: wait } = block;
        let known = |(task, time)| Release { task, time, is_inferred: false };
        if let Some(waker) = wait.waker.map(|index| &profile.scheduling.wakers[index as usize])
            && let Some(task) = waker.tid.and_then(|tid| self.activity.find(None, tid, span.end))
            && !matches!(wait.cause, Cause::Disk | Cause::Child)
        {
            return Some(known((
                task,
                span.end.min(self.activity.tasks[task.0].life.end).max(span.start),
            )));
        }
        if let Some((holder, held)) = self.activity.holders_in(waiter, span.clone()).last() {
            let exit = self.activity.tasks[holder.0].life.end;
            return Some(known((
                holder,
                if wait.cause == Cause::Child { exit.clamp(held.end, span.end) } else { held.end },
            )));
        }
        if let Some(exit) = self.by_exit(waiter, block) {
            return Some(Release { is_inferred: wait.cause != Cause::Child, ..known(exit) });
        }
        self.by_timing(waiter, block).map(|found| Release { is_inferred: true, ..known(found) })
    }

    /// The nanoseconds by which events may be out of order. Without perf events, the ends of waits and the
    /// exits were found by polling.
    pub fn max_disorder(&self) -> u64 {
        if self.activity.profile.scheduling.thread_changes.is_empty() {
            MAX_WAKEUP_NANOS
        } else {
            0
        }
    }

    /// The child process whose exit ended the wait.
    fn by_exit(
        &self,
        waiter: TaskId,
        Block { span, last_part: wait }: &Block<'_>,
    ) -> Option<(TaskId, Nanos)> {
        let profile = self.activity.profile;
        let call = profile.scheduling.call_of(wait);
        let max_delay = match wait.cause {
            Cause::Child => u64::MAX,
            Cause::NetworkOrPipe | Cause::Unknown => MAX_WAKEUP_NANOS,
            Cause::Sleep if call.is_some_and(|call| !call.name.contains("nanosleep")) => {
                MAX_WAKEUP_NANOS
            }
            _ => return None,
        };
        let max_disorder = self.max_disorder();
        let before = &self.exits[..self.exits.partition_point(|(time, _)| {
            time.0 <= span.end.0.saturating_add_unsigned(max_disorder)
        })];
        let recent = before.iter().rev().take(MAX_CANDIDATES);
        let parent = Some(self.activity.thread(waiter).process);
        let is_child = |task| profile.process(self.activity.thread(task).process).parent == parent;
        let noticed_late = || {
            let later = self.exits[before.len()..].iter().take(MAX_CANDIDATES);
            later
                .take_while(|(time, _)| time.0.abs_diff(span.end.0) <= MAX_EXIT_POLL_NANOS)
                .find(|&&(_, task)| {
                    is_child(task) && self.activity.tasks[task.0].life.start < span.end
                })
                .filter(|_| max_disorder > 0 && wait.cause == Cause::Child)
                .map(|&(_, task)| (task, span.end))
        };
        recent
            .map(|&(time, task)| (task, time.min(span.end)))
            .take_while(|(_, time)| *time >= span.start && time.0.abs_diff(span.end.0) <= max_delay)
            .find(|&(task, _)| is_child(task))
            .or_else(noticed_late)
    }

    /// The related task that stopped as the wait ended, or else the only one that was running.
    fn by_timing(
        &self,
        waiter: TaskId,
        Block { span, last_part: wait }: &Block<'_>,
    ) -> Option<(TaskId, Nanos)> {
        let activity = self.activity;
        let call = activity.profile.scheduling.call_of(wait)?;
        let is_pipe = call.target.as_ref().is_some_and(|target| target.starts_with("pipe:"));
        let is_certain_to_be_woken = match call.futex {
            Some(futex) if wait.cause != Cause::Sleep => !futex.has_timeout,
            None if is_pipe => matches!(&*call.name, "read" | "write"),
            _ => return None,
        };
        let own = activity.thread(waiter).process;
        let parent = |process| activity.profile.process(process).parent;
        let is_related = |process: ProcessId| {
            process == own
                || (is_pipe
                    && (parent(process) == Some(own)
                        || parent(own) == Some(process)
                        || parent(own) == parent(process)))
        };

        let later = self.stops.partition_point(|(time, _)| *time < span.end);
        let around =
            self.stops[later.saturating_sub(MAX_CANDIDATES / 2)..].iter().take(MAX_CANDIDATES);
        let distance = |time: Nanos| time.0.abs_diff(span.end.0);
        let candidates = around.filter(|&&(time, task)| {
            task != waiter
                && time >= span.start
                && distance(time) <= if time <= span.end { MAX_WAKEUP_NANOS } else { CLOSE_NANOS }
                && is_related(activity.thread(task).process)
                && activity.was_active_before(task, time.min(span.end))
        });
        let nearest = candidates
            .min_by_key(|(time, _)| distance(*time))
            .map(|&(time, task)| (task, time.min(span.end)));
        if !is_certain_to_be_woken || nearest.is_some_and(|(_, time)| distance(time) <= CLOSE_NANOS)
        {
            return nearest.filter(|(_, time)| distance(*time) <= CLOSE_NANOS);
        }
        let siblings = self.tasks_by_process[&own].iter().take(MAX_CANDIDATES);
        let mut running =
            siblings.filter(|&&task| task != waiter && activity.was_active_before(task, span.end));
        match (running.next(), running.next()) {
            (Some(&only), None) if nearest.is_none() => Some((only, span.end)),
            _ => nearest,
        }
    }
}
