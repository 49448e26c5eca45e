//! The part of a profile that the user asked about, summed by thread and stack.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use regex::Regex;
use syscap_format::Nanos;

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
    /// Where each of the profile's stacks is among these, if functions are hidden.
    moved: Option<Vec<NodeId>>,
}

impl<'a> Selection<'a> {
    /// With no metric, it takes the first that the capture has.
    pub fn new(profile: &'a Profile, metric: Option<Metric>, filter: &'a Filter) -> Result<Self> {
        let metric = Metric::choose(metric, &profile.facts).map_err(anyhow::Error::msg)?;
        let windows = Windows::new(profile, filter);
        ensure!(
            windows.are_open() || profile.facts.untimed.is_empty(),
            "the file has no times to filter by"
        );
        Ok(Self::within(profile, metric, filter, windows))
    }

    /// The same under each metric that the capture has, and at least under its own.
    pub fn by_metric(&self) -> Vec<Self> {
        let mut metrics: Vec<Metric> = Metric::all_of(&self.profile.facts).collect();
        metrics.extend(Some(self.metric).filter(|own| !metrics.contains(own)));
        metrics
            .into_iter()
            .map(|metric| Self::within(self.profile, metric, self.filter, self.windows.clone()))
            .collect()
    }

    /// The same for each finished run of a repeated command, or else for all as one.
    pub fn by_run(&self) -> impl Iterator<Item = Self> {
        let mut edges = self.profile.facts.run_starts.clone();
        edges.sort_unstable();
        edges.splice(..edges.len().min(1), [Nanos(i64::MIN)]);
        if edges.len() == 1 || !self.profile.facts.is_unfinished() {
            edges.push(Nanos(i64::MAX));
        }
        (1..edges.len()).map(move |run| {
            let mut windows = self.windows.clone();
            windows.bounds =
                windows.bounds.start.max(edges[run - 1])..windows.bounds.end.min(edges[run]);
            Self::within(self.profile, self.metric, self.filter, windows)
        })
    }

    fn within(profile: &'a Profile, metric: Metric, filter: &'a Filter, windows: Windows) -> Self {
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
            moved: None,
        };
        selection.rows = selection.sum();
        if let Some(hide) = &filter.hide {
            let (stacks, moved) = without(profile, hide);
            selection.rows.iter_mut().for_each(|row| row.stack = moved[row.stack.slot()]);
            (selection.stacks, selection.moved) = (Cow::Owned(stacks), Some(moved));
        }
        (selection.total, selection.samples) =
            selection.rows.iter().fold((0, 0), |sum, row| (sum.0 + row.value, sum.1 + row.samples));
        selection
    }

    /// One of the profile's stacks as one of these.
    pub(super) fn own_stack(&self, stack: NodeId) -> NodeId {
        self.moved.as_ref().map_or(stack, |moved| moved[stack.slot()])
    }

    pub(super) fn keeps(&self, thread: ThreadId, stack: NodeId) -> bool {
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
                | (Metric::Samples, SampleKind::Event | SampleKind::Wall) => {
                    Some((sample, sample.count.into()))
                }
                (Metric::Cpu | Metric::Wall, SampleKind::Event | SampleKind::Unsampled)
                | (Metric::Wall, SampleKind::Wall) => Some((sample, sample.all_micros())),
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
            add(sums.entry((sample.thread, sample.stack)).or_default(), value, sample.count.into());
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
        for total in self
            .profile
            .totals
            .iter()
            .filter(|it| it.metric == self.metric && self.keeps(it.thread, it.stack))
        {
            add(sums.entry((total.thread, total.stack)).or_default(), total.value, 1);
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
        let (mut calls, mut own) = (Calls::default(), Vec::new());
        for row in &self.rows {
            let node = calls.place(self, row.thread, row.stack);
            own.resize(calls.tree.slots(), 0);
            own[node.slot()] += row.value;
        }
        own.resize(calls.tree.slots(), 0);
        (calls.tree, own)
    }
}

/// Stacks by function alone, under their programs where those have names.
#[derive(Default)]
pub struct Calls<'a> {
    pub tree: Tree<Branch<'a>>,
    placed: HashMap<(NodeId, NodeId), NodeId>,
}

impl<'a> Calls<'a> {
    /// Adds one of the selection's stacks if it is new.
    pub fn place(&mut self, selection: &Selection<'a>, thread: ThreadId, stack: NodeId) -> NodeId {
        let (Self { tree, placed }, stacks) = (self, &selection.stacks);
        let program = &*selection.profile.thread(thread).program;
        let top = if program.is_empty() {
            NodeId::ROOT
        } else {
            tree.child(NodeId::ROOT, Branch::Program(program))
        };
        let new: Vec<_> = stacks
            .ancestry(stack)
            .take_while(|(stack, _)| !placed.contains_key(&(top, *stack)))
            .collect();
        let known = new.last().map_or(Some(stack), |&(stack, _)| Some(stacks.get(stack)?.0));
        let mut node = known.and_then(|stack| placed.get(&(top, stack)).copied()).unwrap_or(top);
        for (stack, location) in new.into_iter().rev() {
            node = tree
                .child(node, Branch::Function(selection.profile.code.location(location).function));
            placed.insert((top, stack), node);
        }
        node
    }
}

/// A node of [`Calls`].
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

/// The stacks with matching functions taken out, and where each of the profile's is among them.
fn without(profile: &Profile, pattern: &Regex) -> (Stacks, Vec<NodeId>) {
    let matches = profile.code.matcher(|name| pattern.is_match(name));
    let (mut stacks, mut moved) = (Stacks::default(), vec![NodeId::ROOT; profile.stacks.slots()]);
    for (node, parent, location) in profile.stacks.iter() {
        let (parent, is_hidden) =
            (moved[parent.slot()], matches(location) && !Code::is_marker(location));
        moved[node.slot()] = if is_hidden { parent } else { stacks.child(parent, location) };
    }
    let hidden = stacks.child(NodeId::ROOT, Code::HIDDEN);
    moved.iter_mut().filter(|stack| **stack == NodeId::ROOT).for_each(|stack| *stack = hidden);
    (stacks, moved)
}
