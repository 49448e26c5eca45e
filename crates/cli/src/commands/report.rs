//! `syscap report`, which prints a profile as text or JSON.

use anyhow::{Result, ensure};
use syscap_profile::Metric;
use syscap_views::text::{self, Options, Sort, TerminalSize, View};

use super::output::{to_stdout, write_json};
use super::selection::SelectionArgs;
use super::values;

/// Print where a recorded program spent its time or memory
#[derive(clap::Args)]
pub struct ReportArgs {
    /// The table or tree to print [default: functions, or waits for --metric wait]
    #[arg(long, value_parser = crate::choice::choice::<View>())]
    view: Option<View>,

    /// The column to sort functions and lines by
    #[arg(long, value_parser = crate::choice::choice::<Sort>(), default_value_t = Sort::SelfValue)]
    sort: Sort,

    /// Show at most this many rows, or top-level entries of a tree; 0 shows all [default: one
    /// screen of functions or lines]
    #[arg(long, short = 'n', value_name = "ROWS")]
    limit: Option<usize>,

    /// Hide rows below this percentage of the total [default: 1 in the tree and callers views,
    /// otherwise 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    min_percent: Option<f64>,

    /// Print JSON. Names are not shortened, and every row is included by default
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl ReportArgs {
    pub fn run(self) -> Result<()> {
        let Self { view, sort, limit, min_percent, json, mut selection } = self;
        let limit = limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
        if view == Some(View::Waits) {
            ensure!(
                *selection.query.metric.get_or_insert(Metric::Wait) == Metric::Wait,
                "--view waits works only with --metric wait"
            );
        }
        selection.with_selection(false, |selection| {
            let options = Options {
                view: view.unwrap_or(View::default_for(selection.metric)),
                sort,
                limit,
                min_percent,
            };
            to_stdout(|out| {
                if json {
                    return Ok(write_json(out, &text::to_json(selection, &options), true)?);
                }
                Ok(text::print(out, selection, &options, TerminalSize::of(std::io::stdout()))?)
            })
        })
    }
}
