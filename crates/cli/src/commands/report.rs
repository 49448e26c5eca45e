//! `syscap report`, which prints a profile as text or JSON.

use anyhow::{Result, ensure};
use syscap_profile::{GroupBy, Metric};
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

    /// Divide each kind of mark by its whole message, or by the value of FIELD=VALUE in its message,
    /// such as a field of a tracing span. This implies --view marks
    #[arg(long, value_name = "message|FIELD", value_parser = values::group_by)]
    group_by: Option<GroupBy>,

    /// Print JSON. Names are not shortened, and every row is included by default
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl ReportArgs {
    pub fn run(self) -> Result<()> {
        let Self { view, sort, limit, min_percent, group_by, json, mut selection } = self;
        let limit = limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
        let view = view.or(group_by.as_ref().map(|_| View::Marks));
        ensure!(
            group_by.is_none() || view == Some(View::Marks),
            "--group-by works only with --view marks"
        );
        if let Some(view) = view.filter(|view| view.needs_waits()) {
            ensure!(
                *selection.metric.get_or_insert(Metric::Wait) == Metric::Wait,
                "--view {view} works only with --metric wait"
            );
        }
        let needs_timestamps =
            matches!(view, Some(View::Locks | View::CriticalPath | View::Slowest));
        selection.with_selection(needs_timestamps, |selection| {
            // The header of this view is about waits, if there are any.
            let is_about_waits = view == Some(View::Syscalls) && selection.profile.info.has_waits();
            let waits = is_about_waits.then(|| selection.with_metric(Metric::Wait));
            let selection = waits.as_ref().unwrap_or(selection);
            let view = view.unwrap_or(View::default_for(selection.metric));
            let options = Options { view, sort, limit, min_percent, group_by };
            to_stdout(|out| {
                if json {
                    return Ok(write_json(out, &text::to_json(selection, &options), true)?);
                }
                Ok(text::print(out, selection, &options, TerminalSize::of(std::io::stdout()))?)
            })
        })
    }
}
