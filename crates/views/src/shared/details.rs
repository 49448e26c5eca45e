//! Lists how a capture was recorded and what it contains.

use syscap_base::text::{bytes, count, micros, pluralize};
use syscap_capture::describe_method;
use syscap_profile::CaptureInfo;

/// Returns pairs of a label and a value. A row with an empty label continues the row before it.
pub fn details(info: &CaptureInfo) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    let mut add_row = |label, value: &str| rows.push((label, value.to_owned()));
    // The header of an imported file has the time of the import, and not that of the recording.
    let is_imported = info.recordings().next().is_some_and(|first| first.is_imported);
    add_row(if is_imported { "Imported" } else { "Started" }, &info.wall_time);
    if !is_imported || info.duration_micros() > 0 {
        add_row("Length", &micros(info.duration_micros()));
    }
    for part in &info.parts {
        let Some(info) = &part.recording else {
            add_row("Recorded", "by another program, which does not say how");
            continue;
        };
        add_row("Target", &info.target);
        if info.is_imported {
            add_row("Recorded", &describe_method(info));
            continue;
        }
        add_row("Recorded", &format!("by syscap {} {}", info.recorder, describe_method(info)));
        add_row(
            "Machine",
            &format!("{}, Linux {} on {}", info.host, info.kernel_release, info.architecture),
        );
        for (key, value) in &info.labels {
            add_row("Label", &format!("{key}={value}"));
        }
        match part.end.map(|end| end.exit_status) {
            Some(Some(status)) => add_row("Ended", &format!("with exit status {status}")),
            Some(None) => add_row("Ended", "cleanly"),
            None => add_row("Ended", "not cleanly; the last moments are missing"),
        }
        for note in &info.notes {
            add_row("Note", note);
        }
    }

    let lost = format!(
        "{}, {}",
        pluralize(info.loss.samples, "sample"),
        pluralize(info.loss.all_events(), "other event")
    );
    add_row("Lost", if info.tracks_losses() { &lost } else { "not counted" });

    let frame_counts = info.counts.iter().filter(|&(_, frames)| frames > 0);
    for ((kind, frames), label) in frame_counts.zip(first_row_only("Capture frames")) {
        add_row(label, &format!("{:>11}  {}", count(frames), kind.name()));
    }
    for ((path, &size), label) in info.embedded_files.iter().zip(first_row_only("Embedded")) {
        add_row(label, &format!("{:>11}  {path}", bytes(size)));
    }
    for warning in &info.warnings {
        add_row("Warning", warning);
    }
    rows
}

/// Yields `label`, and then empty labels without end.
fn first_row_only(label: &'static str) -> impl Iterator<Item = &'static str> {
    std::iter::once(label).chain(std::iter::repeat(""))
}
