//! Marks, logs and counters for the page.

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_format::{Nanos, Pid};

use super::columns::Columns;
use crate::profile::{Mark, Selection, Sender};

/// With more marks than this, those of nearly the same time and length come as one with a count.
const MOST_MARKS: usize = 300_000;
const MOST_MESSAGES: usize = 50_000;
const MOST_LOGS: usize = 100_000;
/// A counter keeps its highest value in each of about so many stretches.
const POINTS: usize = 4_000;

/// In microseconds from the capture's start.
pub fn micros(selection: &Selection<'_>, time: Nanos) -> f64 {
    time.0.saturating_sub(selection.profile.facts.time_range.unwrap_or_default().0.0) as f64 / 1e3
}

fn ids(sender: Sender) -> [i32; 2] {
    [sender.pid.0, sender.tid.map_or(0, |tid| tid.0)]
}

/// By kind, and then by length, so that the page finds a percentile by counting.
pub fn marks(selection: &Selection<'_>, columns: &mut Columns) -> Value {
    let (events, count) = (&selection.profile.events, selection.marks().count());
    // Each with how many it stands for, and the sum of their lengths.
    let (mut rows, mut groups) = (Vec::<(&Mark, i32, f64)>::new(), HashMap::default());
    let step = (selection.profile.facts.duration_nanos().0 / 500).max(1);
    for mark in selection.marks() {
        let length = mark.duration.0 as f64;
        let group =
            || (mark.kind, mark.sender, mark.start.0 / step, (length.ln_1p() * 50.0) as u32);
        let index = if count > MOST_MARKS {
            *groups.entry(group()).or_insert(rows.len())
        } else {
            rows.len()
        };
        match rows.get_mut(index) {
            Some((_, count, sum)) => (*count, *sum) = (*count + 1, *sum + length),
            None => rows.push((mark, 1, length)),
        }
    }
    rows.sort_unstable_by_key(|(mark, ..)| (mark.kind, mark.duration));
    let messages = rows
        .iter()
        .filter(|_| count <= MOST_MESSAGES)
        .map(|row| crate::text::at_most_bytes(events.message(row.0).into(), 300));
    json!({
        "kinds": events.mark_kinds.iter().map(|(group, name)| format!("{group}/{name}")).collect::<Vec<_>>(),
        "senders": events.senders.iter().map(|&sender| ids(sender)).collect::<Vec<_>>(),
        "kind": columns.integers(rows.iter().map(|row| row.0.kind as i32)),
        "sender": columns.integers(rows.iter().map(|row| row.0.sender as i32)),
        "count": columns.integers(rows.iter().map(|row| row.1)),
        "start": columns.floats(rows.iter().map(|row| micros(selection, row.0.start))),
        "length": columns.floats(rows.iter().map(|&(_, count, sum)| sum / f64::from(count) / 1e3)),
        "messages": messages.collect::<Vec<_>>(),
    })
}

pub fn logs(selection: &Selection<'_>) -> Value {
    let mut all = selection.logs();
    let kept = all.by_ref().take(MOST_LOGS).map(|log| {
        json!({ "time": micros(selection, log.time), "sender": ids(log.sender), "level": log.level(), "domain": log.domain, "message": log.message })
    });
    json!({ "rows": kept.collect::<Vec<_>>(), "leftOut": all.count() })
}

pub fn counters(selection: &Selection<'_>, columns: &mut Columns) -> Value {
    let all = selection
        .profile
        .events
        .counters
        .iter()
        .filter(|it| it.pid == Pid::NONE || selection.filter.keeps_process(it.pid));
    let counters = all.filter_map(|counter| {
        let values: Vec<_> = counter.floats().filter(|(time, _)| selection.windows.contains(*time)).collect();
        let is_machines = counter.pid == Pid::NONE && counter.category != "Process";
        values.iter().find(|(_, value)| *value != 0.0 || !is_machines)?;
        let stretches = values.chunks(values.len().div_ceil(POINTS));
        Some(json!({
            "name": format!("{}/{}", counter.category, counter.name),
            "isBytes": counter.is_bytes(),
            "isMachines": is_machines,
            "time": columns.floats(stretches.clone().map(|values| micros(selection, values[0].0))),
            "value": columns.floats(stretches.map(|values| values.iter().map(|it| it.1).fold(f64::MIN, f64::max))),
        }))
    });
    counters.collect()
}
