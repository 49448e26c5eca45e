//! The part of a profile that the user asked about, summed by thread and stack.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use regex::Regex;

use super::{
    Code, Filter, FunctionId, Metric, NodeId, Profile, Sample, SampleKind, Source, Stacks, Tally,
    ThreadId, Tree, Wait, Windows,
};
use crate::capture::waits::Cause;

#[derive(Clone, Copy)]
pub struct Row {
    pub thread: ThreadId,
    pub stack: NodeId,
    pub value: u64,
    /// How many samples, waits or allocations of the capture are in it.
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
    /// Under the filters on time and processes, for a metric of the heap.
    pub tally: Cow<'a, Tally>,
    /// Which threads and stacks pass the filters.
    threads: Vec<bool>,
    kept_stacks: Option<Vec<bool>>,
}

impl<'a> Selection<'a> {
    /// With no metric, it takes the first that the capture has.
    pub fn new(profile: &'a Profile, metric: Option<Metric>, filter: &'a Filter) -> Result<Self> {
        let metric = Metric::choose(metric, &profile.facts).map_err(anyhow::Error::msg)?;
        let windows = Windows::new(profile, filter);
        let mut threads: Vec<bool> =
            profile.threads.iter().map(|it| filter.keeps_thread(profile, it)).collect();
        if filter.hide_idle {
            threads
                .iter_mut()
                .zip(profile.thread_times())
                .for_each(|(is_kept, time)| *is_kept &= !time.is_idle);
        }
        let [focused, ignored] = [&filter.focus, &filter.ignore]
            .map(|it| it.as_ref().map(|it| stacks_with(profile, it)));
        let is_kept = |slot: usize| {
            focused.as_ref().is_none_or(|it| it[slot])
                && ignored.as_ref().is_none_or(|it| !it[slot])
        };
        let kept_stacks = (focused.is_some() || ignored.is_some())
            .then(|| (0..profile.stacks.slots()).map(is_kept).collect());
        let tally = match metric.source() == Source::Heap
            && !(windows.are_open() && filter.pids.is_empty())
        {
            true => Cow::Owned(Tally::of(
                &profile.heap,
                |life| filter.keeps_process(life.pid),
                &windows,
                profile.facts.duration_nanos(),
            )),
            false => Cow::Borrowed(&profile.heap.whole),
        };
        let stacks = Cow::Borrowed(&profile.stacks);
        let mut selection = Self {
            profile,
            filter,
            windows,
            metric,
            stacks,
            rows: Vec::new(),
            total: 0,
            samples: 0,
            tally,
            threads,
            kept_stacks,
        };
        selection.rows = selection.sum();
        if let Some(hide) = &filter.hide {
            selection.stacks = Cow::Owned(without(profile, hide, &mut selection.rows));
        }
        (selection.total, selection.samples) =
            selection.rows.iter().fold((0, 0), |sum, row| (sum.0 + row.value, sum.1 + row.samples));
        Ok(selection)
    }

    fn keeps(&self, thread: ThreadId, stack: NodeId) -> bool {
        self.threads[thread.0 as usize]
            && self.kept_stacks.as_ref().is_none_or(|it| it[stack.slot()])
    }

    /// The samples that count for the metric, each with its value.
    pub fn kept_samples(&self) -> impl Iterator<Item = (&'a Sample, u64)> {
        let (all, bounds) = (&self.profile.samples, &self.windows.bounds);
        let [from, to] =
            [bounds.start, bounds.end].map(|time| all.partition_point(|sample| sample.time < time));
        let valued =
            all[from..to.max(from)].iter().filter_map(|sample| match (self.metric, sample.kind) {
                (Metric::OwnSamples, SampleKind::Own)
                | (Metric::Samples, SampleKind::Event | SampleKind::Wall) => Some((sample, 1)),
                (Metric::Cpu | Metric::Wall, SampleKind::Event)
                | (Metric::Wall, SampleKind::Wall) => Some((sample, sample.micros.into())),
                _ => None,
            });
        valued.filter(|(sample, _)| {
            self.keeps(sample.thread, sample.stack) && self.windows.contains(sample.time)
        })
    }

    /// The waits that count for the metric, each with its nanoseconds within the windows.
    pub fn kept_waits(&self) -> impl Iterator<Item = (&'a Wait, u64)> {
        let counts = |wait: &Wait| {
            self.metric == Metric::Wall
                || (self.metric == Metric::Wait && wait.cause != Cause::Unsampled)
        };
        let kept = self
            .profile
            .waits
            .iter()
            .filter(move |wait| counts(wait) && self.keeps(wait.thread, wait.stack));
        kept.map(|wait| (wait, self.windows.overlap(wait.span.clone())))
            .filter(|&(_, nanos)| nanos > 0)
    }

    fn sum(&self) -> Vec<Row> {
        let mut sums = HashMap::<(ThreadId, NodeId), (u64, u64)>::default();
        let add = |sum: &mut (u64, u64), value, count| {
            *sum = (sum.0.saturating_add(value), sum.1 + count)
        };
        for (wait, nanos) in self.kept_waits() {
            add(sums.entry((wait.thread, wait.stack)).or_default(), nanos, u64::from(wait.count));
        }
        sums.values_mut().for_each(|(nanos, _)| *nanos = nanos.saturating_add(500) / 1_000);
        for (sample, value) in self.kept_samples() {
            add(sums.entry((sample.thread, sample.stack)).or_default(), value, 1);
        }
        let sites = self
            .profile
            .heap
            .sites
            .iter()
            .zip(&self.tally.sites)
            .filter(|_| self.metric.source() == Source::Heap);
        for (site, usage) in sites.filter(|(site, _)| self.keeps(site.thread, site.stack)) {
            add(
                sums.entry((site.thread, site.stack)).or_default(),
                usage.value(self.metric),
                usage.recorded,
            );
        }
        // No sum of them may overflow, whatever a capture claims.
        let most = u64::MAX / (sums.len() as u64 + 1);
        let row = |((thread, stack), (value, samples)): (_, (u64, u64))| Row {
            thread,
            stack,
            value: value.min(most),
            samples,
        };
        let mut rows: Vec<Row> = sums.into_iter().map(row).filter(|row| row.value > 0).collect();
        rows.sort_unstable_by_key(|row| (row.stack, row.thread));
        rows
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
