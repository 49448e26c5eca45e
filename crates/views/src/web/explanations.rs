//! Encodes the views that explain elapsed time. They are computed here, for the page's whole selection.

use serde_json::{Value, json};
use syscap_profile::{Activity, Metric, Selection};

use crate::shared::latency::{Explanation, Section, critical_path, locks, slowest, syscalls};
use crate::shared::time::micros_since_start;

const MAX_HEADINGS: usize = 200;

/// Returns the sections of each view for which the capture has data, by the view's name.
pub fn encode(selection: &Selection<'_>) -> Value {
    let profile = selection.profile;
    let has_waits = profile.info.has_waits();
    let has_marks = !profile.events.marks.is_empty();
    let has_calls = has_waits || profile.info.recordings().any(|recording| recording.kernel);
    let mut views = json!({});
    if !has_calls && !has_marks {
        return views;
    }
    let wall = &selection.with_metric(Metric::Wall);
    let mut add = |name: &str, explanation: Explanation| {
        views[name] =
            explanation.sections.iter().map(|section| section_json(selection, section)).collect();
    };
    if has_calls {
        add("syscalls", syscalls::explain(wall, MAX_HEADINGS));
    }
    let activity = (has_waits || has_marks).then(|| Activity::new(profile));
    if let Some(activity) = activity.as_ref().filter(|_| has_waits) {
        add("locks", locks::explain(wall, activity, MAX_HEADINGS));
        add("critical-path", critical_path::explain(wall, activity, MAX_HEADINGS));
    }
    if let Some(activity) = activity.as_ref().filter(|_| has_marks) {
        add("slowest", slowest::explain(wall, activity, MAX_HEADINGS));
    }
    views
}

fn section_json(selection: &Selection<'_>, section: &Section) -> Value {
    let micros = |time| micros_since_start(&selection.profile.info, time);
    let rows = section.rows.iter().map(|row| {
        let span = row.span.as_ref().map(|span| [micros(span.start), micros(span.end)]);
        json!({ "kind": <&str>::from(row.kind), "figures": row.figures, "text": row.text, "span": span })
    });
    json!({ "notes": section.notes, "titles": section.titles, "rows": rows.collect::<Vec<_>>() })
}
