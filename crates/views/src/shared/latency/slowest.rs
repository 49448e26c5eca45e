//! The slowest view: single marks, each split into running and waits.

use std::cmp::Reverse;

use serde_json::json;
use syscap_base::text::{micros, nanos, truncate};
use syscap_capture::waits::Cause;
use syscap_profile::{Activity, Mark, Selection, Sender, TaskId, length};

use super::breakdown::{Breakdown, Part, State, describe_rest, parts_json};
use super::{Explanation, Section, max_details, time_cell};
use crate::shared::call_site::{CallSite, CallSites};
use crate::shared::calls::thread_title;
use crate::shared::time::micros_since_start;

const MAX_MESSAGE_COLUMNS: usize = 200;
/// Unless all rows are requested, a part needs this fraction of its mark to get a row.
const MIN_SHARE_DIVISOR: u64 = 50;

pub fn explain<'a>(
    selection: &'a Selection<'a>,
    activity: &Activity<'_>,
    max_marks: usize,
) -> Explanation {
    let profile = selection.profile;
    let events = &profile.events;
    let mut marks: Vec<_> = selection.listed_marks().collect();
    let mark_count = marks.len();
    let rank = |mark: &&Mark| (Reverse(mark.duration), mark.start);
    if max_marks < mark_count {
        marks.select_nth_unstable_by_key(max_marks, rank);
        marks.truncate(max_marks);
    }
    marks.sort_by_key(rank);

    let mut section = Section::new(&["Time", "Start", "Mark, and below it where its time went"]);
    if marks.is_empty() {
        section.notes.push(
            if events.marks.is_empty() {
                "The capture has no marks."
            } else {
                "No marks pass the filters."
            }
            .into(),
        );
    } else if !profile.info.has_waits() {
        section.notes.push("Record with --waits to see why a thread was not on a CPU.".into());
    }
    let mut sites = CallSites::new(selection);
    let mut json = Vec::new();
    for mark in marks {
        let (group, name) = &events.mark_kinds[mark.kind as usize];
        let sender = events.sender(mark.sender);
        let task = task_of(activity, sender, mark);
        let message = events.message(mark);
        let start = micros_since_start(&profile.info, mark.start);
        let duration = length(&mark.span());
        let [parts, holder_parts] = split(&mut sites, activity, mark);

        let thread = match (task, sender.tid) {
            (Some(task), _) => thread_title(activity.thread(task)),
            (None, Some(tid)) => format!("thread {tid}"),
            (None, None) => format!("an unknown thread of process {}", sender.pid),
        };
        let title = format!("{group}/{name} {}", truncate(&message, MAX_MESSAGE_COLUMNS));
        section.heading(
            &[nanos(duration), micros(start as u64)],
            format!("{}, on {thread}", title.trim_end()),
            Some(mark.span()),
        );
        let is_notable = |part: &&Part<'_>| {
            max_marks == usize::MAX || part.nanos >= duration / MIN_SHARE_DIVISOR
        };
        let mut holders = holder_parts.iter().filter(is_notable).take(max_details(max_marks));
        let shown: Vec<_> = parts.iter().filter(is_notable).take(max_details(max_marks)).collect();
        for part in &shown {
            section.detail(&[time_cell(part.nanos)], part.describe(profile));
            if part.state == State::Waiting(Cause::Lock) {
                for part in holders.by_ref() {
                    section.detail(
                        &[],
                        format!(
                            "meanwhile the holder spent {} {}",
                            nanos(part.nanos),
                            part.describe(profile)
                        ),
                    );
                }
            }
        }
        if let Some((time, text)) = describe_rest(&parts[shown.len()..]) {
            section.detail(&[time_cell(time)], text);
        }
        json.push(json!({
            "group": group,
            "name": name,
            "message": message,
            "pid": sender.pid.0,
            "tid": sender.tid.map(|tid| tid.0),
            "start": start,
            "duration": duration as f64 / 1e3,
            "parts": parts_json(&parts, profile),
            "holders": parts_json(&holder_parts, profile),
        }));
    }
    section.omit(mark_count, max_marks, "mark");
    Explanation { sections: vec![section], json: json.into() }
}

fn task_of(activity: &Activity<'_>, sender: Sender, mark: &Mark) -> Option<TaskId> {
    activity.find(Some(sender.pid), sender.tid?, mark.span().end)
}

/// Returns the parts of the mark's own time, and those of the holders of the locks that it waited for.
fn split<'a>(
    sites: &mut CallSites<'a>,
    activity: &Activity<'_>,
    mark: &Mark,
) -> [Vec<Part<'a>>; 2] {
    let events = &activity.profile.events;
    let stretches = match events.suspended_stretches(mark) {
        Some(stretches) => {
            stretches.iter().map(|stretch| (stretch.sender, stretch.span.clone())).collect()
        }
        None => vec![(mark.sender, mark.span())],
    };
    let mut own = Breakdown::default();
    let mut holders = Breakdown::default();
    let mut suspended = length(&mark.span());
    for (sender, span) in stretches {
        suspended = suspended.saturating_sub(length(&span));
        if let Some(task) = task_of(activity, events.sender(sender), mark) {
            own.add(sites, activity, task, span.clone());
            holders.add_holders(sites, activity, task, span);
        }
    }
    own.add_other(State::Suspended, CallSite::default(), suspended);
    [own, holders].map(Breakdown::into_parts)
}
