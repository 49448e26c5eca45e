//! Formats the comparison of two profiles, for the terminal and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, pluralize, truncate};
use syscap_profile::Metric;
use syscap_profile::diff::{CONFIDENCE, Change, Diff, FunctionChange, MarkChange};
use unicode_width::UnicodeWidthStr;

use super::diff_marks;
use super::options::Sort;
use super::style::{bold, dim, yellow};
use super::table::print_omitted;
use super::verdict::{change_json, verdict};
use crate::shared::instances::InstanceHints;

pub struct Comparison<'a> {
    pub diff: &'a Diff,
    /// The titles of the profiles before and after.
    pub titles: [String; 2],
    pub warnings: Vec<String>,
    /// The sentences that point to other choices of `--frames`.
    pub frame_hints: &'a [&'a str],
    pub sort: Sort,
    /// The maximum number of functions to list.
    pub limit: usize,
    /// Whether the elapsed time comes first, because it is what the user asked about.
    pub judges_elapsed: bool,
    /// Whether the sides are ranges of time, which cannot be repeated as a command can.
    pub compares_ranges: bool,
    /// The marks to list in place of the functions.
    pub marks: Option<&'a [MarkChange]>,
}

fn format_magnitude(value: f64, metric: Metric) -> String {
    metric.format(value.abs().round() as u64)
}

fn format_signed(value: f64, metric: Metric) -> String {
    let sign = match value.round() {
        0.0 => "",
        ..0.0 => "-",
        _ => "+",
    };
    format!("{sign}{}", format_magnitude(value, metric))
}

/// Describes a change, with its verdict, in one line.
fn summarize(name: &str, change: &Change, metric: Metric) -> String {
    let relative = |value: f64| {
        if change.before > 0.0 {
            format!("{:+.1}%", 100.0 * value / change.before)
        } else {
            format_signed(value, metric)
        }
    };
    let [before, after] =
        [change.before, change.after].map(|value| format_magnitude(value, metric));
    let figures =
        format!("{name}: {before} before, {after} after, {}", relative(change.difference()));
    match verdict(change, metric).zip(change.interval()) {
        Some((verdict, [low, high])) => {
            format!("{figures} ({} to {}): {verdict}.", relative(low), relative(high))
        }
        None => format!("{figures}."),
    }
}

impl Comparison<'_> {
    /// Describes the change in the metric's total.
    pub fn summary(&self) -> String {
        let Diff { metric, total, empty_side, .. } = self.diff;
        match empty_side {
            Some(side) => {
                let [before, after] =
                    [total.before, total.after].map(|value| format_magnitude(value, *metric));
                let side = ["before", "after"][*side];
                format!(
                    "{}: {before} before, {after} after. There is no verdict, since nothing passes the filters {side}.",
                    metric.name()
                )
            }
            None => summarize(metric.name(), total, *metric),
        }
    }

    /// Says what is known about the noise.
    pub fn noise_note(&self) -> String {
        match self.diff.runs {
            [(2..), (2..)] => format!(
                "Figures are means for one run, with {:.0}% confidence intervals.",
                100.0 * CONFIDENCE
            ),
            _ if self.compares_ranges => {
                "The noise is unknown; to see it, compare two ranges from before the change.".into()
            }
            _ => "Run-to-run noise is unknown; to measure it, record a command with --repeat 5."
                .into(),
        }
    }

    fn elapsed_summary(&self) -> Option<String> {
        let elapsed = self.diff.elapsed.as_ref()?;
        let name = if elapsed.is_of_commands { "elapsed" } else { "elapsed in the recordings" };
        Some(summarize(name, &elapsed.change, Metric::Wall))
    }

    /// The change by which functions are ranked: that of the self value or that of the total.
    fn ranked_change<'f>(&self, function: &'f FunctionChange) -> &'f Change {
        if self.sort == Sort::SelfValue { &function.own } else { &function.total }
    }

    /// Returns the functions with the largest change first.
    fn rows(&self) -> Vec<&FunctionChange> {
        let mut rows: Vec<_> = self.diff.functions.iter().collect();
        let size = |function: &FunctionChange| {
            let change = self.ranked_change(function);
            [change.difference().abs(), function.total.difference().abs(), change.after]
        };
        rows.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
        rows
    }

    pub fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        self.print_header(out, width)?;
        match self.marks {
            Some(marks) => diff_marks::print(out, marks, self.limit, width),
            None => self.print_functions(out, width),
        }
    }

    fn print_header(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        for (index, side) in ["Before", "After"].into_iter().enumerate() {
            let runs = pluralize(self.diff.runs[index] as u64, "run");
            let title = escape_control(&self.titles[index]);
            writeln!(out, "{}", truncate(&format!("{side:<6}  {runs}: {title}"), width))?;
        }
        let mut summaries: Vec<_> =
            [self.summary()].into_iter().chain(self.elapsed_summary()).collect();
        if self.judges_elapsed {
            summaries.reverse();
        }
        for summary in summaries {
            writeln!(out, "{}", bold(&summary))?;
        }
        writeln!(out, "{}", dim(&self.noise_note()))?;
        for hint in self.frame_hints {
            writeln!(out, "{}", dim(hint))?;
        }
        for warning in &self.warnings {
            writeln!(out, "{}", yellow(&format!("! {}", escape_control(warning))))?;
        }
        Ok(())
    }

    fn print_functions(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let metric = self.diff.metric;
        let has_verdicts = self.diff.total.margin.is_some();
        let cells = |[before, after, change, margin, verdict]: [&str; 5]| {
            let verdict_cells =
                if has_verdicts { format!("{margin:>10}  {verdict:<15}") } else { String::new() };
            format!("{before:>9} {after:>9} {change:>10}{verdict_cells}  ")
        };
        let titles = cells(["Before", "After", "Change", "Noise", "Verdict"]);
        let sort = if self.sort == Sort::SelfValue { "self" } else { "total" };
        writeln!(out, "\n{}", bold(&format!("{titles}Function, by {sort}")))?;
        let mut rows = self.rows();
        rows.retain(|row| {
            self.ranked_change(row).before > 0.0 || self.ranked_change(row).after > 0.0
        });
        let name_width = width.saturating_sub(titles.len()).max(16);
        let shown = rows.iter().take(self.limit).map(|row| &*row.name);
        let hints = InstanceHints::new(
            shown.filter(|name| name.width() > name_width),
            self.diff.names.iter().map(|name| &**name),
        );
        for row in rows.iter().take(self.limit) {
            let name = hints.shorten(&row.name, name_width);
            let change = self.ranked_change(row);
            let margin = change
                .margin
                .map(|margin| format!("±{}", format_magnitude(margin, metric)))
                .unwrap_or_default();
            let cells = cells([
                &format_magnitude(change.before, metric),
                &format_magnitude(change.after, metric),
                &format_signed(change.difference(), metric),
                &margin,
                verdict(change, metric).unwrap_or_default(),
            ]);
            writeln!(out, "{cells}{name}")?;
        }
        print_omitted(out, rows.len().saturating_sub(self.limit), "function")
    }

    /// `regression` says whether the growth exceeded `--fail-above`, if that option was given.
    pub fn to_json(&self, regression: Option<bool>) -> Value {
        let metric = self.diff.metric;
        let elapsed =
            self.diff.elapsed.as_ref().map(|elapsed| change_json(&elapsed.change, Metric::Wall));
        let functions = self.rows().into_iter().take(self.limit).map(|function| {
            json!({
                "name": &*function.name,
                "self": change_json(&function.own, metric),
                "total": change_json(&function.total, metric),
            })
        });
        json!({
            "metric": self.diff.metric.name(),
            "unit": self.diff.metric.unit().name(),
            "runs": { "before": self.diff.runs[0], "after": self.diff.runs[1] },
            "confidence": CONFIDENCE,
            "total": change_json(&self.diff.total, metric),
            "elapsed": elapsed,
            "regression": regression,
            "warnings": self.warnings,
            "functions": functions.collect::<Vec<_>>(),
            "marks": self.marks.map(|marks| diff_marks::to_json(marks, self.limit)),
        })
    }
}
