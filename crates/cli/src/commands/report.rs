//! `syscap report`

use anyhow::{Result, ensure};

use super::selection::SelectionArgs;
use super::{to_stdout, values, write_json};
use crate::profile::Metric;
use crate::report::{self, Options, Screen, Sort, View};

/// Show where the time or the memory went
#[derive(clap::Args)]
pub struct Report {
    /// What to show [default: functions, or waits for --metric wait]
    #[arg(long, value_enum)]
    view: Option<View>,

    /// The order of functions and lines
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    sort: Sort,

    /// Show at most this many rows, or outermost entries of a tree; 0 shows all [default: one
    /// screen of functions or lines]
    #[arg(long, short = 'n', value_name = "ROWS")]
    limit: Option<usize>,

    /// Leave out rows with a smaller share than this [default: 1 in tree and callers, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    min_percent: Option<f64>,

    /// Print JSON, with whole names and by default every row
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let Self { view, sort, limit, min_percent, json, mut selection } = self;
        let limit = limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
        if view == Some(View::Waits) {
            ensure!(
                *selection.question.metric.get_or_insert(Metric::Wait) == Metric::Wait,
                "--view waits goes with --metric wait"
            );
        }
        selection.with(false, |selection| {
            let options = Options {
                view: view.unwrap_or(View::suiting(selection.metric)),
                sort,
                limit,
                min_percent,
            };
            to_stdout(|out| {
                if json {
                    return Ok(write_json(out, &report::to_json(selection, &options), true)?);
                }
                Ok(report::print(out, selection, &options, Screen::of(std::io::stdout()))?)
            })
        })
    }
}
