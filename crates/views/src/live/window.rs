//! Sums the latest profiles of a running recording by function and thread.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fs::File;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use syscap_base::text::{count, file_name, micros, percent, pluralize};
use syscap_format::{Pid, Tid};
use syscap_profile::{NodeId, Quality, Selection, Tree};

use crate::shared::IndexSet;
use crate::shared::title::title;

/// Identifies a function across profiles.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionName {
    pub name: Arc<str>,
    /// The library, or the whole path of a script.
    file: Arc<str>,
}

impl FunctionName {
    pub fn library(&self) -> &str {
        file_name(&self.file)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadName {
    pub pid: Pid,
    pub tid: Tid,
    pub name: Arc<str>,
    pub program: Arc<str>,
}

/// The CPU time of one profile, in microseconds.
pub struct Slice {
    /// The capture from which the profile was loaded.
    capture: File,
    title: String,
    micros: u64,
    functions: Vec<FunctionName>,
    /// The call tree, whose keys are indices into `functions`.
    calls: Tree<usize>,
    rows: Vec<(ThreadName, NodeId, u64)>,
    samples: u64,
    truncated: u64,
    lost: u64,
    warnings: Vec<String>,
}

impl Slice {
    pub fn new(selection: &Selection<'_>, capture: File) -> Self {
        let profile = selection.profile;
        let mut function_ids = IndexSet::default();
        let mut calls = Tree::default();
        let mut call_of_stack = vec![NodeId::ROOT];
        for (_, parent, location) in selection.stacks.iter() {
            let (index, _) = function_ids.insert_full(profile.code.location(location).function);
            call_of_stack.push(calls.child(call_of_stack[parent.slot()], index));
        }
        let functions = function_ids.into_iter().map(|id| {
            let function = profile.code.function(id);
            let file = function.script_file.as_ref().unwrap_or(&function.library).clone();
            FunctionName { name: function.name.clone(), file }
        });
        let rows = selection.rows.iter().map(|row| {
            let thread = profile.thread(row.thread);
            let name = ThreadName {
                pid: profile.process(thread.process).pid,
                tid: thread.tid,
                name: thread.name.clone(),
                program: thread.program.clone(),
            };
            (name, call_of_stack[row.stack.slot()], row.value)
        });
        let quality = Quality::of(profile);
        Self {
            capture,
            title: title(profile),
            micros: profile.info.duration_micros(),
            functions: functions.collect(),
            calls,
            rows: rows.collect(),
            samples: quality.samples,
            truncated: quality.truncated,
            lost: profile.info.loss.samples,
            warnings: profile.info.warnings.clone(),
        }
    }
}

/// The slices of the last few seconds, oldest first.
#[derive(Clone)]
pub struct Window {
    length: Duration,
    slices: VecDeque<Rc<Slice>>,
}

/// Rows with a self value and a total value.
pub type Costs<K> = Vec<(K, [u64; 2])>;

impl Window {
    pub fn new(length: Duration) -> Self {
        Self { length, slices: VecDeque::new() }
    }

    /// Adds the newest slice, and drops those that the window no longer needs.
    pub fn push(&mut self, slice: Slice) {
        self.slices.push_back(Rc::new(slice));
        while let Some(oldest) = self.slices.front().filter(|_| self.slices.len() > 1)
            && u128::from(self.micros() - oldest.micros / 2) > self.length.as_micros()
        {
            self.slices.pop_front();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }

    /// The captures that together hold the window's samples.
    pub fn captures(&self) -> impl Iterator<Item = &File> {
        self.slices.iter().map(|slice| &slice.capture)
    }

    pub(super) fn title(&self) -> &str {
        self.slices.back().map_or("", |slice| &slice.title)
    }

    pub(super) fn warnings(&self) -> &[String] {
        self.slices.back().map_or(&[], |slice| &slice.warnings)
    }

    fn sum(&self, figure: impl Fn(&Slice) -> u64) -> u64 {
        self.slices.iter().map(|slice| figure(slice)).sum()
    }

    /// The time that the window spans.
    pub(super) fn micros(&self) -> u64 {
        self.sum(|slice| slice.micros)
    }

    /// The CPU time of one thread, or of all.
    pub(super) fn total(&self, thread: Option<&ThreadName>) -> u64 {
        self.stacks(thread).map(|(_, _, value)| value).sum()
    }

    /// Says how much was recorded, and how well.
    pub(super) fn summary(&self) -> String {
        let samples = self.sum(|slice| slice.samples);
        format!(
            "Last {}: {} of a CPU, {}, {} lost, {} of stacks cut short",
            micros(self.micros()),
            percent(self.total(None), self.micros()),
            pluralize(samples, "sample"),
            count(self.sum(|slice| slice.lost)),
            percent(self.sum(|slice| slice.truncated), samples),
        )
    }

    fn stacks<'a>(
        &'a self,
        thread: Option<&ThreadName>,
    ) -> impl Iterator<Item = (&'a Slice, NodeId, u64)> {
        self.slices.iter().flat_map(move |slice| {
            let rows =
                slice.rows.iter().filter(move |row| thread.is_none_or(|thread| *thread == row.0));
            rows.map(|&(_, stack, value)| (&**slice, stack, value))
        })
    }

    /// The functions of one thread or of all, by their self value.
    pub(super) fn functions(&self, thread: Option<&ThreadName>) -> Costs<FunctionName> {
        let mut sums = HashMap::<&FunctionName, [u64; 2]>::default();
        for slice in &self.slices {
            let mut values = vec![0; slice.calls.slots()];
            for (_, stack, value) in
                slice.rows.iter().filter(|row| thread.is_none_or(|it| *it == row.0))
            {
                values[stack.slot()] += value;
            }
            for (index, [own, total]) in slice.calls.sums_by(&values, |index| index) {
                let sum = sums.entry(&slice.functions[index]).or_default();
                *sum = [sum[0] + own, sum[1] + total];
            }
        }
        ranked(sums)
    }

    pub(super) fn threads(&self) -> Costs<ThreadName> {
        let mut sums = HashMap::<&ThreadName, [u64; 2]>::default();
        for (thread, _, value) in self.slices.iter().flat_map(|slice| &slice.rows) {
            let sum = sums.entry(thread).or_default();
            *sum = sum.map(|sum| sum + value);
        }
        ranked(sums)
    }

    /// The callers and the callees of `function`, each with the time of the stacks that have that call.
    pub(super) fn neighbours(
        &self,
        function: &FunctionName,
        thread: Option<&ThreadName>,
    ) -> [Costs<FunctionName>; 2] {
        let mut sums: [HashMap<&FunctionName, [u64; 2]>; 2] = Default::default();
        let mut counted = HashSet::default();
        for (slice, stack, value) in self.stacks(thread) {
            let frames = || slice.calls.ancestry(stack).map(|(_, index)| &slice.functions[index]);
            counted.clear();
            for (callee, caller) in frames().zip(frames().skip(1)) {
                for (side, (end, neighbour)) in
                    [(callee, caller), (caller, callee)].into_iter().enumerate()
                {
                    if end == function && counted.insert((side, neighbour)) {
                        let sum = sums[side].entry(neighbour).or_default();
                        *sum = sum.map(|sum| sum + value);
                    }
                }
            }
        }
        sums.map(ranked)
    }
}

fn ranked<K: Clone + Ord + Hash>(sums: HashMap<&K, [u64; 2]>) -> Costs<K> {
    let mut rows: Costs<K> = sums.into_iter().map(|(key, cost)| (key.clone(), cost)).collect();
    rows.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    rows
}
