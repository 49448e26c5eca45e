//! Encodes a comparison for the page, as a profile without times whose two threads are the two sides.

use serde_json::{Value, json};
use syscap_profile::diff::Diff;

use super::columns::Columns;
use crate::shared::shorten::shorter_names;

/// The wording and the verdicts of a comparison.
pub struct ComparisonText<'a> {
    pub title: &'a str,
    /// The titles of the profiles before and after.
    pub sides: &'a [String; 2],
    /// The sentence about the change in the total.
    pub summary: &'a str,
    /// The sentence about the noise.
    pub noise_note: &'a str,
    /// What `diff --json` prints, with every function.
    pub report: Value,
}

pub fn encode(diff: &Diff, text: &ComparisonText<'_>) -> Vec<u8> {
    let mut columns = Columns::default();
    let sides = diff.self_values.each_ref().map(|values| {
        let rows = (0..).zip(values.iter().copied()).filter(|&(_, value)| value > 0.0);
        rows.collect::<Vec<(i32, f64)>>()
    });
    let rows = || sides.iter().flatten();
    let first_rows = [0, sides[0].len(), rows().count()].map(|row| row as i32);
    let metric = json!({
        "name": diff.metric.name(),
        "unit": diff.metric.unit().name(),
        "isTimed": false,
        "step": 0,
        "firstRow": columns.integers(first_rows.into_iter()),
        "start": columns.nanos(rows().map(|_| 0)),
        "length": columns.nanos(rows().map(|_| 0)),
        "value": columns.floats(rows().map(|&(_, value)| value)),
        "stack": columns.nearby_integers(rows().map(|&(node, _)| node)),
    });

    // Each function is one frame, and the page needs `[hidden]` to be the first.
    let hidden = diff.names.get_index_of("[hidden]");
    let names = || std::iter::once("[hidden]").chain(diff.names.iter().map(|name| &**name));
    let frame_of = |name: u32| if hidden == Some(name as usize) { 0 } else { name as i32 + 1 };
    let functions = names().map(|name| {
        json!({ "name": name, "shortNames": shorter_names(name), "library": "", "hue": null })
    });
    let is_removable =
        names().map(|name| !["[hidden]", "[truncated]", "[no stack]"].contains(&name));
    let nodes =
        || diff.calls.iter().map(|(_, parent, name)| (parent.slot() as i32, frame_of(name)));
    let nodes = || std::iter::once((0, 0)).chain(nodes());
    let json = json!({
        "comparison": {
            "sides": text.sides,
            "summary": text.summary,
            "noiseNote": text.noise_note,
            "report": text.report,
        },
        "defaultMetric": diff.metric.name(),
        "metrics": [metric],
        "functions": functions.collect::<Value>(),
        "frames": {
            "hiddenBy": {},
            "isRemovable": columns.integers(is_removable.map(i32::from)),
            "function": columns.nearby_integers((0..).zip(names()).map(|(index, _)| index)),
            "file": columns.integers(names().map(|_| -1)),
            "line": columns.integers(names().map(|_| 0)),
            "address": columns.integers(names().map(|_| -1)),
        },
        "stacks": {
            "parent": columns.nearby_integers(nodes().map(|(parent, _)| parent)),
            "frame": columns.integers(nodes().map(|(_, frame)| frame)),
        },
    });
    columns.finish(&json)
}
