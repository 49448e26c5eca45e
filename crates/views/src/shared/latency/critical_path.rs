//! The critical-path view: the processes and threads that set the elapsed time, and the serial phases.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use syscap_base::text::{micros, nanos, percent, pluralize};
use syscap_format::Nanos;
use syscap_profile::{Activity, CriticalPath, Parallelism, Selection, TaskId, length, overlap};

use super::breakdown::{Breakdown, Part, describe_rest, parts_json};
use super::{Explanation, Section, time_cell};
use crate::shared::call_site::CallSites;
use crate::shared::calls::thread_title;
use crate::shared::shorten::shorten_command;
use crate::shared::time::micros_since_start;

const COMMAND_COLUMNS: usize = 60;
/// Unless all rows are requested, a task or a part needs this fraction of the path to get a row.
const MIN_SHARE_DIVISOR: u64 = 100;
const MAX_PARTS: usize = 2;

/// The time of one task on the path.
struct TaskTime<'a> {
    task: TaskId,
    /// The time from the start of its first step to the end of its last.
    extent: Range<Nanos>,
    nanos: u64,
    parts: Vec<Part<'a>>,
}

pub fn explain<'a>(
    selection: &'a Selection<'a>,
    activity: &Activity<'_>,
    max_tasks: usize,
) -> Explanation {
    let profile = selection.profile;
    let Some(path) = CriticalPath::new(selection, activity) else {
        let section =
            Section { notes: vec!["No thread passes the filters.".into()], ..Section::default() };
        return Explanation { sections: vec![section], json: Value::Null };
    };
    let parallelism = Parallelism::new(activity, &path.span);
    let elapsed = length(&path.span);
    let start_of = |span: &Range<Nanos>| micros_since_start(&profile.info, span.start);
    let cells = |span: &Range<Nanos>, time| {
        [micros(start_of(span) as u64), nanos(time), percent(time, elapsed)]
    };
    let sites = &mut CallSites::new(selection);

    let mut chain =
        Section::new(&["Start", "Time", "Share", "Process or thread on the critical path"]);
    chain.notes = notes(selection, &path, &parallelism);
    let mut tasks = task_times(sites, activity, &path, &path.span);
    let task_count = tasks.len();
    let shows_all = max_tasks == usize::MAX;
    let is_notable = |time: u64| shows_all || time >= elapsed / MIN_SHARE_DIVISOR;
    tasks.retain(|task| is_notable(task.nanos));
    tasks.truncate(max_tasks);
    tasks.sort_by_key(|task| task.extent.start);
    for TaskTime { task, extent, nanos, parts } in &tasks {
        chain.heading(&cells(extent, *nanos), describe_task(activity, *task), Some(extent.clone()));
        let shown = parts.iter().take(if shows_all { usize::MAX } else { MAX_PARTS });
        let (shown, rest) = parts.split_at(shown.take_while(|part| is_notable(part.nanos)).count());
        for part in shown {
            chain.detail(&[String::new(), time_cell(part.nanos)], part.describe(profile));
        }
        if let Some((time, text)) = describe_rest(rest).filter(|(time, _)| is_notable(*time)) {
            chain.detail(&[String::new(), time_cell(time)], text);
        }
    }
    chain.omit(task_count, tasks.len(), "thread");

    let mut serial = Section::new(&["Start", "Time", "Share", "Mean threads", "Serial phase"]);
    let mut phases = Vec::new();
    for phase in &parallelism.serial_phases {
        let main = task_times(sites, activity, &path, &phase.span).into_iter().next();
        let text = main.as_ref().map(|main| describe_task(activity, main.task)).unwrap_or_default();
        let figures =
            [&cells(&phase.span, length(&phase.span))[..], &[format!("{:.1}", phase.threads)]]
                .concat();
        serial.heading(&figures, text, Some(phase.span.clone()));
        if let Some(part) = main.as_ref().and_then(|main| main.parts.first()) {
            serial.detail(&[String::new(), time_cell(part.nanos)], part.describe(profile));
        }
        phases.push(json!({
            "start": start_of(&phase.span),
            "time": length(&phase.span) / 1_000,
            "threads": phase.threads,
            "tid": main.map(|main| activity.thread(main.task).tid.0),
        }));
    }
    if phases.is_empty() {
        serial.notes.push("There is no serial phase.".into());
    }

    let tasks = tasks.iter().map(|time| {
        let thread = activity.thread(time.task);
        let process = profile.process(thread.process);
        json!({
            "pid": process.pid.0,
            "tid": thread.tid.0,
            "name": &*thread.name,
            "command": &*process.command_line,
            "start": start_of(&time.extent),
            "time": time.nanos / 1_000,
            "parts": parts_json(&time.parts, profile),
        })
    });
    let steps = path.steps.iter().map(|step| {
        json!({ "tid": activity.thread(step.task).tid.0, "start": start_of(&step.span), "time": length(&step.span) as f64 / 1e3 })
    });
    let json = json!({
        "elapsed": elapsed / 1_000,
        "parallelism": parallelism.running,
        "runnable": parallelism.runnable,
        "inferred_links": path.inferred_links,
        "threads": tasks.collect::<Vec<_>>(),
        "steps": steps.collect::<Vec<_>>(),
        "serial_phases": phases,
    });
    Explanation { sections: vec![chain, serial], json }
}

fn notes(selection: &Selection<'_>, path: &CriticalPath, parallelism: &Parallelism) -> Vec<String> {
    let mut notes = vec![format!(
        "Elapsed time: {}. Average parallelism: {:.2} threads on a CPU, and {:.2} waiting for one.",
        nanos(length(&path.span)),
        parallelism.running,
        parallelism.runnable
    )];
    if selection.profile.info.run_starts.len() > 1 {
        notes.push("The path is that of the last run.".into());
    }
    if path.inferred_links > 0 {
        let links = pluralize(path.inferred_links, "link");
        notes.push(format!(
            "The path has {links} between threads that syscap inferred from their timing."
        ));
    }
    notes
}

/// The tasks that are on the path within `span`, with the longest time first.
fn task_times<'a>(
    sites: &mut CallSites<'a>,
    activity: &Activity<'_>,
    path: &CriticalPath,
    span: &Range<Nanos>,
) -> Vec<TaskTime<'a>> {
    let mut sums = BTreeMap::<TaskId, (Range<Nanos>, u64, Breakdown<'_>)>::new();
    for step in &path.steps {
        let part = overlap(&step.span, span);
        if !part.is_empty() {
            let (extent, nanos, breakdown) =
                sums.entry(step.task).or_insert_with(|| (part.clone(), 0, Breakdown::default()));
            extent.end = part.end;
            *nanos += length(&part);
            breakdown.add(sites, activity, step.task, part);
        }
    }
    let times = sums.into_iter().map(|(task, (extent, nanos, breakdown))| TaskTime {
        task,
        extent,
        nanos,
        parts: breakdown.into_parts(),
    });
    let mut times: Vec<_> = times.collect();
    times.sort_by_key(|time| Reverse(time.nanos));
    times
}

/// A process is followed by its parent, since that is often the script or the rule that the user knows.
fn describe_task(activity: &Activity<'_>, task: TaskId) -> String {
    let profile = activity.profile;
    let thread = activity.thread(task);
    let process = profile.process(thread.process);
    let mut text = shorten_command(&process.command_line, COMMAND_COLUMNS);
    if thread.tid != process.pid.into() {
        text = format!("thread {} of {text}", thread_title(thread));
    }
    if let Some(parent) = process
        .parent
        .map(|parent| profile.process(parent))
        .filter(|parent| parent.parent.is_some())
    {
        text += &format!(" < {}", shorten_command(&parent.command_line, COMMAND_COLUMNS));
    }
    text
}
