//! How a capture was recorded, and what it holds.

use crate::profile::Facts;
use crate::text;

/// Each with its title, which is empty if it goes on from the one before.
pub fn details(facts: &Facts) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    let mut row = |title, value: &str| rows.push((title, value.to_owned()));
    row("Started", &facts.wall_time);
    row("Length", &text::micros(facts.duration()));
    for part in &facts.parts {
        let Some(it) = &part.recording else {
            row("Recorded", "by another program, which does not say how");
            continue;
        };
        row("Target", &it.target);
        if it.is_imported {
            row("Recorded", &it.method());
            continue;
        }
        row("Recorded", &format!("by syscap {} {}", it.recorder, it.method()));
        row("Machine", &format!("{}, Linux {} on {}", it.host, it.kernel_release, it.architecture));
        it.labels.iter().for_each(|(key, value)| row("Label", &format!("{key}={value}")));
        match part.end.map(|end| end.exit_status) {
            Some(Some(status)) => row("Ended", &format!("with exit status {status}")),
            Some(None) => row("Ended", "in order"),
            None => row("Ended", "not in order; its last moments are missing"),
        }
        it.notes.iter().for_each(|note| row("Note", note));
    }
    let (samples, events) = (facts.loss.samples, facts.loss.all_events());
    let lost =
        format!("{}, {}", text::counted(samples, "sample"), text::counted(events, "other event"));
    row("Lost", if facts.is_accounted() { &lost } else { "not counted" });
    let mut titles = std::iter::once("Frames").chain(std::iter::repeat(""));
    for ((kind, count), title) in
        facts.counts.iter().filter(|&(_, count)| count > 0).zip(&mut titles)
    {
        row(title, &format!("{:>11}  {}", text::count(count), kind.name()));
    }
    let titles = std::iter::once("Embedded").chain(std::iter::repeat(""));
    for ((path, &size), title) in facts.files.iter().zip(titles) {
        row(title, &format!("{:>11}  {path}", text::bytes(size)));
    }
    facts.warnings.iter().for_each(|warning| row("Warning", warning));
    rows
}
