//! An index of what each thread did at each time.
//!
//! A *task* is a thread for its whole life. The profile's own threads end at each `exec`.

use std::ops::Range;

use foldhash::HashMap;
use syscap_capture::waits::Cause;
use syscap_format::{Nanos, Pid, Tid};

use crate::model::{
    Hold, ProcessId, Profile, Sample, SampleKind, Thread, ThreadId, Wait, length, overlap,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub(super) usize);

pub(super) struct Task<'a> {
    /// The thread of the last program that the task ran.
    thread: ThreadId,
    /// The time from the task's start or first event to its exit or last event.
    pub life: Range<Nanos>,
    pub has_exited: bool,
    pub creator: Option<Tid>,
    samples: Vec<&'a Sample>,
    /// The time off the CPU, in the order of its starts.
    pub waits: Vec<&'a Wait>,
    /// The latest end of the waits up to each one. Sums of short waits can overlap other waits.
    latest_ends: Vec<Nanos>,
    holds: Vec<&'a Hold>,
}

pub struct Activity<'a> {
    pub profile: &'a Profile,
    pub(super) tasks: Vec<Task<'a>>,
    task_of_thread: Vec<TaskId>,
    by_tid: HashMap<Tid, Vec<TaskId>>,
    by_process: HashMap<(ProcessId, Tid), TaskId>,
}

impl Task<'_> {
    fn extend_life(&mut self, span: Range<Nanos>) {
        self.life = self.life.start.min(span.start)..self.life.end.max(span.end);
    }
}

impl<'a> Activity<'a> {
    /// The profile must not have aggregated samples.
    pub fn new(profile: &'a Profile) -> Self {
        let mut activity = Self {
            profile,
            tasks: Vec::new(),
            task_of_thread: Vec::new(),
            by_tid: HashMap::default(),
            by_process: HashMap::default(),
        };
        for (thread, id) in profile.threads.iter().zip((0..).map(ThreadId)) {
            activity.add_thread(thread, id);
        }
        for sample in profile.samples.iter().filter(|sample| sample.kind == SampleKind::Event) {
            let task = activity.task_mut(sample.thread);
            task.samples.push(sample);
            task.extend_life(sample.time..sample.time);
        }
        for wait in profile.waits.iter().filter(|wait| wait.cause != Cause::Unsampled) {
            let task = activity.task_mut(wait.thread);
            task.waits.push(wait);
            task.extend_life(wait.span.clone());
        }
        for hold in &profile.scheduling.holds {
            activity.task_mut(hold.waiter).holds.push(hold);
        }
        for change in &profile.scheduling.thread_changes {
            let task = activity.task_mut(change.thread);
            task.extend_life(change.time..change.time);
            task.creator = change.creator.or(task.creator);
            task.has_exited |= change.creator.is_none();
        }
        for task in &mut activity.tasks {
            task.waits.sort_by_key(|wait| wait.span.start);
            let mut latest = Nanos(i64::MIN);
            for wait in &task.waits {
                latest = latest.max(wait.span.end);
                task.latest_ends.push(latest);
            }
            // Without perf events, only the starts and exits of whole processes are known.
            let thread = profile.thread(task.thread);
            let process = profile.process(thread.process);
            if thread.tid == process.pid.into() {
                for time in
                    process.start.into_iter().chain(process.end.filter(|_| !task.has_exited))
                {
                    task.extend_life(time..time);
                }
                task.has_exited |= process.end.is_some();
            }
        }
        activity
    }

    fn add_thread(&mut self, thread: &Thread, id: ThreadId) {
        let task = *self.by_process.entry((thread.process, thread.tid)).or_insert_with(|| {
            self.by_tid.entry(thread.tid).or_default().push(TaskId(self.tasks.len()));
            self.tasks.push(Task {
                thread: id,
                life: Nanos(i64::MAX)..Nanos(i64::MIN),
                has_exited: false,
                creator: None,
                samples: Vec::new(),
                waits: Vec::new(),
                latest_ends: Vec::new(),
                holds: Vec::new(),
            });
            TaskId(self.tasks.len() - 1)
        });
        self.tasks[task.0].thread = id;
        self.task_of_thread.push(task);
    }

    fn task_mut(&mut self, thread: ThreadId) -> &mut Task<'a> {
        &mut self.tasks[self.task_of_thread[thread.0 as usize].0]
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.tasks.len()).map(TaskId)
    }

    pub fn task_of(&self, thread: ThreadId) -> TaskId {
        self.task_of_thread[thread.0 as usize]
    }

    pub fn thread(&self, task: TaskId) -> &'a Thread {
        self.profile.thread(self.tasks[task.0].thread)
    }

    pub fn in_process(&self, process: ProcessId, tid: Tid) -> Option<TaskId> {
        self.by_process.get(&(process, tid)).copied()
    }

    /// The task that had the id `tid` at `time`, in the process `pid` if that is given.
    pub fn find(&self, pid: Option<Pid>, tid: Tid, time: Nanos) -> Option<TaskId> {
        let is_in_process = |task: &TaskId| {
            pid.is_none_or(|pid| pid == self.profile.process(self.thread(*task).process).pid)
        };
        let mut tasks = self.by_tid.get(&tid)?.iter().copied().filter(is_in_process);
        let first = tasks.clone().next();
        tasks.rfind(|task| self.tasks[task.0].life.start <= time).or(first)
    }

    pub fn samples_in(&self, task: TaskId, span: &Range<Nanos>) -> &[&'a Sample] {
        let samples = &self.tasks[task.0].samples;
        let later = &samples[samples.partition_point(|sample| sample.time < span.start)..];
        &later[..later.partition_point(|sample| sample.time < span.end)]
    }

    /// The task's waits that overlap `span`, each with the time that they share.
    pub fn waits_in(
        &self,
        task: TaskId,
        span: Range<Nanos>,
    ) -> impl Iterator<Item = (&'a Wait, Range<Nanos>)> {
        let Task { waits, latest_ends, .. } = &self.tasks[task.0];
        let end = span.end;
        waits[latest_ends.partition_point(|&end| end <= span.start)..]
            .iter()
            .take_while(move |wait| wait.span.start < end)
            .map(move |&wait| (wait, overlap(&wait.span, &span)))
            .filter(|(_, shared)| length(shared) > 0)
    }

    /// The tasks that were seen to keep `waiter` waiting within `span`, each with that time.
    pub fn holders_in(
        &self,
        waiter: TaskId,
        span: Range<Nanos>,
    ) -> impl Iterator<Item = (TaskId, Range<Nanos>)> {
        let holds = &self.tasks[waiter.0].holds;
        let process = self.thread(waiter).process;
        let end = span.end;
        holds[holds.partition_point(|hold| hold.span.end <= span.start)..]
            .iter()
            .take_while(move |hold| hold.span.start < end)
            .filter_map(move |hold| {
                Some((self.in_process(process, hold.holder)?, overlap(&hold.span, &span)))
            })
            .filter(move |(holder, _)| *holder != waiter)
    }

    /// Whether the task was on a CPU or ready for one, just before `time`.
    pub(super) fn was_active_before(&self, task: TaskId, time: Nanos) -> bool {
        let instant = Nanos(time.0.saturating_sub(1));
        self.tasks[task.0].life.contains(&instant)
            && !self.waits_in(task, instant..time).any(|(wait, _)| wait.cause.is_blocked())
    }
}
