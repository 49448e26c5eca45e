//! Encodes a profile for the page. `page/model/profile.js` declares the shape of the result.

use serde_json::json;
use syscap_profile::{Filter, Metric, Selection};

use super::code::{self, FrameShares};
use super::columns::Columns;
use super::frames::FrameTable;
use super::marks::MarkRows;
use super::metrics::MetricEncoder;
use super::stacks::StackTable;
use super::{events, explanations, processes};
use crate::shared::details::details;

pub fn encode(selection: &Selection<'_>) -> Vec<u8> {
    let profile = selection.profile;
    let no_filter = Filter::default();
    let scripted = profile.code.has_scripts().then(|| selection.with_filter(&no_filter));
    let mut stacks =
        StackTable::new(selection, scripted.as_ref().filter(|it| it.hides_interpreter));
    let mut columns = Columns::default();
    let marks = MarkRows::new(selection);
    let mark_ends = marks.longest_ends();

    let mut encoder = MetricEncoder {
        stacks: &mut stacks,
        columns: &mut columns,
        mark_ends: &mark_ends,
        metrics: Vec::new(),
        self_shares: Vec::new(),
    };
    let mut metrics: Vec<Metric> = Metric::available_in(&profile.info).collect();
    if !metrics.contains(&selection.metric) {
        metrics.push(selection.metric);
    }
    for metric in metrics {
        if metric == selection.metric {
            encoder.add(selection);
        } else {
            encoder.add(&selection.with_metric(metric));
        }
    }
    let MetricEncoder { metrics, self_shares, .. } = encoder;
    let shares = FrameShares::new(&stacks, self_shares);
    let frames = FrameTable::new(&profile.code, &stacks.tree.frames);

    let mut json = json!({
        "duration": (profile.info.duration_nanos().0 as f64 / 1e3).floor() + 1.0,
        "details": details(&profile.info),
        "isFiltered": selection.filter.can_drop_samples(),
        "defaultMetric": selection.metric.name(),
        "defaultFrames": selection.filter.frames.to_string(),
        "files": frames.files.iter().collect::<Vec<_>>(),
        "markEnds": columns.nearby_nanos(mark_ends.iter().copied()),
    });
    // `json!` would copy these large values.
    for (key, value) in [
        ("metrics", metrics.into()),
        ("functions", frames.encode_functions()),
        ("frames", frames.encode(selection, &mut columns)),
        ("stacks", stacks.encode(&mut columns)),
        ("lineTexts", code::line_texts(selection, &frames, &shares)),
        ("annotations", code::annotations(selection, &frames, &shares)),
        ("processes", processes::processes(selection)),
        ("threads", processes::threads(profile)),
        ("explanations", explanations::encode(selection)),
        ("marks", marks.encode(&mut columns)),
        ("logs", events::logs(selection)),
        ("counters", events::counters(selection, &mut columns)),
    ] {
        json[key] = value;
    }
    columns.finish(&json)
}
