//! The heap's totals, which open a report on it.

use serde_json::{Value, json};
use syscap_format::Pid;

use crate::profile::{Metric, Selection};
use crate::text::{bytes, counted, micros, percent};

/// The sums for blocks and for anonymous mappings.
fn sums(selection: &Selection<'_>, metric: Metric) -> [u64; 2] {
    let sites = selection.profile.heap.sites.iter().zip(&selection.tally.sites);
    sites.fold([0, 0], |mut sums, (site, usage)| {
        let sum = &mut sums[usize::from(site.is_mapping)];
        *sum = usage.value(metric).saturating_add(*sum);
        sums
    })
}

/// In microseconds from the capture's start.
fn peak_time(selection: &Selection<'_>) -> Option<u64> {
    let (peak, (start, _)) = selection.tally.peak_time.zip(selection.profile.facts.time_range)?;
    Some(peak.0.saturating_sub(start.0).max(0) as u64 / 1_000)
}

fn most_resident(selection: &Selection<'_>) -> Option<u64> {
    let counters = &selection.profile.events.counters;
    let resident = counters
        .iter()
        .find(|it| (it.pid, &*it.category, &*it.name) == (Pid::NONE, "Process", "Resident"))?;
    resident.floats().map(|(_, bytes)| bytes as u64).max()
}

pub fn lines(selection: &Selection<'_>) -> Vec<String> {
    let [allocated, allocations, short_lived, peak, leaked] =
        [Metric::Allocated, Metric::Allocations, Metric::ShortLived, Metric::Peak, Metric::Leaked]
            .map(|it| sums(selection, it));
    let blocks = counted(allocations[0], "allocation");
    let mut lines = vec![match selection.profile.facts.heap_interval() {
        0 => format!(
            "Heap: {} in {blocks}, {} short-lived;",
            bytes(allocated[0]),
            percent(short_lived[0], allocations[0])
        ),
        interval => format!(
            "Heap, estimated from a sample for each {}: {} in {blocks};",
            bytes(interval),
            bytes(allocated[0])
        ),
    }];
    lines[0] +=
        &format!(" {} at the peak; {} not freed at exit.", bytes(peak[0]), bytes(leaked[0]));
    if allocations[1] > 0 {
        let (all, at_peak, left) = (bytes(allocated[1]), bytes(peak[1]), bytes(leaked[1]));
        let mappings = counted(allocations[1], "anonymous mapping");
        lines.push(format!(
            "Under [mmap]: {all} in {mappings}; {at_peak} at their own peak; {left} still mapped at exit."
        ));
    }
    let resident = most_resident(selection)
        .map(|most| format!(" The most that was seen resident is {}.", bytes(most)));
    lines.push(match selection.metric {
        Metric::Peak => {
            let when = micros(peak_time(selection).unwrap_or(0));
            format!("Below is what was live at the peak, after {when}.{}", resident.unwrap_or_default())
        }
        Metric::Leaked => "Below is what was not freed at exit. That is not always a leak: a cache that was still in use counts too.".into(),
        Metric::Allocations => "Below is the number of allocations.".into(),
        Metric::ShortLived => "Below are the blocks that their thread freed before it allocated another.".into(),
        _ => "Below are the bytes that were allocated.".into(),
    });
    lines
}

pub fn to_json(selection: &Selection<'_>) -> Value {
    let facts = &selection.profile.facts;
    if !facts.has_heap() {
        return Value::Null;
    }
    let [blocks, mappings] = [0, 1].map(|kind| {
        let metrics = [Metric::Allocated, Metric::Allocations, Metric::Peak, Metric::Leaked];
        Value::from_iter(metrics.map(|metric| (metric.name(), sums(selection, metric)[kind])))
    });
    json!({
        "interval": facts.heap_interval(),
        "blocks": blocks,
        "mappings": mappings,
        "short_lived": (facts.heap_interval() == 0).then(|| sums(selection, Metric::ShortLived)[0]),
        "peak_time": peak_time(selection),
        "most_resident": most_resident(selection),
    })
}
