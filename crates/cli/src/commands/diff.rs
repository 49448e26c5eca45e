//! `syscap diff`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::export::{ensure_apart, write_to};
use super::input::ImportArgs;
use super::selection::QuestionArgs;
use super::{is_closed_pipe, to_stdout, values, write_json};
use crate::capture::Compression;
use crate::diff::{self, Diff};
use crate::export::Format;
use crate::profile::{Metric, Profile, Selection};
use crate::report::diff::Comparison;
use crate::report::{self, Screen, Sort};
use crate::text::say;

/// The exit status after a regression.
const REGRESSED: u8 = 1;

/// Show what a change did to the time or the memory of each function
#[derive(clap::Args)]
#[command(
    after_help = "Record both with --repeat 5 to tell a change from noise. Exits with 1 if --fail-above finds a regression."
)]
pub struct DiffArgs {
    /// The capture before the change, or any file that `report` reads
    before: PathBuf,

    /// The one after it
    after: PathBuf,

    /// Exit with 1 if the total has clearly grown by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = values::growth)]
    fail_above: Option<f64>,

    /// Also draw a differential flame graph, as .html or .svg
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Which change to show and to order by
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    sort: Sort,

    /// Show at most this many functions; 0 shows all [default: one screen, or all in JSON]
    #[arg(long, short = 'n', value_name = "ROWS")]
    limit: Option<usize>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    import: ImportArgs,

    #[command(flatten)]
    question: QuestionArgs,
}

impl DiffArgs {
    /// Returns the exit status.
    pub fn run(self) -> Result<u8> {
        let (paths, filter, dirs) =
            ([&self.before, &self.after], self.question.filter()?, self.question.symbols.search()?);
        ensure!(paths != [Path::new("-"); 2], "only one of the two can come from standard input");
        self.output.iter().try_for_each(|output| {
            paths.iter().try_for_each(|input| ensure_apart(output, input))
        })?;
        let load = |path| Profile::load(&self.import.open(path)?, &dirs);
        let profiles = [load(paths[0])?, load(paths[1])?].map(|it| self.question.redact(it));
        let select = |side: usize| {
            Selection::new(&profiles[side], self.question.metric, &filter)
                .with_context(|| paths[side].display().to_string())
        };
        let sides = [select(0)?, select(1)?];
        let [first, second] = sides.each_ref().map(|side| side.metric.name());
        ensure!(
            first == second,
            "one has {first} and the other {second}; give a --metric that both have"
        );
        let is_repeated = profiles.iter().any(|it| it.facts.run_starts.len() > 1);
        ensure!(
            !is_repeated || filter.from.or(filter.to).is_none(),
            "--from and --to would pick some runs and not others; pick by --during or --focus instead"
        );
        if self.fail_above.is_some() {
            // A gate that measures nothing, or a part of the work, would pass for good.
            let unfinished = paths.iter().zip(&profiles).find(|(_, it)| it.facts.is_unfinished());
            if let Some((path, _)) = unfinished {
                bail!(
                    "{} is cut short or its command did not finish, so there is nothing to gate on",
                    path.display()
                );
            }
            ensure!(
                sides[1].total > 0
                    || matches!(sides[1].metric, Metric::Leaked | Metric::ShortLived),
                "{} has no {first} that passes the filters, so there is nothing to gate on",
                paths[1].display()
            );
        }

        let diff = Diff::new(sides.each_ref());
        let screen = Screen::of(std::io::stdout());
        let limit = match self.limit {
            Some(rows @ 1..) => rows,
            None if !self.json => screen.height.saturating_sub(9).max(5),
            _ => usize::MAX,
        };
        let titles = profiles
            .each_ref()
            .map(report::title)
            .map(|title| title.split_once(" runs) ").map_or(title.clone(), |it| it.1.into()));
        let comparison =
            Comparison { diff: &diff, titles, warnings: warnings(&sides), sort: self.sort, limit };
        let regression = self.fail_above.map(|percent| diff.regresses(percent));
        self.output.iter().try_for_each(|path| draw(path, &comparison))?;
        let printed = to_stdout(|out| {
            Ok(if self.json {
                write_json(out, &comparison.to_json(regression), true)
            } else {
                comparison.print(out, screen.width)
            }?)
        });
        // The verdict counts even if no one reads the table.
        printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        match self.fail_above.filter(|_| regression == Some(true)) {
            Some(percent) => say!("the total has grown by more than {percent}%"),
            None => return Ok(0),
        }
        Ok(REGRESSED)
    }
}

fn warnings(sides: &[Selection<'_>; 2]) -> Vec<String> {
    let each = ["before", "after"].iter().zip(sides).flat_map(|(side, selection)| {
        let failed = selection
            .profile
            .facts
            .parts
            .iter()
            .find_map(|part| part.end?.exit_status.filter(|&status| status != 0));
        let failed = failed.map(|status| format!("the command ended with status {status}"));
        report::warnings(selection)
            .into_iter()
            .chain(failed)
            .map(move |warning| format!("{side}: {warning}"))
    });
    let methods = sides.each_ref().map(|it| {
        it.profile.facts.recordings().next().map(|it| (&it.sampler, it.kernel, &it.event))
    });
    let periods =
        sides.each_ref().map(|it| it.profile.facts.recordings().next().map(|it| it.period));
    let differs = methods[0] != methods[1]
        || (sides[0].metric == Metric::Samples && periods[0] != periods[1]);
    each.chain(differs.then(|| {
        "the two were not recorded in the same way, which may itself make a difference".into()
    }))
    .collect()
}

fn draw(path: &Path, comparison: &Comparison<'_>) -> Result<()> {
    let (title, summary) = (comparison.titles.join(" → "), comparison.summary());
    let is_page = match Format::for_name(path) {
        Some(Format::Html) => true,
        Some(Format::Svg) => false,
        _ => bail!(
            "a flame graph is written to a name in .html or .svg, and {} is neither",
            path.display()
        ),
    };
    write_to(path, Compression::for_name(path), |out| {
        if !is_page {
            return Ok(diff::write_svg(out, comparison.diff, [&title, &summary])?);
        }
        let mut text = anstream::StripStream::new(Vec::new());
        comparison.print(&mut text, 160)?;
        Ok(diff::write_page(
            out,
            comparison.diff,
            [&title, &summary],
            &String::from_utf8_lossy(&text.into_inner()),
        )?)
    })
}
