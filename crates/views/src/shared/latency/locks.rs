//! The locks view: each contended lock, with its waiters and with what its holders did meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use syscap_base::text::{count, nanos, pluralize};
use syscap_capture::waits::Cause;
use syscap_profile::{Activity, ProcessId, Profile, Selection, TaskId, Wait, length};

use super::breakdown::{Breakdown, parts_json};
use super::{Explanation, Section, max_details, time_cell};
use crate::shared::call_site::{CallSite, CallSites};
use crate::shared::calls::{target_name, thread_title};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LockKey<'a> {
    name: String,
    program: &'a str,
    /// The process in which an address is valid. A lock with a name is the same in all runs of its program.
    process: Option<ProcessId>,
}

#[derive(Default)]
struct Waiters {
    nanos: u64,
    count: u64,
    tasks: BTreeSet<TaskId>,
}

impl Waiters {
    fn add(&mut self, task: TaskId, wait: &Wait, nanos: u64) {
        self.nanos = self.nanos.saturating_add(nanos);
        self.count += u64::from(wait.count);
        self.tasks.insert(task);
    }

    fn cells(&self) -> [String; 2] {
        [time_cell(self.nanos), count(self.count)]
    }
}

#[derive(Default)]
struct Lock<'a> {
    all: Waiters,
    by_site: BTreeMap<CallSite<'a>, Waiters>,
    holders: BTreeSet<TaskId>,
    holder_work: Breakdown<'a>,
    /// The part of the waiting in which the holder was seen.
    held_nanos: u64,
}

pub fn explain<'a>(
    selection: &'a Selection<'a>,
    activity: &Activity<'_>,
    max_locks: usize,
) -> Explanation {
    let profile = selection.profile;
    let mut locks: Vec<_> = sum_locks(selection, activity).into_iter().collect();
    locks.sort_by_key(|(_, lock)| Reverse(lock.all.nanos));
    let lock_count = locks.len();
    let has_several_programs = locks.iter().any(|(key, _)| key.program != locks[0].0.program);

    let mut section =
        Section::new(&["Time lost", "Waits", "Lock, and below it its holders and waiters"]);
    if locks.is_empty() {
        section.notes.push("No thread was seen to wait for a lock.".into());
    }
    let parked = selection.kept_waits().filter(|(wait, _)| wait.cause == Cause::Parked);
    if let parked @ 1.. = parked.map(|(_, nanos)| nanos).fold(0, u64::saturating_add) {
        let time = nanos(parked);
        section.notes.push(format!("Threads were also parked on condition variables or queues for {time}, which --view waits lists."));
    }

    let limit = max_details(max_locks);
    let tids = |tasks: &BTreeSet<TaskId>| {
        tasks.iter().map(|&task| activity.thread(task).tid.0).collect::<Vec<_>>()
    };
    let mut json = Vec::new();
    for (key, lock) in locks.into_iter().take(max_locks) {
        let title = if has_several_programs {
            format!("{} in {}", key.name, key.program)
        } else {
            key.name.clone()
        };
        let held_by = (!lock.holders.is_empty())
            .then(|| format!(", held by {}", describe_tasks(activity, &lock.holders)));
        section.heading(&lock.all.cells(), title + &held_by.unwrap_or_default(), None);
        let work = lock.holder_work.into_parts();
        for part in work.iter().take(limit) {
            section.detail(&[time_cell(part.nanos)], format!("holder: {}", part.describe(profile)));
        }
        section.omit(work.len(), limit, "place");
        let unseen = lock.all.nanos.saturating_sub(lock.held_nanos);
        if work.is_empty() {
            section.detail(
                &[],
                "holder: unknown, since the lock stores no owner or was held too briefly".into(),
            );
        } else if unseen > 0 {
            section.detail(
                &[time_cell(unseen)],
                "no holder seen: the lock was free, or held too briefly to catch".into(),
            );
        }

        let mut waiters: Vec<_> = lock.by_site.into_iter().collect();
        waiters.sort_by_key(|(_, waiters)| Reverse(waiters.nanos));
        for (site, waiters) in waiters.iter().take(limit) {
            let text = format!(
                "waiter: {}, on {}",
                site.describe(&profile.code),
                describe_tasks(activity, &waiters.tasks)
            );
            section.detail(&waiters.cells(), text);
        }
        section.omit(waiters.len(), limit, "waiter");

        let waiters = waiters.iter().map(|(site, waiters)| {
            let mut object = json!({ "time": waiters.nanos / 1_000, "count": waiters.count, "tids": tids(&waiters.tasks) });
            site.add_to_json(&profile.code, &mut object);
            object
        });
        json.push(json!({
            "name": key.name,
            "program": key.program,
            "time": lock.all.nanos / 1_000,
            "count": lock.all.count,
            "waiters": waiters.collect::<Vec<_>>(),
            "holder_tids": tids(&lock.holders),
            "holders": parts_json(&work, profile),
            "holder_unknown": unseen / 1_000,
        }));
    }
    section.omit(lock_count, max_locks, "lock");
    Explanation { sections: vec![section], json: json.into() }
}

fn sum_locks<'a>(
    selection: &'a Selection<'a>,
    activity: &Activity<'_>,
) -> BTreeMap<LockKey<'a>, Lock<'a>> {
    let mut sites = CallSites::new(selection);
    let mut locks = BTreeMap::<LockKey<'_>, Lock<'_>>::new();
    for (wait, nanos) in selection.kept_waits().filter(|(wait, _)| wait.cause == Cause::Lock) {
        let lock = locks.entry(lock_key(selection.profile, wait)).or_default();
        let task = activity.task_of(wait.thread);
        lock.all.add(task, wait, nanos);
        lock.by_site.entry(sites.of_wait(wait)).or_default().add(task, wait, nanos);
        for span in selection.windows.intersect_in(wait.thread, wait.span.clone()) {
            for (holder, held) in activity.holders_in(task, span) {
                lock.holders.insert(holder);
                lock.held_nanos = lock.held_nanos.saturating_add(length(&held));
                lock.holder_work.add(&mut sites, activity, holder, held);
            }
        }
    }
    locks
}

fn lock_key<'a>(profile: &'a Profile, wait: &Wait) -> LockKey<'a> {
    let thread = profile.thread(wait.thread);
    let call = profile.scheduling.call_of(wait);
    // Python keeps its global lock in several futexes, inside a structure with much else.
    let is_gil = call
        .and_then(|call| call.target.as_ref())
        .is_some_and(|name| name.starts_with("_PyRuntime+"))
        && profile.stacks.ancestry(wait.stack).any(|(_, frame)| {
            profile.code.function_at(frame).name.contains("pthread_cond_timedwait")
        });
    let name = if is_gil {
        Some("Python's GIL".into())
    } else {
        call.and_then(|call| target_name(call, wait.cause))
    };
    let is_address = call.is_some_and(|call| call.target.is_none());
    LockKey {
        name: name.unwrap_or("[unknown lock]".into()),
        program: &thread.program,
        process: is_address.then_some(thread.process),
    }
}

fn describe_tasks(activity: &Activity<'_>, tasks: &BTreeSet<TaskId>) -> String {
    let threads: Vec<_> = tasks.iter().map(|&task| activity.thread(task)).collect();
    let stem =
        |index: usize| threads[index].name.trim_end_matches(|last: char| last.is_ascii_digit());
    let amount = pluralize(threads.len() as u64, "thread");
    match threads[..] {
        [only] => thread_title(only),
        [first, ..] if threads.iter().all(|thread| thread.name == first.name) => {
            format!("{} ({amount})", first.name)
        }
        _ if (1..threads.len()).all(|index| stem(index) == stem(0)) => {
            format!("{}* ({amount})", stem(0))
        }
        _ => amount,
    }
}
