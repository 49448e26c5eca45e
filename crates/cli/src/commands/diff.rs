//! `syscap diff`, which compares two profiles.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use syscap_capture::Compression;
use syscap_profile::diff::{Diff, MarkChange};
use syscap_profile::{GroupBy, Metric, Profile, Selection, import};
use syscap_views::Format;
use syscap_views::export::diff_flame;
use syscap_views::shared::{hidden_frames_hint, title, warnings};
use syscap_views::text::diff::Comparison;
use syscap_views::text::{Sort, TerminalSize, own_code_hint};
use syscap_views::web::{self, ComparisonText};

use super::input::ImportArgs;
use super::output::{ensure_not_input, is_closed_pipe, to_stdout, write_json, write_to};
use super::selection::QueryArgs;
use super::time_range::{self, TimeRange};
use super::values;
use crate::choice::choice;

/// The exit status when `--fail-above` finds a regression.
const REGRESSED: u8 = 1;

/// The quantity by which the two captures are judged.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Elapsed,
    Metric(Metric),
}

fn measure_parser() -> impl TypedValueParser<Value = Measure> {
    let elapsed =
        PossibleValue::new("elapsed").help("The time from the command's start to its exit");
    let metrics: Vec<_> = choice::<Metric>().possible_values().into_iter().flatten().collect();
    PossibleValuesParser::new(metrics.into_iter().chain([elapsed]))
        .map(|name| name.parse().map_or(Measure::Elapsed, Measure::Metric))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DiffView {
    /// The cost of each function
    Functions,
    /// The count and the durations of each kind of mark
    Marks,
}

/// Compare two captures, and show how the elapsed time, the functions or the marks changed
#[derive(clap::Args)]
#[command(
    after_help = "Record both captures with --repeat 5 to tell a change from noise. Exits with 1 if --fail-above finds a regression."
)]
pub struct DiffArgs {
    /// The capture from before the change, or any other file that `syscap report` reads
    before: PathBuf,

    /// The capture from after the change. Leave it out to compare two ranges of BEFORE, or if BEFORE has folded
    /// stacks with two counts on each line
    after: Option<PathBuf>,

    /// The range of time before the change, such as 14:00..14:10. Each end is written as for --from
    #[arg(long = "before", value_name = "FROM..TO", value_parser = time_range::range, allow_hyphen_values = true)]
    #[arg(requires = "after_range", conflicts_with_all = ["from", "to"])]
    before_range: Option<TimeRange>,

    /// The range of time after the change, such as -10m.. for the last ten minutes
    #[arg(long = "after", value_name = "FROM..TO", value_parser = time_range::range, allow_hyphen_values = true)]
    #[arg(requires = "before_range")]
    after_range: Option<TimeRange>,

    /// The quantity to compare [default: cpu, or another metric if the captures have no CPU samples]
    #[arg(long, value_parser = measure_parser())]
    metric: Option<Measure>,

    /// The table to print [default: functions]
    #[arg(long, value_enum)]
    view: Option<DiffView>,

    /// Divide each kind of mark by its whole message, or by the value of FIELD=VALUE in its message.
    /// This implies --view marks
    #[arg(long, value_name = "message|FIELD", value_parser = values::group_by)]
    group_by: Option<GroupBy>,

    /// Exit with 1 if the total has grown by more than this, such as 5%, after allowing for noise. With
    /// --view marks and no --metric, this applies to the median of each mark instead
    #[arg(long, value_name = "PERCENT", value_parser = values::growth_percent)]
    fail_above: Option<f64>,

    /// Also write the viewer to this .html file, or a differential flame graph to this .svg file
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Which cost of each function to compare and to sort by
    #[arg(long, value_parser = choice::<Sort>(), default_value_t = Sort::SelfValue)]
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
    query: QueryArgs,
}

impl DiffArgs {
    fn paths(&self) -> [&PathBuf; 2] {
        [&self.before, self.after.as_ref().unwrap_or(&self.before)]
    }

    /// Compares the captures, and returns the exit status.
    pub fn run(self) -> Result<u8> {
        let paths = self.paths();
        let mut ranges = [self.before_range, self.after_range]
            .map(|range| range.unwrap_or(self.query.time_range()));
        let symbol_dirs = self.query.symbols.search()?;
        ensure!(
            paths != [Path::new("-"); 2],
            "only one of the two captures can come from standard input"
        );
        if let Some(output) = &self.output {
            for input in paths {
                ensure_not_input(output, input)?;
            }
        }
        let mut load = |side: usize| {
            let column =
                import::Options { column: Some(side), ..self.import.options(&symbol_dirs) };
            let input = if self.after.is_some() || self.after_range.is_some() {
                self.import.open_range(&[paths[side].clone()], &mut ranges[side], &symbol_dirs)?
            } else {
                ensure!(
                    !paths[side].is_dir(),
                    "give a second capture, or two ranges of this folder with --before and --after"
                );
                import::open(paths[side], &column)?
            };
            Profile::load(&input, &symbol_dirs)
        };
        let profiles = [load(0)?, load(1)?].map(|profile| self.query.redact(profile));
        let metric =
            if let Some(Measure::Metric(metric)) = self.metric { Some(metric) } else { None };
        let filter = |side: usize| {
            self.query
                .filter_for(&profiles[side], ranges[side])
                .with_context(|| paths[side].display().to_string())
        };
        let filters = [filter(0)?, filter(1)?];
        let select = |side: usize| {
            Selection::new(&profiles[side], metric, &filters[side])
                .with_context(|| paths[side].display().to_string())
        };
        let sides = [select(0)?, select(1)?];
        let [before, after] = sides.each_ref().map(|side| side.metric.name());
        ensure!(
            before == after,
            "one capture has {before} and the other {after}; give a --metric that both have"
        );
        let is_repeated = profiles.iter().any(|profile| profile.info.run_starts.len() > 1);
        ensure!(
            !is_repeated || ranges.iter().all(TimeRange::is_unbounded),
            "--from and --to would select some runs of a repeated capture and not others; filter \
             with --during or --focus instead"
        );
        let lists_marks = self.view.map_or(self.group_by.is_some(), |view| view == DiffView::Marks);
        ensure!(lists_marks || self.group_by.is_none(), "--group-by works only with --view marks");

        let diff = Diff::new(sides.each_ref());
        let marks =
            lists_marks.then(|| MarkChange::compare(sides.each_ref(), self.group_by.as_ref()));
        let judges_elapsed = self.metric == Some(Measure::Elapsed);
        ensure!(
            !judges_elapsed || diff.elapsed.is_some(),
            "--metric elapsed needs captures that have times"
        );
        let check = |percent| self.find_regression(percent, &sides, &diff, marks.as_deref());
        let regression = self.fail_above.map(check).transpose()?;
        let terminal = TerminalSize::of(std::io::stdout());
        let limit = match self.limit {
            Some(rows @ 1..) => rows,
            None if !self.json => terminal.height.saturating_sub(10).max(5),
            _ => usize::MAX,
        };
        let titles = profiles.each_ref().map(title_without_run_count);
        let mut frame_hints = Vec::from_iter(sides.iter().find_map(hidden_frames_hint));
        if marks.is_none() {
            frame_hints.extend(sides.iter().find_map(own_code_hint));
        }
        let comparison = Comparison {
            diff: &diff,
            titles,
            warnings: warnings(&sides),
            frame_hints: &frame_hints,
            sort: self.sort,
            limit,
            judges_elapsed,
            compares_ranges: self.after_range.is_some(),
            marks: marks.as_deref(),
        };
        if let Some(path) = &self.output {
            write_flame_graph(path, &comparison)?;
        }
        let printed = to_stdout(|out| {
            if self.json {
                write_json(
                    out,
                    &comparison.to_json(regression.as_ref().map(Option::is_some)),
                    true,
                )?;
            } else {
                comparison.print(out, terminal.width)?;
            }
            Ok(())
        });
        // The exit status must report a regression even if standard output is closed.
        printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        if let (Some(percent), Some(Some(subject))) = (self.fail_above, regression) {
            log::error!("{subject} has grown by more than {percent}%");
            return Ok(REGRESSED);
        }
        Ok(0)
    }

    /// Returns the name of a figure that has grown by more than `percent`. Fails if a capture covers none or
    /// only a part of the work, because `--fail-above` would then pass whatever the change did.
    fn find_regression(
        &self,
        percent: f64,
        [before, after]: &[Selection<'_>; 2],
        diff: &Diff,
        marks: Option<&[MarkChange]>,
    ) -> Result<Option<String>> {
        for (path, side) in self.paths().into_iter().zip([before, after]) {
            ensure!(
                !side.profile.info.is_unfinished(),
                "{} is truncated or its command did not finish, so --fail-above cannot check it; \
                 record it again",
                path.display()
            );
        }
        if self.metric == Some(Measure::Elapsed) {
            let elapsed = diff.elapsed.as_ref().filter(|elapsed| elapsed.is_of_commands);
            let elapsed = elapsed.context("--fail-above can check the elapsed time only of commands that were recorded to their exit")?;
            return Ok(elapsed.change.regresses(percent, 0.0).then(|| "the elapsed time".into()));
        }
        if let Some(marks) = marks.filter(|_| self.metric.is_none()) {
            let mut shared = marks.iter().filter(|mark| mark.is_on_both_sides()).peekable();
            ensure!(
                shared.peek().is_some(),
                "the captures share no mark, so --fail-above has nothing to check"
            );
            let slower = shared.find(|mark| mark.median.regresses(percent, 0.0));
            return Ok(slower.map(|mark| format!("the median of {}", mark.title)));
        }
        ensure!(
            after.total > 0 || matches!(after.metric, Metric::Leaked | Metric::ShortLived),
            "{} has no {} that passes the filters, so --fail-above has nothing to check",
            self.paths()[1].display(),
            after.metric.name()
        );
        Ok(diff.regresses(percent).then(|| "the total".into()))
    }
}

fn title_without_run_count(profile: &Profile) -> String {
    let title = title::title(profile);
    match title.split_once(" runs) ") {
        Some((_, rest)) => rest.into(),
        None => title,
    }
}

/// The warnings about each capture, and about comparing the two.
fn warnings([before, after]: &[Selection<'_>; 2]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (side, selection) in [("before", before), ("after", after)] {
        for warning in warnings::serious_warnings(selection) {
            warnings.push(format!("{side}: {warning}"));
        }
        let parts = &selection.profile.info.parts;
        let failure =
            parts.iter().find_map(|part| part.end?.exit_status.filter(|&status| status != 0));
        if let Some(status) = failure {
            warnings.push(format!("{side}: the command ended with status {status}"));
        }
    }
    let [first, second] = [before, after].map(Selection::range_micros);
    let has_range =
        [before, after].iter().any(|side| side.filter.from.or(side.filter.to).is_some());
    if has_range && first.abs_diff(second) > first.max(second) / 20 {
        let [first, second] = [first, second].map(syscap_base::text::micros);
        warnings.push(format!(
            "the two ranges last {first} and {second}, which itself causes a difference"
        ));
    }
    if !is_recorded_alike(before, after) {
        warnings.push(
            "the two captures were not recorded in the same way, which may itself cause a difference"
                .into(),
        );
    }
    warnings
}

/// Whether the same sampling settings were used. The period matters only to counts of samples.
fn is_recorded_alike(before: &Selection<'_>, after: &Selection<'_>) -> bool {
    match [before, after].map(|side| side.profile.info.recordings().next()) {
        [Some(first), Some(second)] => {
            first.sampler == second.sampler
                && first.kernel == second.kernel
                && first.event == second.event
                && (before.metric != Metric::Samples || first.period == second.period)
        }
        [None, None] => true,
        _ => false,
    }
}

fn write_flame_graph(path: &Path, comparison: &Comparison<'_>) -> Result<()> {
    let title = comparison.titles.join(" → ");
    let summary = comparison.summary();
    let is_html = match Format::from_path(path) {
        Some(Format::Html) => true,
        Some(Format::Svg) => false,
        _ => bail!(
            "cannot write a flame graph to {}; give a name that ends in .html or .svg",
            path.display()
        ),
    };
    write_to(path, Compression::for_name(path), |out| {
        if !is_html {
            return Ok(diff_flame::write_svg(out, comparison.diff, [&title, &summary])?);
        }
        let unlimited = Comparison {
            limit: usize::MAX,
            titles: comparison.titles.clone(),
            warnings: comparison.warnings.clone(),
            ..*comparison
        };
        let report = unlimited.to_json(None);
        let text = ComparisonText {
            title: &title,
            sides: &comparison.titles,
            summary: &summary,
            noise_note: &comparison.noise_note(),
            report,
        };
        Ok(web::write_comparison(out, comparison.diff, &text)?)
    })
}
