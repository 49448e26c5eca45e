//! Summarises the heap for a report's header, as sentences and as JSON.

use serde_json::{Value, json};
use syscap_base::text::{bytes, micros, percent, pluralize};
use syscap_format::Pid;
use syscap_profile::{Metric, Process, Selection};

use super::time::nanos_since_start;

/// A metric's total, split by the kind of allocation.
#[derive(Default)]
struct Totals {
    /// The total for blocks from the allocator.
    blocks: u64,
    /// The total for anonymous mappings.
    mappings: u64,
}

fn totals(selection: &Selection<'_>, metric: Metric) -> Totals {
    let mut totals = Totals::default();
    for (site, usage) in selection.profile.heap.sites.iter().zip(&selection.heap_summary.sites) {
        let total = if site.is_mapping { &mut totals.mappings } else { &mut totals.blocks };
        *total = total.saturating_add(usage.value(metric));
    }
    totals
}

/// The time of the high-water mark, in microseconds from the capture's start.
fn peak_time(selection: &Selection<'_>) -> Option<u64> {
    let info = &selection.profile.info;
    let peak = selection.heap_summary.peak_time.filter(|_| info.time_range.is_some())?;
    Some(nanos_since_start(info, peak).max(0) as u64 / 1_000)
}

/// The largest resident set size that the recorder observed, in bytes.
fn max_resident(selection: &Selection<'_>) -> Option<u64> {
    let resident = selection.profile.events.counters.iter().find(|counter| {
        counter.pid == Pid::NONE && counter.category == "Process" && counter.name == "Resident"
    })?;
    resident.floats().map(|(_, bytes)| bytes as u64).max()
}

pub fn summary_lines(selection: &Selection<'_>) -> Vec<String> {
    let allocated = totals(selection, Metric::Allocated);
    let allocations = totals(selection, Metric::Allocations);
    let peak = totals(selection, Metric::Peak);
    let leaked = totals(selection, Metric::Leaked);

    let volume =
        format!("{} in {}", bytes(allocated.blocks), pluralize(allocations.blocks, "allocation"));
    let start = match selection.profile.info.heap_interval() {
        0 => {
            let short_lived = totals(selection, Metric::ShortLived).blocks;
            format!("Heap: {volume}, {} short-lived", percent(short_lived, allocations.blocks))
        }
        interval => format!("Heap, estimated from a sample for each {}: {volume}", bytes(interval)),
    };
    let mut lines = vec![format!(
        "{start}; {} at the peak; {} not freed at exit.",
        bytes(peak.blocks),
        bytes(leaked.blocks)
    )];
    if allocations.mappings > 0 {
        // An interpreter's own mappings count towards its script, without the marker.
        let title = if selection.hides_interpreter { "With mmap" } else { "Under [mmap]" };
        lines.push(format!(
            "{title}: {} in {}; {} at their own peak; {} still mapped at exit.",
            bytes(allocated.mappings),
            pluralize(allocations.mappings, "anonymous mapping"),
            bytes(peak.mappings),
            bytes(leaked.mappings)
        ));
    }
    lines
}

/// Says what the table below the header shows.
pub fn table_caption(selection: &Selection<'_>) -> String {
    match selection.metric {
        Metric::Peak => {
            let time = micros(peak_time(selection).unwrap_or(0));
            let mut caption = format!("Below is what was live at the peak, after {time}.");
            if let Some(resident) = max_resident(selection) {
                caption += &format!(" The largest resident size seen was {}.", bytes(resident));
            }
            caption
        }
        Metric::Leaked if has_finished_script(selection) => "Below is what was not freed at exit. An interpreter frees \
            its script's objects as it exits, so a growing list or cache is missing here. --metric peak shows it, and \
            so does a recording that -d ends earlier."
            .into(),
        Metric::Leaked => "Below is what was not freed at exit. That is not always a leak: a \
            cache that was still in use counts too."
            .into(),
        Metric::Allocations => "Below is the number of allocations.".into(),
        Metric::ShortLived => {
            "Below are the blocks that their thread freed before it allocated another.".into()
        }
        _ => "Below are the bytes that were allocated.".into(),
    }
}

fn has_finished_script(selection: &Selection<'_>) -> bool {
    let profile = selection.profile;
    let has_exited = |process: &Process| process.end.is_some() || !process.is_confirmed;
    profile.code.has_scripts() && profile.processes.iter().all(has_exited)
}

pub fn to_json(selection: &Selection<'_>) -> Value {
    let info = &selection.profile.info;
    if !info.has_heap() {
        return Value::Null;
    }
    let mut blocks = json!({});
    let mut mappings = json!({});
    for metric in [Metric::Allocated, Metric::Allocations, Metric::Peak, Metric::Leaked] {
        let totals = totals(selection, metric);
        blocks[metric.name()] = totals.blocks.into();
        mappings[metric.name()] = totals.mappings.into();
    }
    let is_sampled = info.heap_interval() > 0;
    json!({
        "interval": info.heap_interval(),
        "blocks": blocks,
        "mappings": mappings,
        "short_lived": (!is_sampled).then(|| totals(selection, Metric::ShortLived).blocks),
        "peak_time": peak_time(selection),
        "most_resident": max_resident(selection),
    })
}
