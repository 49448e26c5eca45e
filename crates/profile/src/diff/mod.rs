//! Compares two selections by their absolute values. Functions are matched by name, and those of
//! scripts by file too.
//!
//! Each run of a repeated command is one measurement. With several runs on both sides, a change gets
//! a confidence interval, and so a verdict.

mod latency;
mod script_names;
mod statistics;

use std::sync::Arc;

use foldhash::HashMap;
pub use latency::{Elapsed, MarkChange};
use script_names::{ScriptNames, name_and_file, script_names};
use statistics::StudentT;
pub use statistics::{CONFIDENCE, Change, Verdict};
use syscap_capture::{NodeId, Tree};

use crate::IndexSet;
use crate::model::{Function, Metric, MetricSource, Profile};
use crate::query::Selection;

/// A function gets a verdict only if it has at least the larger total divided by this. Among the many
/// smaller functions, some would seem to change by chance.
const MIN_SHARE_DIVISOR: f64 = 100.0;
/// The number of standard deviations that hold [`CONFIDENCE`] of a normal distribution.
const Z_SCORE: f64 = 2.6;

/// Each array of two has the side before, and then the side after.
pub struct Diff {
    pub metric: Metric,
    /// The number of runs on each side.
    pub runs: [usize; 2],
    pub total: Change,
    /// The index of a side on which nothing passes the filters. There are then no verdicts.
    pub empty_side: Option<usize>,
    pub elapsed: Option<Elapsed>,
    /// How far the totals may differ only because of where samples happened to fall.
    sampling_error: f64,
    pub functions: Vec<FunctionChange>,
    /// The names of the functions of both sides.
    pub names: IndexSet<Arc<str>>,
    /// The call tree of both sides. Its keys are indices into `names`.
    pub calls: Tree<u32>,
    /// The mean self value of each node of `calls`, on each side.
    pub self_values: [Vec<f64>; 2],
}

pub struct FunctionChange {
    pub name: Arc<str>,
    pub own: Change,
    pub total: Change,
}

/// The measurements of one side.
#[derive(Default)]
struct Side {
    /// The total of each run.
    totals: Vec<f64>,
    /// The values of each function, by the index of its name.
    functions: HashMap<u32, FunctionRuns>,
    /// The mean self value of each node of the call tree.
    self_values: Vec<f64>,
}

/// A function's values, in those runs in which it had any.
#[derive(Default)]
struct FunctionRuns {
    own: Vec<f64>,
    total: Vec<f64>,
}

impl Diff {
    /// Both selections must have the same metric.
    pub fn new(selections: [&Selection<'_>; 2]) -> Self {
        let mut names = IndexSet::default();
        let mut calls = Tree::default();
        let scripts = script_names(selections);
        let mut sides = [0, 1]
            .map(|side| Side::measure(selections[side], &scripts[side], &mut names, &mut calls));
        for side in &mut sides {
            side.self_values.resize(calls.slots(), 0.0);
        }

        let runs = sides.each_ref().map(|side| side.totals.len());
        let resolution = resolution(selections[0]).max(resolution(selections[1]));
        let variance = sampling_variance(selections[0]) + sampling_variance(selections[1]);
        let totals = sides.each_ref().map(|side| &side.totals[..]);
        // A filter that matches nothing is more likely a renamed function than a perfect speed-up.
        let may_be_zero = matches!(selections[0].metric, Metric::Leaked | Metric::ShortLived);
        let empty_side = selections
            .iter()
            .position(|side| side.total == 0 && side.filter.can_drop_samples() && !may_be_zero);
        let total = Change::new(
            totals,
            runs,
            resolution,
            empty_side.is_none().then_some(&mut StudentT::for_intervals(1)),
        );

        let comparison = Comparison {
            sides: &sides,
            runs,
            resolution,
            min_notable: if empty_side.is_some() {
                f64::INFINITY
            } else {
                total.before.max(total.after) / MIN_SHARE_DIVISOR
            },
            name_count: names.len() as u32,
        };
        let self_changes = comparison.changes(|function| &function.own);
        let total_changes = comparison.changes(|function| &function.total);
        let mut functions = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if sides.iter().any(|side| side.functions.contains_key(&(index as u32))) {
                functions.push(FunctionChange {
                    name: name.clone(),
                    own: self_changes[index],
                    total: total_changes[index],
                });
            }
        }
        Self {
            metric: selections[0].metric,
            runs,
            total,
            empty_side,
            elapsed: Elapsed::new(selections),
            sampling_error: Z_SCORE * resolution * variance.sqrt(),
            functions,
            names,
            calls,
            self_values: sides.map(|side| side.self_values),
        }
    }

    /// Whether the total has grown by more than `percent`, beyond what chance explains.
    pub fn regresses(&self, percent: f64) -> bool {
        self.total.regresses(percent, self.sampling_error)
    }
}

impl Side {
    /// Adds the selection's stacks to `names` and `calls`, which both sides share, and sums each run.
    fn measure(
        selection: &Selection<'_>,
        script_names: &ScriptNames<'_>,
        names: &mut IndexSet<Arc<str>>,
        calls: &mut Tree<u32>,
    ) -> Self {
        let profile = selection.profile;
        let stack_totals = selection.stacks.totals(&selection.self_values());
        let mut call_of_stack = vec![NodeId::ROOT; selection.stacks.slots()];
        let mut name_of_function = HashMap::default();
        for (node, parent, location) in selection.stacks.iter() {
            // Each run has a peak of its own, in which other stacks may have a share.
            if stack_totals[node.slot()] == 0 && selection.metric != Metric::Peak {
                continue;
            }
            let function = profile.code.location(location).function;
            let name = *name_of_function.entry(function).or_insert_with(|| {
                let function = profile.code.function(function);
                let name = match name_and_file(function) {
                    Some(key) => script_names[&key].clone(),
                    None => comparable_name(profile, function),
                };
                names.insert_full(name).0 as u32
            });
            call_of_stack[node.slot()] = calls.child(call_of_stack[parent.slot()], name);
        }

        let mut side = Self { self_values: vec![0.0; calls.slots()], ..Self::default() };
        for run in selection.by_run() {
            let mut self_values = vec![0; calls.slots()];
            for row in &run.rows {
                self_values[call_of_stack[row.stack.slot()].slot()] += row.value;
            }
            for (sum, &value) in side.self_values.iter_mut().zip(&self_values) {
                *sum += value as f64;
            }
            for (name, [own, total]) in calls.sums_by(&self_values, |name| name) {
                let function = side.functions.entry(name).or_default();
                function.own.push(own as f64);
                function.total.push(total as f64);
            }
            side.totals.push(run.total as f64);
        }
        for sum in &mut side.self_values {
            *sum /= side.totals.len() as f64;
        }
        side
    }
}

/// Compares the functions of two sides.
struct Comparison<'a> {
    sides: &'a [Side; 2],
    runs: [usize; 2],
    resolution: f64,
    /// The mean value that a function needs on either side to get a verdict.
    min_notable: f64,
    name_count: u32,
}

impl Comparison<'_> {
    /// Returns the change in one of the two figures, for the function of each name.
    fn changes(&self, figure: fn(&FunctionRuns) -> &[f64]) -> Vec<Change> {
        let values = |name: u32| {
            self.sides.each_ref().map(|side| side.functions.get(&name).map_or(&[][..], figure))
        };
        let is_notable = |name: u32| {
            let mut sides = values(name).into_iter().zip(self.runs);
            sides.any(|(values, runs)| values.iter().sum::<f64>() / runs as f64 >= self.min_notable)
        };
        let notable_count = (0..self.name_count).filter(|&name| is_notable(name)).count();
        let mut distribution = StudentT::for_intervals(notable_count);
        let mut changes = Vec::new();
        for name in 0..self.name_count {
            let distribution = is_notable(name).then_some(&mut distribution);
            changes.push(Change::new(values(name), self.runs, self.resolution, distribution));
        }
        changes
    }
}

/// An offset means nothing in another build, so a library's functions without symbols share one name.
fn comparable_name(profile: &Profile, function: &Function) -> Arc<str> {
    let Function { name, library, .. } = function;
    if function.has_symbol || name == library || library.is_empty() {
        return name.clone();
    }
    let is_program = profile.processes.iter().any(|process| process.name == *library);
    format!("[no name in {}]", if is_program { "the program" } else { library }).into()
}

/// The value of one sample. Runs can come out equal only because they are rounded to whole samples.
fn resolution(selection: &Selection<'_>) -> f64 {
    if selection.metric == Metric::Samples {
        1.0
    } else if selection.metric.source() == MetricSource::Samples && selection.is_timed() {
        selection.total as f64 / selection.samples.max(1) as f64
    } else {
        0.0
    }
}

/// The binomial variance of the number of samples that the filter keeps, plus one for rounding.
fn sampling_variance(selection: &Selection<'_>) -> f64 {
    let kept = selection.samples as f64;
    let all = selection.profile.samples.len().max(1) as f64;
    kept * (1.0 - kept / all).max(0.0) + 1.0
}
