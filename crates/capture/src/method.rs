//! Describes in words how a capture was recorded.

use crate::metadata::{RecordingInfo, WALL_CLOCK};

/// Returns a phrase that can follow "recording" or "recorded", such as "with perf at 1030 Hz".
pub fn describe_method(recording: &RecordingInfo) -> String {
    let heap = recording
        .heap_interval
        .map(|it| if it == 0 { ", every allocation" } else { ", sampled allocations" });
    format!(
        "{}{}{}",
        describe_sampling(recording),
        if recording.waits { ", waits" } else { "" },
        heap.unwrap_or_default()
    )
}

fn describe_sampling(recording: &RecordingInfo) -> String {
    if recording.period == 0 && recording.is_imported {
        return format!("as {}", recording.sampler);
    }
    if recording.period == 0 {
        return "without samples".into();
    }
    let rate = match recording.period {
        period if recording.is_cpu_time => format!("at {:.0} Hz", 1e9 / period as f64),
        period if recording.event == WALL_CLOCK => {
            format!("at {:.0} Hz of real time", 1e9 / period as f64)
        }
        1 => format!("at one sample per {} event", recording.event),
        period => format!(
            "at one sample per {} {} events",
            syscap_base::text::count(period),
            recording.event
        ),
    };
    let stacks = if recording.kernel { "user and kernel stacks" } else { "user stacks" };
    let by = if recording.unwind == "fp" { " by frame pointers" } else { "" };
    let sampler = match &*recording.sampler {
        "signal" => "signals",
        "self" => "its own profiler",
        other => other,
    };
    format!("with {sampler} {rate}, {stacks}{by}")
}
