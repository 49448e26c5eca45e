//! Views of a profile for the terminal, and the same as JSON.

mod callers;
mod caveats;
mod columns;
mod counters;
mod details;
pub mod diff;
mod flat;
mod functions;
mod header;
mod heap;
mod lines;
mod logs;
mod marks;
mod outline;
mod processes;
mod screen;
mod shorten;
mod tree;
mod waits;

use std::io::{self, Write};

pub use details::details;
pub use header::title;
pub use lines::Sources;
pub use screen::Screen;
use serde_json::{Value, json};
pub use shorten::shorter_names;

use syscap_format::CounterValue;

use crate::profile::{Metric, Selection, Trust};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// Functions by self and total time
    Functions,
    /// Who calls what, from each program down
    Tree,
    /// Who calls the hottest functions, or those that --focus names
    Callers,
    /// Source lines by self and total time
    Lines,
    /// The tree of processes, with their wall and CPU time
    Processes,
    /// Where each thread waits, and why
    Waits,
    /// The count and the length of each kind of mark
    Marks,
    /// Log messages, in time order
    Logs,
    /// The range of each counter
    Counters,
}

impl View {
    pub fn suiting(metric: Metric) -> Self {
        if metric == Metric::Wait { Self::Waits } else { Self::Functions }
    }

    fn shows_stacks(self) -> bool {
        matches!(self, Self::Functions | Self::Tree | Self::Callers | Self::Lines | Self::Waits)
    }

    fn shows_samples(self) -> bool {
        self.shows_stacks() || self == Self::Processes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// By time in the function itself
    #[value(name = "self")]
    Own,
    /// By time in the function and all that it calls
    Total,
}

pub struct Options {
    pub view: View,
    pub sort: Sort,
    /// The most rows, or in a tree the most outermost entries. `None` suits it to the output.
    pub limit: Option<usize>,
    /// Rows with a smaller share of the total are left out. `None` suits it to the output.
    pub min_percent: Option<f64>,
}

/// What a view may show.
#[derive(Clone, Copy)]
struct Bounds {
    limit: usize,
    /// The smallest value, in the metric's unit.
    least: u64,
}

/// A view's result.
trait Table {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()>;
    fn to_json(&self) -> Value;
}

impl Options {
    fn table<'a>(
        &self,
        selection: &'a Selection<'a>,
        limit: usize,
        percent: f64,
    ) -> Box<dyn Table + 'a> {
        let least =
            (self.min_percent.unwrap_or(percent) / 100.0 * selection.total as f64).ceil() as u64;
        let bounds = Bounds { limit: self.limit.unwrap_or(limit), least };
        match self.view {
            View::Functions => Box::new(functions::Functions::new(selection, self.sort, bounds)),
            View::Lines => Box::new(lines::Lines::new(selection, self.sort, bounds)),
            View::Tree => Box::new(tree::outline(selection, bounds)),
            View::Callers => Box::new(callers::outline(selection, bounds)),
            View::Processes => Box::new(processes::Processes::new(selection, bounds)),
            View::Waits => Box::new(waits::Waits::new(selection, bounds)),
            View::Marks => Box::new(marks::Marks::new(selection, bounds)),
            View::Logs => Box::new(logs::Logs::new(selection, bounds)),
            View::Counters => Box::new(counters::Counters::new(selection, bounds)),
        }
    }
}

pub fn print(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    options: &Options,
    screen: Screen,
) -> io::Result<()> {
    let header = header::lines(selection, options.view, screen.width);
    header.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    if selection.rows.is_empty() && options.view.shows_stacks() {
        return Ok(());
    }
    // A blank line, the titles, the count of what is left out, and the shell's prompt.
    let free_rows = screen.height.saturating_sub(header.len() + 4).max(5);
    let (limit, percent) = match options.view {
        View::Functions | View::Lines => (free_rows, 0.0),
        View::Tree => (usize::MAX, 1.0),
        View::Callers => (10, 1.0),
        View::Waits => (free_rows, 0.0),
        View::Processes | View::Marks | View::Logs | View::Counters => (usize::MAX, 0.0),
    };
    writeln!(out)?;
    options.table(selection, limit, percent).print(out, screen.width)
}

/// The header and the few hottest functions.
pub fn summarise(out: &mut dyn Write, selection: &Selection<'_>, width: usize) -> io::Result<()> {
    header::lines(selection, View::Functions, width)
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out)?;
    if selection.metric == Metric::Wait {
        waits::Waits::new(selection, Bounds { limit: 10, least: 0 }).print(out, width)?;
        writeln!(out)?;
    } else if !selection.rows.is_empty() {
        let mut table =
            functions::Functions::new(selection, Sort::Own, Bounds { limit: 5, least: 1 });
        table.left_out = 0;
        table.print(out, width)?;
        writeln!(out)?;
    }
    Ok(())
}

pub fn to_json(selection: &Selection<'_>, options: &Options) -> Value {
    let view = clap::ValueEnum::to_possible_value(&options.view).map(|it| it.get_name().to_owned());
    let view = view.unwrap_or_default();
    json!({
        "view": view,
        "metric": selection.metric.name(),
        "unit": selection.metric.unit().name(),
        "total": selection.total,
        "samples": selection.samples,
        "trust": header::trust_json(selection.profile, selection.metric),
        "heap": heap::to_json(selection),
        &view: options.table(selection, usize::MAX, 0.0).to_json(),
    })
}

/// What a report opens with after its title, without styles or line breaks.
pub fn opening(selection: &Selection<'_>) -> Vec<String> {
    let lines = header::lines(selection, View::Functions, usize::MAX);
    lines.iter().skip(1).map(|line| anstream::adapter::strip_str(line).to_string()).collect()
}

/// What makes figures from this profile doubtful, for outputs that have no header of their own.
pub fn warnings(selection: &Selection<'_>) -> Vec<String> {
    let profile = selection.profile;
    let trust = Trust::of_source(profile, selection.metric.source());
    let all = caveats::all(profile, &trust, Some(selection.metric))
        .into_iter()
        .filter(|it| it.is_serious);
    all.map(|caveat| caveat.text).chain(header::nothing_selected(selection)).collect()
}

/// The words after a table that left rows out.
fn more_rows(out: &mut dyn Write, left_out: usize, noun: &str) -> io::Result<()> {
    if left_out == 0 {
        return Ok(());
    }
    let more = text::counted(left_out as u64, &format!("more {noun}"));
    writeln!(out, "{}", screen::faint(&format!("and {more}; --limit 0 shows all")))
}

/// The words in place of a table that has no rows.
fn none(out: &mut dyn Write, things: &str, is_filtered: bool) -> io::Result<()> {
    if is_filtered {
        writeln!(out, "No {things} pass the filters.")
    } else {
        writeln!(out, "The capture has no {things}.")
    }
}

pub fn counter_json(value: CounterValue) -> Value {
    match value {
        CounterValue::Int(value) => value.into(),
        CounterValue::Float(value) => value.into(),
        _ => Value::Null,
    }
}
