//! Compares the elapsed times of two profiles, and the durations of their marks.

use std::collections::BTreeMap;
use std::ops::Range;

use syscap_format::Nanos;

use super::statistics::{Change, StudentT};
use crate::model::{length, overlap};
use crate::query::{GroupBy, MarkGroup, Selection};

pub struct Elapsed {
    /// The change, in microseconds.
    pub change: Change,
    /// Whether both sides recorded a command from its start to its exit. If not, the figures are only the
    /// lengths of the recordings.
    pub is_of_commands: bool,
}

/// The figures of one group of marks. Durations are in microseconds.
pub struct MarkChange {
    pub title: String,
    /// The mean number of marks in a run.
    pub counts: [f64; 2],
    /// The change in the median, for which each run gives one measurement.
    pub median: Change,
    /// The mean of the runs' 99th percentiles.
    pub p99: [f64; 2],
}

impl Elapsed {
    /// Returns `None` if a side has no times. Of the filters, only the range of time applies.
    pub fn new(selections: [&Selection<'_>; 2]) -> Option<Self> {
        let mut is_of_commands = true;
        let mut values = [Vec::new(), Vec::new()];
        for (selection, values) in selections.into_iter().zip(&mut values) {
            let info = &selection.profile.info;
            let (start, end) = info.time_range.filter(|_| info.untimed_metrics.is_empty())?;
            for run in selection.run_spans() {
                let run = overlap(&run, &selection.windows.bounds);
                let has_range = selection.filter.from.or(selection.filter.to).is_some();
                let command = command_span(selection, &run).filter(|_| !has_range);
                is_of_commands &= command.is_some();
                values.push(length(&command.unwrap_or(overlap(&run, &(start..end)))) as f64 / 1e3);
            }
        }
        let distribution = &mut StudentT::for_intervals(1);
        let runs = values.each_ref().map(Vec::len);
        let change = Change::new(
            values.each_ref().map(Vec::as_slice),
            runs,
            1.0,
            is_of_commands.then_some(distribution),
        );
        Some(Self { change, is_of_commands })
    }
}

fn command_span(selection: &Selection<'_>, run: &Range<Nanos>) -> Option<Range<Nanos>> {
    let roots = selection.profile.processes.iter().filter(|process| process.parent.is_none());
    let first = roots
        .filter(|process| process.start.is_some_and(|start| run.contains(&start)))
        .min_by_key(|process| process.start)?;
    let has_exit_status = selection
        .profile
        .info
        .parts
        .iter()
        .all(|part| part.end.is_some_and(|end| end.exit_status.is_some()));
    has_exit_status.then_some(first.start?..first.end?)
}

impl MarkChange {
    /// Returns the groups with the largest change in their total time first.
    pub fn compare(selections: [&Selection<'_>; 2], by: Option<&GroupBy>) -> Vec<Self> {
        // For each title and side: the count, the median and the 99th percentile in each run that has it.
        let mut measured = BTreeMap::<String, [[Vec<f64>; 3]; 2]>::new();
        let runs = selections.map(Selection::run_spans);
        for (side, selection) in selections.into_iter().enumerate() {
            let mut marks_by_run = vec![Vec::new(); runs[side].len()];
            for mark in selection.listed_marks() {
                if let Some(marks) =
                    marks_by_run.get_mut(runs[side].partition_point(|run| run.end <= mark.start))
                {
                    marks.push(mark);
                }
            }
            for group in marks_by_run.into_iter().flat_map(|marks| {
                MarkGroup::collect(&selection.profile.events, marks.into_iter(), by)
            }) {
                let [counts, medians, tails] =
                    &mut measured.entry(group.title()).or_default()[side];
                counts.push(group.durations.len() as f64);
                medians.push(group.percentile(50) as f64 / 1e3);
                tails.push(group.percentile(99) as f64 / 1e3);
            }
        }
        let mut distribution = StudentT::for_intervals(measured.len());
        let mean = |values: &[f64], count: usize| values.iter().sum::<f64>() / count.max(1) as f64;
        let mut changes = Vec::new();
        for (title, sides) in measured {
            let medians = sides.each_ref().map(|[_, medians, _]| &medians[..]);
            changes.push(Self {
                title,
                counts: [0, 1].map(|side| mean(&sides[side][0], runs[side].len())),
                median: Change::new(
                    medians,
                    medians.map(|medians| medians.len().max(1)),
                    0.001,
                    Some(&mut distribution),
                ),
                p99: sides.each_ref().map(|[_, _, tails]| mean(tails, tails.len())),
            });
        }
        let size = |change: &Self| {
            (change.median.after * change.counts[1] - change.median.before * change.counts[0]).abs()
        };
        changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
        changes
    }

    pub fn is_on_both_sides(&self) -> bool {
        self.counts.iter().all(|&count| count > 0.0)
    }
}
