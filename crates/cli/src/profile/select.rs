//! The part of a profile that the user asked about, summed by thread and stack.

use std::borrow::Cow;

use foldhash::HashMap;
use regex::Regex;

use super::filter::Windows;
use super::{Code, Filter, FunctionId, NodeId, Profile, Stacks, ThreadId, Tree};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// CPU time, in microseconds
    Cpu,
    /// The number of samples
    Samples,
    /// The number of samples that programs took of themselves
    OwnSamples,
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Samples => "samples",
            Self::OwnSamples => "own-samples",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "microseconds",
            Self::Samples | Self::OwnSamples => "count",
        }
    }

    pub fn show(self, value: u64) -> String {
        match self {
            Self::Cpu => text::micros(value),
            Self::Samples | Self::OwnSamples => text::count(value),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub thread: ThreadId,
    pub stack: NodeId,
    pub value: u64,
    pub samples: u64,
}

pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    pub windows: Windows,
    /// It differs from the one asked for where the capture cannot give that.
    pub metric: Metric,
    pub stacks: Cow<'a, Stacks>,
    /// No stack is the root.
    pub rows: Vec<Row>,
    pub total: u64,
    pub samples: u64,
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, metric: Metric, filter: &'a Filter) -> Self {
        let metric = match metric {
            _ if profile.facts.has_only_own_samples() => Metric::OwnSamples,
            Metric::Cpu if !profile.facts.has_cpu_time() => Metric::Samples,
            asked => asked,
        };
        let windows = Windows::new(profile, filter);
        let [from, to] = [windows.bounds.start, windows.bounds.end]
            .map(|time| profile.samples.partition_point(|sample| sample.time < time));
        let threads: Vec<bool> =
            profile.threads.iter().map(|it| filter.keeps_thread(profile, it)).collect();
        let focused = filter.focus.as_ref().map(|focus| stacks_with(profile, focus));

        let mut sums = HashMap::<(ThreadId, NodeId), (u64, u64)>::default();
        for sample in &profile.samples[from..to.max(from)] {
            if threads[sample.thread.0 as usize]
                && sample.is_own == (metric == Metric::OwnSamples)
                && windows.contains(sample.time)
                && focused.as_ref().is_none_or(|it| it[sample.stack.slot()])
            {
                let (value, samples) = sums.entry((sample.thread, sample.stack)).or_default();
                *value += if metric == Metric::Cpu { sample.cpu.into() } else { 1 };
                *samples += 1;
            }
        }
        let row = |((thread, stack), (value, samples))| Row { thread, stack, value, samples };
        let mut rows: Vec<Row> = sums.into_iter().map(row).collect();
        rows.sort_unstable_by_key(|row| (row.stack, row.thread));
        let stacks = match &filter.hide {
            Some(hide) => Cow::Owned(without(profile, hide, &mut rows)),
            None => Cow::Borrowed(&profile.stacks),
        };
        let (total, samples) =
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.value, sum.1 + row.samples));
        Self { profile, filter, windows, metric, stacks, rows, total, samples }
    }

    /// The value of the samples whose leaf each node is.
    pub fn by_stack(&self) -> Vec<u64> {
        let mut values = vec![0; self.stacks.slots()];
        self.rows.iter().for_each(|row| values[row.stack.slot()] += row.value);
        values
    }

    /// The stacks by function alone, under their programs, and the value whose leaf each node is.
    pub fn calls(&self) -> (Tree<Branch<'a>>, Vec<u64>) {
        let (mut calls, mut own) = (Tree::default(), Vec::new());
        let mut placed = HashMap::<(NodeId, NodeId), NodeId>::default();
        for row in &self.rows {
            let program = &*self.profile.thread(row.thread).program;
            let top = calls.child(NodeId::ROOT, Branch::Program(program));
            let ancestry = self.stacks.ancestry(row.stack);
            let new: Vec<_> =
                ancestry.take_while(|(stack, _)| !placed.contains_key(&(top, *stack))).collect();
            let known =
                new.last().map_or(Some(row.stack), |&(stack, _)| Some(self.stacks.get(stack)?.0));
            let mut node =
                known.and_then(|stack| placed.get(&(top, stack)).copied()).unwrap_or(top);
            for (stack, location) in new.into_iter().rev() {
                node = calls
                    .child(node, Branch::Function(self.profile.code.location(location).function));
                placed.insert((top, stack), node);
            }
            own.resize(calls.slots(), 0);
            own[node.slot()] += row.value;
        }
        own.resize(calls.slots(), 0);
        (calls, own)
    }
}

/// A node of [`Selection::calls`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Branch<'a> {
    Program(&'a str),
    Function(FunctionId),
}

/// For each stack, whether one of its functions matches.
fn stacks_with(profile: &Profile, pattern: &Regex) -> Vec<bool> {
    let matches = profile.code.matcher(|name| pattern.is_match(name));
    let mut found = vec![false; profile.stacks.slots()];
    for (node, parent, location) in profile.stacks.iter() {
        found[node.slot()] = found[parent.slot()] || matches(location);
    }
    found
}

/// The stacks with matching functions taken out. `rows` are pointed at them.
fn without(profile: &Profile, pattern: &Regex, rows: &mut [Row]) -> Stacks {
    let matches = profile.code.matcher(|name| pattern.is_match(name));
    let (mut stacks, mut moved) = (Stacks::default(), vec![NodeId::ROOT; profile.stacks.slots()]);
    for (node, parent, location) in profile.stacks.iter() {
        let (parent, is_hidden) =
            (moved[parent.slot()], matches(location) && !Code::is_marker(location));
        moved[node.slot()] = if is_hidden { parent } else { stacks.child(parent, location) };
    }
    for row in rows {
        row.stack = match moved[row.stack.slot()] {
            NodeId::ROOT => stacks.child(NodeId::ROOT, Code::HIDDEN),
            stack => stack,
        };
    }
    stacks
}
