//! Describes one change in a comparison, in words and in JSON.

use serde_json::{Value, json};
use syscap_profile::diff::{Change, Verdict};
use syscap_profile::{Metric, MetricSource, Unit};

pub(super) fn verdict(change: &Change, metric: Metric) -> Option<&'static str> {
    let is_time = metric.unit() == Unit::Microseconds || metric.source() == MetricSource::Samples;
    change.verdict().map(|verdict| match (verdict, is_time) {
        (Verdict::More, true) => "slower",
        (Verdict::Less, true) => "faster",
        (Verdict::More, false) => "more",
        (Verdict::Less, false) => "less",
        (Verdict::Unclear, _) => "no clear change",
    })
}

pub(super) fn change_json(change: &Change, metric: Metric) -> Value {
    json!({
        "before": change.before,
        "after": change.after,
        "change": change.difference(),
        "margin": change.margin,
        "verdict": verdict(change, metric),
    })
}
