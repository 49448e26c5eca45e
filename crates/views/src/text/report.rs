//! Assembles a report from the header and the table of the chosen view.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_profile::{Activity, Metric, MetricSource, Selection};

use super::counters::Counters;
use super::functions::Functions;
use super::lines::Lines;
use super::logs::Logs;
use super::marks::Marks;
use super::options::{Options, Sort, View};
use super::processes::Processes;
use super::table::{Limits, Table};
use super::terminal::TerminalSize;
use super::waits::Waits;
use super::{callers, header, own_code, tree};
use crate::shared::heap;
use crate::shared::latency::{critical_path, locks, slowest, syscalls};

/// The lines around a table's rows: a blank line, the column titles, the count of omitted rows, and
/// the shell's next prompt.
const RESERVED_LINES: usize = 4;
const MIN_ROWS: usize = 5;
const MAX_SLOWEST_IN_JSON: usize = 1_000;

pub fn print(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    options: &Options,
    terminal: TerminalSize,
) -> io::Result<()> {
    let header_lines = header::print(out, selection, options.view, terminal.width)?;
    if selection.rows.is_empty() && options.view.shows_stacks() {
        return Ok(());
    }
    let own_code = match options.view {
        View::Functions => own_code::section(selection, terminal.width)?,
        _ => Vec::new(),
    };
    let own_lines =
        own_code.split(|&byte| byte == b'\n').count() - usize::from(own_code.is_empty());
    let used_lines = header_lines + own_lines + RESERVED_LINES;
    let free_rows = terminal.height.saturating_sub(used_lines).max(MIN_ROWS);
    let (default_limit, default_min_percent) = match options.view {
        View::Functions | View::Lines | View::Waits => (free_rows, 0.0),
        View::Tree => (usize::MAX, 1.0),
        View::Callers => (10, 1.0),
        View::Syscalls | View::Locks | View::Slowest => (8, 0.0),
        View::CriticalPath => (20, 0.0),
        View::Processes | View::Marks | View::Logs | View::Counters => (usize::MAX, 0.0),
    };
    let table = build_table(selection, options, default_limit, default_min_percent);
    print_with_own_code(out, selection, &own_code, |out| table.print(out, terminal.width))
}

/// Prints a table and the section on the user's own code, each after a blank line. The leaves of a heap
/// report are mostly allocators, so there the section comes first.
fn print_with_own_code(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    own_code: &[u8],
    print_table: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    writeln!(out)?;
    if own_code.is_empty() {
        print_table(out)
    } else if selection.metric.source() == MetricSource::Heap {
        out.write_all(own_code)?;
        writeln!(out)?;
        print_table(out)
    } else {
        print_table(out)?;
        writeln!(out)?;
        out.write_all(own_code)
    }
}

/// Prints the header and the few hottest functions or longest waits.
pub fn print_summary(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    width: usize,
) -> io::Result<()> {
    header::print(out, selection, View::Functions, width)?;
    if selection.metric == Metric::Wait {
        writeln!(out)?;
        Waits::new(selection, Limits { max_rows: 10, min_value: 0 }).print(out, width)?;
    } else if !selection.rows.is_empty() {
        let functions =
            Functions::new(selection, Sort::SelfValue, Limits { max_rows: 5, min_value: 1 });
        let own_code = own_code::section(selection, width)?;
        print_with_own_code(out, selection, &own_code, |out| functions.print_rows(out, width))?;
    }
    writeln!(out)
}

pub fn to_json(selection: &Selection<'_>, options: &Options) -> Value {
    let view = options.view.to_string();
    let default_limit =
        if options.view == View::Slowest { MAX_SLOWEST_IN_JSON } else { usize::MAX };
    json!({
        "view": view,
        "metric": selection.metric.name(),
        "unit": selection.metric.unit().name(),
        "total": selection.total,
        "samples": selection.samples,
        "trust": header::trust_json(selection),
        "heap": heap::to_json(selection),
        &view: build_table(selection, options, default_limit, 0.0).to_json(),
    })
}

fn build_table<'a>(
    selection: &'a Selection<'a>,
    options: &Options,
    default_limit: usize,
    default_min_percent: f64,
) -> Box<dyn Table + 'a> {
    let min_percent = options.min_percent.unwrap_or(default_min_percent);
    let limits = Limits {
        max_rows: options.limit.unwrap_or(default_limit),
        min_value: (min_percent / 100.0 * selection.total as f64).ceil() as u64,
    };
    let wall = || selection.with_metric(Metric::Wall);
    let activity = || Activity::new(selection.profile);
    match options.view {
        View::Syscalls => Box::new(syscalls::explain(&wall(), limits.max_rows)),
        View::Locks => Box::new(locks::explain(&wall(), &activity(), limits.max_rows)),
        View::CriticalPath => {
            Box::new(critical_path::explain(&wall(), &activity(), limits.max_rows))
        }
        View::Slowest => Box::new(slowest::explain(&wall(), &activity(), limits.max_rows)),
        View::Functions => Box::new(Functions::new(selection, options.sort, limits)),
        View::Lines => Box::new(Lines::new(selection, options.sort, limits)),
        View::Tree => Box::new(tree::outline(selection, limits)),
        View::Callers => Box::new(callers::outline(selection, limits)),
        View::Processes => Box::new(Processes::new(selection, limits)),
        View::Waits => Box::new(Waits::new(selection, limits)),
        View::Marks => Box::new(Marks::new(selection, options.group_by.as_ref(), limits)),
        View::Logs => Box::new(Logs::new(selection, limits)),
        View::Counters => Box::new(Counters::new(selection, limits)),
    }
}
