//! Formats the comparison of two profiles' marks.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{count, nanos};
use syscap_profile::Metric;
use syscap_profile::diff::MarkChange;

use super::columns;
use super::table::print_omitted;
use super::verdict::{change_json, verdict};

pub fn print(
    out: &mut dyn Write,
    marks: &[MarkChange],
    limit: usize,
    width: usize,
) -> io::Result<()> {
    writeln!(out)?;
    if marks.is_empty() {
        return writeln!(out, "Neither capture has marks that pass the filters.");
    }
    let row = |mark: &MarkChange| {
        let pair = |values: [f64; 2], format: fn(f64) -> String| {
            [0, 1]
                .map(
                    |side| {
                        if mark.counts[side] > 0.0 { format(values[side]) } else { "none".into() }
                    },
                )
                .join(" → ")
        };
        let time = |micros: f64| nanos((micros * 1e3) as u64);
        let mut change = String::new();
        if mark.is_on_both_sides() && mark.median.before > 0.0 {
            change = format!("{:+.1}%", 100.0 * mark.median.difference() / mark.median.before);
        }
        [
            pair(mark.counts, |mean| count(mean.round() as u64)),
            pair([mark.median.before, mark.median.after], time),
            change,
            pair(mark.p99, time),
            verdict(&mark.median, Metric::Wall).unwrap_or_default().into(),
            mark.title.clone(),
        ]
    };
    let rows: Vec<_> = marks.iter().take(limit).map(row).collect();
    let verdicts =
        if marks.iter().any(|mark| mark.median.margin.is_some()) { "Verdict" } else { "" };
    columns::print(out, width, ["Count", "Median", "Change", "p99", verdicts, "Mark"], 4, &rows)?;
    print_omitted(out, marks.len().saturating_sub(limit), "mark")
}

pub fn to_json(marks: &[MarkChange], limit: usize) -> Value {
    let rows = marks.iter().take(limit).map(|mark| {
        json!({
            "name": mark.title,
            "count": { "before": mark.counts[0], "after": mark.counts[1] },
            "median": change_json(&mark.median, Metric::Wall),
            "p99": { "before": mark.p99[0], "after": mark.p99[1] },
        })
    });
    rows.collect()
}
