//! A comparison of two profiles, for the terminal and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::screen::{alarming, bold, faint};
use super::shorten::shorten;
use super::{Sort, more_rows};
use crate::diff::{CONFIDENCE, Change, Diff, FunctionChange, Verdict};
use crate::profile::{Source, Unit};
use crate::text::{counted, fit, harmless};

pub struct Comparison<'a> {
    pub diff: &'a Diff,
    pub titles: [String; 2],
    pub warnings: Vec<String>,
    pub sort: Sort,
    pub limit: usize,
}

impl Comparison<'_> {
    fn verdict(&self, change: &Change) -> Option<&'static str> {
        let is_time = self.diff.metric.unit() == Unit::Microseconds
            || self.diff.metric.source() == Source::Samples;
        change.verdict().map(|verdict| match (verdict, is_time) {
            (Verdict::More, true) => "slower",
            (Verdict::Less, true) => "faster",
            (Verdict::More, false) => "more",
            (Verdict::Less, false) => "less",
            (Verdict::Unclear, _) => "no clear change",
        })
    }

    fn show(&self, value: f64) -> String {
        self.diff.metric.show(value.abs().round() as u64)
    }

    fn signed(&self, value: f64) -> String {
        let sign = if value.round() == 0.0 {
            ""
        } else if value < 0.0 {
            "-"
        } else {
            "+"
        };
        format!("{sign}{}", self.show(value))
    }

    /// The answer, in one line.
    pub fn summary(&self) -> String {
        let total = self.diff.total;
        let share = |value: f64| {
            if total.before > 0.0 {
                format!("{:+.1}%", 100.0 * value / total.before)
            } else {
                self.signed(value)
            }
        };
        let (before, after, difference) =
            (self.show(total.before), self.show(total.after), total.difference());
        let figures = format!(
            "{}: {before} before, {after} after, {}",
            self.diff.metric.name(),
            share(difference)
        );
        match self.verdict(&total).zip(total.margin) {
            Some((verdict, margin)) => format!(
                "{figures} ({} to {}): {verdict}.",
                share(difference - margin),
                share(difference + margin)
            ),
            None => format!("{figures}."),
        }
    }

    fn sorted<'f>(&self, function: &'f FunctionChange) -> &'f Change {
        if self.sort == Sort::Own { &function.own } else { &function.total }
    }

    /// The largest changes first.
    fn rows(&self) -> Vec<&FunctionChange> {
        let mut rows: Vec<_> = self.diff.functions.iter().collect();
        let size = |it: &FunctionChange| {
            [self.sorted(it).difference().abs(), it.total.difference().abs(), self.sorted(it).after]
        };
        rows.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
        rows
    }

    pub fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        for ((side, title), runs) in
            ["Before", "After"].iter().zip(&self.titles).zip(self.diff.runs)
        {
            writeln!(
                out,
                "{}",
                fit(
                    &format!("{side:<6}  {}: {}", counted(runs as u64, "run"), harmless(title)),
                    width
                )
            )?;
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
        writeln!(out, "{}", faint(&method))?;
        self.warnings.iter().try_for_each(|warning| {
            writeln!(out, "{}", alarming(&format!("! {}", harmless(warning))))
        })?;

        let has_verdicts = self.diff.total.margin.is_some();
        let cells = |[before, after, change, margin, verdict]: [&str; 5]| {
            let judged =
                if has_verdicts { format!("{margin:>10}  {verdict:<15}") } else { String::new() };
            format!("{before:>9} {after:>9} {change:>10}{judged}  ")
        };
        let titles = cells(["Before", "After", "Change", "Noise", "Verdict"]);
        let by = if self.sort == Sort::Own { "self" } else { "total" };
        writeln!(out, "\n{}", bold(&format!("{titles}Function, by {by}")))?;
        let mut rows = self.rows();
        rows.retain(|row| self.sorted(row).before > 0.0 || self.sorted(row).after > 0.0);
        for row in rows.iter().take(self.limit) {
            let change = self.sorted(row);
            let margin =
                change.margin.map(|margin| format!("±{}", self.show(margin))).unwrap_or_default();
            let figures = [
                self.show(change.before),
                self.show(change.after),
                self.signed(change.difference()),
                margin,
            ];
            let cells = cells([
                &figures[0],
                &figures[1],
                &figures[2],
                &figures[3],
                self.verdict(change).unwrap_or_default(),
            ]);
            writeln!(
                out,
                "{cells}{}",
                shorten(&row.name, width.saturating_sub(titles.len()).max(16))
            )?;
        }
        more_rows(out, rows.len().saturating_sub(self.limit), "function")
    }

    /// `regression` is the gate's answer, if it was asked.
    pub fn to_json(&self, regression: Option<bool>) -> Value {
        let change = |it: &Change| json!({ "before": it.before, "after": it.after, "change": it.difference(), "margin": it.margin, "verdict": self.verdict(it) });
        let functions = self.rows().into_iter().take(self.limit).map(
            |it| json!({ "name": &*it.name, "self": change(&it.own), "total": change(&it.total) }),
        );
        json!({
            "metric": self.diff.metric.name(),
            "unit": self.diff.metric.unit().name(),
            "runs": { "before": self.diff.runs[0], "after": self.diff.runs[1] },
            "confidence": CONFIDENCE,
            "total": change(&self.diff.total),
            "regression": regression,
            "warnings": self.warnings,
            "functions": functions.collect::<Vec<_>>(),
        })
    }
}
