//! Encodes logs and counters for the page.

use serde_json::{Value, json};
use syscap_format::Pid;
use syscap_profile::{Selection, Sender};

use super::columns::Columns;
use super::rows::page_time;
use crate::shared::time::micros_since_start;

const MAX_LOGS: usize = 100_000;
/// A counter's values are split into at most this many buckets, and each keeps its maximum.
const MAX_COUNTER_POINTS: usize = 4_000;

pub fn pid_and_tid(sender: Sender) -> [i32; 2] {
    [sender.pid.0, sender.tid.map_or(0, |tid| tid.0)]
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
        let times = buckets.clone().map(|bucket| page_time(info, bucket[0].0));
        let maxima =
            buckets.map(|bucket| bucket.iter().map(|&(_, value)| value).fold(f64::MIN, f64::max));
        counters.push(json!({
            "name": format!("{}/{}", counter.category, counter.name),
            "isBytes": counter.is_bytes(),
            "isSystemWide": is_system_wide,
            "time": columns.nearby_nanos(times),
            "value": columns.floats(maxima),
        }));
    }
    counters.into()
}
