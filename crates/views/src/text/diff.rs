//! Formats the comparison of two profiles, for the terminal and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, pluralize, truncate};
use syscap_profile::diff::{CONFIDENCE, Change, Diff, FunctionChange, Verdict};
use syscap_profile::{MetricSource, Unit};

use super::options::Sort;
use super::style::{bold, dim, yellow};
use super::table::print_omitted;
use crate::shared::shorten::shorten;

pub struct Comparison<'a> {
    pub diff: &'a Diff,
    /// The titles of the profiles before and after.
    pub titles: [String; 2],
    pub warnings: Vec<String>,
    /// The sentence that says which frames are hidden, if any are.
    pub hidden_frames: Option<&'a str>,
    pub sort: Sort,
    /// The maximum number of functions to list.
    pub limit: usize,
}

impl Comparison<'_> {
    fn verdict(&self, change: &Change) -> Option<&'static str> {
        let is_time = self.diff.metric.unit() == Unit::Microseconds
            || self.diff.metric.source() == MetricSource::Samples;
        change.verdict().map(|verdict| match (verdict, is_time) {
            (Verdict::More, true) => "slower",
            (Verdict::Less, true) => "faster",
            (Verdict::More, false) => "more",
            (Verdict::Less, false) => "less",
            (Verdict::Unclear, _) => "no clear change",
        })
    }

    fn format_magnitude(&self, value: f64) -> String {
        self.diff.metric.format(value.abs().round() as u64)
    }

    fn format_signed(&self, value: f64) -> String {
        let sign = if value.round() == 0.0 {
            ""
        } else if value < 0.0 {
            "-"
        } else {
            "+"
        };
        format!("{sign}{}", self.format_magnitude(value))
    }

    /// Describes the change in the total, with its verdict, in one line.
    pub fn summary(&self) -> String {
        let total = self.diff.total;
        let relative = |value: f64| {
            if total.before > 0.0 {
                format!("{:+.1}%", 100.0 * value / total.before)
            } else {
                self.format_signed(value)
            }
        };
        let before = self.format_magnitude(total.before);
        let after = self.format_magnitude(total.after);
        let difference = total.difference();
        let figures = format!(
            "{}: {before} before, {after} after, {}",
            self.diff.metric.name(),
            relative(difference)
        );
        match self.verdict(&total).zip(total.margin) {
            Some((verdict, margin)) => format!(
                "{figures} ({} to {}): {verdict}.",
                relative(difference - margin),
                relative(difference + margin)
            ),
            None => format!("{figures}."),
        }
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
        self.print_functions(out, width)
    }

    fn print_header(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        for (index, side) in ["Before", "After"].into_iter().enumerate() {
            let runs = pluralize(self.diff.runs[index] as u64, "run");
            let title = escape_control(&self.titles[index]);
            writeln!(out, "{}", truncate(&format!("{side:<6}  {runs}: {title}"), width))?;
        }
        writeln!(out, "{}", bold(&self.summary()))?;
        let method = match self.diff.total.margin {
            Some(_) => format!(
                "Figures are means for one run, with {:.0}% confidence intervals.",
                100.0 * CONFIDENCE
            ),
            None => {
                "Run-to-run noise is unknown; record both with --repeat 5 for a verdict.".into()
            }
        };
        writeln!(out, "{}", dim(&method))?;
        if let Some(hint) = self.hidden_frames {
            writeln!(out, "{}", dim(hint))?;
        }
        for warning in &self.warnings {
            writeln!(out, "{}", yellow(&format!("! {}", escape_control(warning))))?;
        }
        Ok(())
    }

    fn print_functions(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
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
        for row in rows.iter().take(self.limit) {
            let change = self.ranked_change(row);
            let margin = change
                .margin
                .map(|margin| format!("±{}", self.format_magnitude(margin)))
                .unwrap_or_default();
            let cells = cells([
                &self.format_magnitude(change.before),
                &self.format_magnitude(change.after),
                &self.format_signed(change.difference()),
                &margin,
                self.verdict(change).unwrap_or_default(),
            ]);
            let name = shorten(&row.name, width.saturating_sub(titles.len()).max(16));
            writeln!(out, "{cells}{name}")?;
        }
        print_omitted(out, rows.len().saturating_sub(self.limit), "function")
    }

    fn change_json(&self, change: &Change) -> Value {
        json!({
            "before": change.before,
            "after": change.after,
            "change": change.difference(),
            "margin": change.margin,
            "verdict": self.verdict(change),
        })
    }

    /// `regression` says whether the total exceeded `--fail-above`, if that option was given.
    pub fn to_json(&self, regression: Option<bool>) -> Value {
        let functions = self.rows().into_iter().take(self.limit).map(|function| {
            json!({
                "name": &*function.name,
                "self": self.change_json(&function.own),
                "total": self.change_json(&function.total),
            })
        });
        json!({
            "metric": self.diff.metric.name(),
            "unit": self.diff.metric.unit().name(),
            "runs": { "before": self.diff.runs[0], "after": self.diff.runs[1] },
            "confidence": CONFIDENCE,
            "total": self.change_json(&self.diff.total),
            "regression": regression,
            "warnings": self.warnings,
            "functions": functions.collect::<Vec<_>>(),
        })
    }
}
