//! Finds the chain of tasks that set a program's elapsed time.
//!
//! The search walks back in time from the end of the program. It stays with a task until it reaches a wait
//! that another task ended, and then continues with that one. At a task's start, it continues with its creator.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use syscap_format::Nanos;

use super::Selection;
use super::activity::{Activity, TaskId};
use super::releases::{Block, Releases};
use crate::model::{length, overlap};

pub struct PathStep {
    pub task: TaskId,
    pub span: Range<Nanos>,
}

pub struct CriticalPath {
    /// The steps in time order. Each starts where the one before it ends.
    pub steps: Vec<PathStep>,
    pub span: Range<Nanos>,
    /// How many changes from one task to the next were inferred from timing.
    pub inferred_links: u64,
}

impl CriticalPath {
    /// Returns `None` if the selection has no task.
    pub fn new(selection: &Selection<'_>, activity: &Activity<'_>) -> Option<Self> {
        let bounds = &selection.windows.bounds;
        let mut task = last_task(selection, activity)?;
        let end = activity.tasks[task.0].life.end.min(bounds.end);
        let mut path = Self { steps: Vec::new(), span: end..end, inferred_links: 0 };
        let releases = Releases::new(activity);
        // No block and no start is followed twice, so the walk ends whatever the capture claims.
        let mut unvisited = HashMap::<TaskId, Vec<Block<'_>>>::default();
        let mut visited_starts = HashSet::default();
        loop {
            let time = path.span.start;
            let start = activity.tasks[task.0].life.start.max(bounds.start).min(time);
            let blocks = unvisited.entry(task).or_insert_with(|| blocks_of(activity, task));
            let release = std::iter::from_fn(|| blocks.pop_if(|block| block.span.end > start))
                .filter(|block| {
                    block.span.start <= time
                        && block.span.end.0
                            <= time.0.saturating_add_unsigned(releases.max_disorder())
                })
                .find_map(|block| releases.find(task, &block));
            let from = release.as_ref().map_or(start, |release| release.time.clamp(start, time));
            if from < time {
                path.steps.push(PathStep { task, span: from..time });
                path.span.start = from;
            }
            let next = match release {
                _ if from <= bounds.start => None,
                Some(release) => {
                    path.inferred_links += u64::from(release.is_inferred);
                    Some(release.task)
                }
                None => creator(activity, task).filter(|_| visited_starts.insert(task)),
            };
            match next {
                Some(next) => task = next,
                None => break,
            }
        }
        path.steps.reverse();
        Some(path)
    }
}

/// The task that ends last, among those of the outermost processes that the filter keeps.
fn last_task(selection: &Selection<'_>, activity: &Activity<'_>) -> Option<TaskId> {
    let Selection { profile, filter, windows, .. } = selection;
    let life = |task: TaskId| overlap(&activity.tasks[task.0].life, &windows.bounds);
    let rank = |&task: &TaskId| {
        let thread = activity.thread(task);
        let process = profile.process(thread.process);
        let is_outermost =
            process.parent.is_none_or(|parent| !filter.keeps_process(profile.process(parent).pid));
        // The other threads of a process are torn down just after its main thread has exited.
        let is_main = thread.tid == process.pid.into();
        (is_outermost, life(task).end.0.saturating_add(if is_main { 50_000_000 } else { 0 }))
    };
    let is_kept = |&task: &TaskId| {
        length(&life(task)) > 0 && filter.keeps_thread(profile, activity.thread(task))
    };
    activity.ids().filter(is_kept).max_by_key(rank)
}

fn creator(activity: &Activity<'_>, task: TaskId) -> Option<TaskId> {
    let thread = activity.thread(task);
    let process = activity.profile.process(thread.process);
    let owner = if thread.tid == process.pid.into() { process.parent? } else { thread.process };
    let main_tid = activity.profile.process(owner).pid.into();
    activity.in_process(owner, activity.tasks[task.0].creator.unwrap_or(main_tid))
}

/// The task's single waits, in time order.
fn blocks_of<'a>(activity: &Activity<'a>, task: TaskId) -> Vec<Block<'a>> {
    let mut blocks = Vec::<Block<'_>>::new();
    for &wait in activity.tasks[task.0]
        .waits
        .iter()
        .filter(|wait| wait.cause.is_blocked() && wait.count <= 1)
    {
        match blocks.last_mut() {
            Some(block) if block.span.end >= wait.span.start => {
                *block = Block {
                    span: block.span.start..wait.span.end.max(block.span.end),
                    last_part: wait,
                };
            }
            _ => blocks.push(Block { span: wait.span.clone(), last_part: wait }),
        }
    }
    blocks
}
