//! Formats a report's header: wrapped and styled for the terminal, or as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, share, truncate};
use syscap_profile::{MetricSource, Quality, Selection};

use super::options::View;
use super::style::{bold, dim, yellow};
use crate::shared::header::{self, FIGURE_SEPARATOR, Line, Subject, WARNING_PREFIX};
use crate::shared::title::title;
use crate::shared::warnings;

/// Returns the number of lines printed.
pub fn print(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    view: View,
    width: usize,
) -> io::Result<usize> {
    let subject = if view.shows_metric() { Subject::Metric } else { Subject::Events };
    let mut lines = vec![bold(&truncate(&escape_control(&title(selection.profile)), width))];
    for line in header::lines(selection, subject) {
        match line {
            Line::Text(text) | Line::Hint(text) => lines.extend(wrap(&text, width, "")),
            Line::Figures(figures) => {
                let figures = figures.iter().map(String::as_str);
                lines.extend(fill_lines(figures, FIGURE_SEPARATOR, width, ""));
            }
            Line::Warning(warning) => {
                let style = if warning.is_serious { yellow } else { dim };
                let wrapped = wrap(&format!("{WARNING_PREFIX}{}", warning.text), width, "  ");
                lines.extend(wrapped.iter().map(|line| style(line)));
            }
            Line::Filter(text) => lines.push(text),
        }
    }
    for line in &lines {
        writeln!(out, "{line}")?;
    }
    Ok(lines.len())
}

pub fn wrap(text: &str, width: usize, indent: &str) -> Vec<String> {
    fill_lines(escape_control(text).split(' '), " ", width, indent)
}

/// Joins `items` into as few lines as possible, without splitting an item. Every line after the
/// first starts with `indent`.
fn fill_lines<'a>(
    items: impl Iterator<Item = &'a str>,
    separator: &str,
    width: usize,
    indent: &str,
) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        let needed = separator.len() + item.chars().count();
        match lines.last_mut() {
            Some(line) if line.chars().count() + needed <= width => line.extend([separator, item]),
            Some(_) => lines.push(truncate(&format!("{indent}{item}"), width)),
            None => lines.push(item.to_owned()),
        }
    }
    lines
}

/// The figures always describe the profile's samples, while the warnings are those for the metric.
pub fn trust_json(selection: &Selection<'_>) -> Value {
    let Selection { profile, metric, .. } = *selection;
    let info = &profile.info;
    let quality = Quality::of_source(selection, MetricSource::Samples);
    let metric_trust = match metric.source() {
        MetricSource::Samples => &quality,
        source => &Quality::of_source(selection, source),
    };
    let warnings = warnings::collect(selection, metric_trust, Some(metric));
    let flaws = info.stack_flaws.iter().map(|((flaw, library), samples)| {
        json!({ "cause": flaw, "library": library, "samples": samples })
    });
    let if_counted = |figure: u64| info.tracks_losses().then_some(figure);
    json!({
        "samples": quality.samples,
        "lost_samples": if_counted(info.loss.samples),
        "lost_events": if_counted(info.loss.all_events()),
        "cpu_sampled": quality.sampled_cpu,
        "estimated_wait_share": header::wait_shares(profile).map(|[_, estimated, total]| share(estimated, total)),
        "unexplained_wait_share": header::wait_shares(profile).map(|[missing, _, total]| share(missing, total)),
        "cpu_counted": quality.counted_cpu,
        "truncated_samples": if_counted(quality.truncated),
        "unnamed_frame_share": share(quality.unnamed_frames(), quality.frames),
        "stack_flaws": flaws.collect::<Vec<_>>(),
        "warnings": warnings.into_iter().map(|warning| warning.text).collect::<Vec<_>>(),
    })
}
