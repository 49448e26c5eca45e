//! Compares two profiles in absolute terms, by the names of their functions.

mod flame;
mod statistics;

use std::sync::Arc;

pub use flame::{write_page, write_svg};
use foldhash::HashMap;
use indexmap::IndexSet;
use statistics::Quantiles;
pub use statistics::{CONFIDENCE, Change, Verdict};

use crate::profile::{Function, Metric, NodeId, Selection, Source, Tree};

/// A function with less than one part in this many of either total gets no verdict, since among many
/// some would seem to change by chance.
const NOTABLE: f64 = 100.0;

pub struct Diff {
    pub metric: Metric,
    /// How many runs each side has.
    pub runs: [usize; 2],
    pub total: Change,
    /// How far the totals may differ by where samples happened to fall.
    sampling_error: f64,
    pub functions: Vec<FunctionChange>,
    names: IndexSet<Arc<str>, foldhash::fast::RandomState>,
    /// Stacks by name, and on each side the mean value whose leaf each node is.
    calls: Tree<u32>,
    own: [Vec<f64>; 2],
}

pub struct FunctionChange {
    pub name: Arc<str>,
    pub own: Change,
    pub total: Change,
}

/// One side's runs.
#[derive(Default)]
struct Side {
    totals: Vec<f64>,
    /// By name, the self and total value in each run that had any.
    functions: HashMap<u32, [Vec<f64>; 2]>,
}

impl Diff {
    /// Both have the same metric.
    pub fn new(sides: [&Selection<'_>; 2]) -> Self {
        let (names, calls, own) = Default::default();
        let mut diff = Self {
            metric: sides[0].metric,
            runs: [0; 2],
            total: Change::default(),
            sampling_error: 0.0,
            functions: Vec::new(),
            names,
            calls,
            own,
        };
        let [before, after] = [0, 1].map(|side| diff.add(side, sides[side]));
        diff.own.iter_mut().for_each(|own| own.resize(diff.calls.slots(), 0.0));

        // Runs can come out the same by being rounded to samples.
        let step = sides.map(|it| {
            if it.metric == Metric::Samples {
                1.0
            } else if it.metric.source() == Source::Samples && it.is_timed() {
                it.total as f64 / it.samples.max(1) as f64
            } else {
                0.0
            }
        });
        let step = step[0].max(step[1]);
        let variance = |it: &Selection<'_>| {
            let (kept, all) = (it.samples as f64, it.profile.samples.len().max(1) as f64);
            kept * (1.0 - kept / all).max(0.0) + 1.0
        };
        diff.sampling_error = 2.6 * step * (variance(sides[0]) + variance(sides[1])).sqrt();
        diff.total = Change::of(
            [&before.totals, &after.totals],
            diff.runs,
            step,
            Some(&mut Quantiles::among(1)),
        );

        let least = diff.total.before.max(diff.total.after) / NOTABLE;
        let values = |name: u32, kind: usize| {
            [&before, &after].map(|side| side.functions.get(&name).map_or(&[][..], |it| &it[kind]))
        };
        let is_notable = |name, kind| {
            values(name, kind)
                .iter()
                .zip(diff.runs)
                .any(|(values, runs)| values.iter().sum::<f64>() / runs as f64 >= least)
        };
        let all = 0..diff.names.len() as u32;
        let mut quantiles = [0, 1].map(|kind| {
            Quantiles::among(all.clone().filter(|&name| is_notable(name, kind)).count())
        });
        let functions =
            all.filter(|&name| values(name, 1).iter().any(|it| !it.is_empty())).map(|name| {
                let [own, total] = [0, 1].map(|kind| {
                    Change::of(
                        values(name, kind),
                        diff.runs,
                        step,
                        is_notable(name, kind).then_some(&mut quantiles[kind]),
                    )
                });
                FunctionChange { name: diff.names[name as usize].clone(), own, total }
            });
        diff.functions = functions.collect();
        diff
    }

    fn add(&mut self, index: usize, selection: &Selection<'_>) -> Side {
        let (profile, mut side) = (selection.profile, Side::default());
        let is_program =
            |library: &str| profile.processes.iter().any(|process| &*process.name == library);
        let name = |function: &Function| match &*function.library {
            // An offset means nothing in another build.
            library
                if function.is_named || function.name == function.library || library.is_empty() =>
            {
                function.name.clone()
            }
            library => format!(
                "[no name in {}]",
                if is_program(library) { "the program" } else { library }
            )
            .into(),
        };
        let (mut moved, mut names) =
            (vec![NodeId::ROOT; selection.stacks.slots()], HashMap::default());
        let totals = selection.stacks.totals(&selection.by_stack());
        for (node, parent, location) in selection
            .stacks
            .iter()
            .filter(|(node, ..)| totals[node.slot()] > 0 || selection.metric == Metric::Peak)
        {
            let function = profile.code.location(location).function;
            let name = *names.entry(function).or_insert_with(|| {
                self.names.insert_full(name(profile.code.function(function))).0 as u32
            });
            moved[node.slot()] = self.calls.child(moved[parent.slot()], name);
        }
        self.own[index].resize(self.calls.slots(), 0.0);
        for run in selection.by_run() {
            let mut own = vec![0; self.calls.slots()];
            run.rows.iter().for_each(|row| own[moved[row.stack.slot()].slot()] += row.value);
            self.own[index].iter_mut().zip(&own).for_each(|(sum, &value)| *sum += value as f64);
            for (name, sums) in self.calls.sums_by(&own, |name| name) {
                let runs = side.functions.entry(name).or_default();
                runs.iter_mut().zip(sums).for_each(|(runs, sum)| runs.push(sum as f64));
            }
            side.totals.push(run.total as f64);
        }
        self.runs[index] = side.totals.len();
        self.own[index].iter_mut().for_each(|sum| *sum /= side.totals.len() as f64);
        side
    }

    /// Whether the total has clearly grown by more than `percent`.
    pub fn regresses(&self, percent: f64) -> bool {
        self.total.difference() - self.total.margin.unwrap_or(self.sampling_error)
            > self.total.before * percent / 100.0
    }
}
