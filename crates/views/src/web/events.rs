//! Encodes marks, logs and counters for the page.

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::truncate_bytes;
use syscap_format::Pid;
use syscap_profile::{Mark, Selection, Sender};

use super::columns::Columns;
use crate::shared::time::micros_since_start;

/// With more marks than this, marks of nearly the same start and duration are merged into one row.
const MAX_UNMERGED_MARKS: usize = 300_000;
/// With more marks than this, their messages are omitted.
const MAX_MARKS_WITH_MESSAGES: usize = 50_000;
const MAX_MESSAGE_BYTES: usize = 300;
const MAX_LOGS: usize = 100_000;
/// A counter's values are split into at most this many buckets, and each keeps its maximum.
const MAX_COUNTER_POINTS: usize = 4_000;

/// One or more similar marks.
struct MarkRow<'a> {
    first: &'a Mark,
    count: i32,
    total_nanos: f64,
}

fn pid_and_tid(sender: Sender) -> [i32; 2] {
    [sender.pid.0, sender.tid.map_or(0, |tid| tid.0)]
}

/// The rows are sorted by kind and then by duration, so the page finds a percentile by counting.
pub fn marks(selection: &Selection<'_>, columns: &mut Columns) -> Value {
    let info = &selection.profile.info;
    let events = &selection.profile.events;
    let mark_count = selection.marks().count();
    let time_step = (info.duration_nanos().0 / 500).max(1);
    let mut rows = Vec::<MarkRow<'_>>::new();
    let mut row_of_bucket = HashMap::default();
    for mark in selection.marks() {
        let nanos = mark.duration.0 as f64;
        let mut index = rows.len();
        if mark_count > MAX_UNMERGED_MARKS {
            // The durations in one bucket differ by at most about 2%.
            let duration_bucket = (nanos.ln_1p() * 50.0) as u32;
            let bucket = (mark.kind, mark.sender, mark.start.0 / time_step, duration_bucket);
            index = *row_of_bucket.entry(bucket).or_insert(index);
        }
        if let Some(row) = rows.get_mut(index) {
            row.count += 1;
            row.total_nanos += nanos;
        } else {
            rows.push(MarkRow { first: mark, count: 1, total_nanos: nanos });
        }
    }
    rows.sort_unstable_by_key(|row| (row.first.kind, row.first.duration));

    let kinds = events.mark_kinds.iter().map(|(group, name)| format!("{group}/{name}"));
    let starts = rows.iter().map(|row| micros_since_start(info, row.first.start));
    let mean_durations = rows.iter().map(|row| row.total_nanos / f64::from(row.count) / 1e3);
    let messages = rows
        .iter()
        .filter(|_| mark_count <= MAX_MARKS_WITH_MESSAGES)
        .map(|row| truncate_bytes(events.message(row.first).into(), MAX_MESSAGE_BYTES));
    json!({
        "kinds": kinds.collect::<Vec<_>>(),
        "senders": events.senders.iter().copied().map(pid_and_tid).collect::<Vec<_>>(),
        "kind": columns.integers(rows.iter().map(|row| row.first.kind as i32)),
        "sender": columns.integers(rows.iter().map(|row| row.first.sender as i32)),
        "count": columns.integers(rows.iter().map(|row| row.count)),
        "start": columns.floats(starts),
        "length": columns.floats(mean_durations),
        "messages": messages.collect::<Vec<_>>(),
    })
}

pub fn logs(selection: &Selection<'_>) -> Value {
    let mut logs = selection.logs();
    let rows = logs.by_ref().take(MAX_LOGS).map(|log| {
        json!({
            "time": micros_since_start(&selection.profile.info, log.time),
            "sender": pid_and_tid(log.sender),
            "level": log.level(),
            "domain": log.domain,
            "message": log.message,
        })
    });
    json!({ "rows": rows.collect::<Vec<_>>(), "omitted": logs.count() })
}

pub fn counters(selection: &Selection<'_>, columns: &mut Columns) -> Value {
    let info = &selection.profile.info;
    let mut counters = Vec::new();
    for counter in &selection.profile.events.counters {
        if counter.pid != Pid::NONE && !selection.filter.keeps_process(counter.pid) {
            continue;
        }
        let values: Vec<_> =
            counter.floats().filter(|(time, _)| selection.windows.contains(*time)).collect();
        let is_system_wide = counter.pid == Pid::NONE && counter.category != "Process";
        if values.is_empty() || (is_system_wide && values.iter().all(|&(_, value)| value == 0.0)) {
            continue;
        }
        let buckets = values.chunks(values.len().div_ceil(MAX_COUNTER_POINTS));
        let times = buckets.clone().map(|bucket| micros_since_start(info, bucket[0].0));
        let maxima =
            buckets.map(|bucket| bucket.iter().map(|&(_, value)| value).fold(f64::MIN, f64::max));
        counters.push(json!({
            "name": format!("{}/{}", counter.category, counter.name),
            "isBytes": counter.is_bytes(),
            "isSystemWide": is_system_wide,
            "time": columns.floats(times),
            "value": columns.floats(maxima),
        }));
    }
    counters.into()
}
