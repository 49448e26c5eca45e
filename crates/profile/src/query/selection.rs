//! The data of a profile that passes a filter, summed by thread and stack.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use syscap_capture::NodeId;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;

use super::Filter;
use super::row_sums::{RowSum, RowSums};
use super::shown_stacks::ShownStacks;
use crate::model::{
    HeapSummary, Log, Mark, Metric, MetricSource, Profile, Sample, SampleKind, Stacks, ThreadId,
    TimeWindows, Wait, length, overlap,
};

/// The sum for one thread and one stack.
#[derive(Clone, Copy)]
pub struct Row {
    pub thread: ThreadId,
    pub stack: NodeId,
    pub value: u64,
    /// The number of the capture's samples, waits or allocations in the sum.
    pub samples: u64,
}

pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    pub windows: TimeWindows,
    /// The metric of the values. It differs from the requested one if the capture lacks that.
    pub metric: Metric,
    /// The profile's stacks, without the frames that the filter hides.
    pub stacks: Cow<'a, Stacks>,
    /// Whether an interpreter's own frames were removed from any stack.
    pub hides_interpreter: bool,
    /// The sums, sorted by the profile's stack and by thread. No row's stack is the root.
    pub rows: Vec<Row>,
    pub total: u64,
    pub samples: u64,
    /// The summary of the heap. For a heap metric, it follows the filters on time and processes.
    pub heap_summary: Cow<'a, HeapSummary>,
    /// Whether the filter keeps each of the profile's threads.
    kept_threads: Vec<bool>,
    /// Whether the filter keeps each of the profile's stacks, or `None` if it keeps all.
    kept_stacks: Option<Vec<bool>>,
    /// The node in `stacks` for each of the profile's stacks, or `None` if they are the same.
    stack_map: Option<Vec<NodeId>>,
}

impl<'a> Selection<'a> {
    /// Without a metric, the selection uses the capture's default one.
    pub fn new(profile: &'a Profile, metric: Option<Metric>, filter: &'a Filter) -> Result<Self> {
        let info = &profile.info;
        let windows = filter.time_windows(profile);
        let choose = if windows.is_unbounded() { Metric::choose } else { Metric::choose_timed };
        let metric = choose(metric, info).map_err(anyhow::Error::msg)?;
        Ok(Self::with_windows(profile, metric, filter, windows))
    }

    /// The same selection for each metric that the capture has, and for this selection's metric.
    pub fn by_metric(&self) -> Vec<Self> {
        let mut metrics: Vec<Metric> = Metric::available_in(&self.profile.info).collect();
        if !metrics.contains(&self.metric) {
            metrics.push(self.metric);
        }
        metrics.into_iter().map(|metric| self.with_metric(metric)).collect()
    }

    /// The same selection for another metric. It is empty if the capture lacks that.
    pub fn with_metric(&self, metric: Metric) -> Self {
        Self::with_windows(self.profile, metric, self.filter, self.windows.clone())
    }

    /// The same selection with another filter on frames. The filter must keep the same time.
    pub fn with_filter(&self, filter: &'a Filter) -> Self {
        Self::with_windows(self.profile, self.metric, filter, self.windows.clone())
    }

    /// The same selection for each finished run of a repeated command. Any other capture is one run.
    pub fn by_run(&self) -> impl Iterator<Item = Self> {
        self.run_spans().into_iter().map(|run| {
            let mut windows = self.windows.clone();
            windows.bounds = overlap(&windows.bounds, &run);
            Self::with_windows(self.profile, self.metric, self.filter, windows)
        })
    }

    /// The length of the capture within the filter's range of time, in microseconds.
    pub fn range_micros(&self) -> u64 {
        let (start, end) = self.profile.info.time_range.unwrap_or_default();
        length(&overlap(&self.windows.bounds, &(start..end))) / 1_000
    }

    /// The time of each finished run. The first has no start, and the last may have no end.
    pub fn run_spans(&self) -> Vec<Range<Nanos>> {
        let mut boundaries = self.profile.info.run_starts.clone();
        boundaries.sort_unstable();
        match boundaries.first_mut() {
            Some(first) => *first = Nanos(i64::MIN),
            None => boundaries.push(Nanos(i64::MIN)),
        }
        if boundaries.len() == 1 || !self.profile.info.is_unfinished() {
            boundaries.push(Nanos(i64::MAX));
        }
        boundaries.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn with_windows(
        profile: &'a Profile,
        metric: Metric,
        filter: &'a Filter,
        windows: TimeWindows,
    ) -> Self {
        let shown = ShownStacks::new(profile, filter);
        let mut selection = Self {
            profile,
            filter,
            metric,
            stacks: shown.stacks,
            hides_interpreter: shown.hides_interpreter,
            rows: Vec::new(),
            total: 0,
            samples: 0,
            heap_summary: summarize_heap(profile, metric, filter, &windows),
            windows,
            kept_threads: kept_threads(profile, filter),
            kept_stacks: shown.kept,
            stack_map: shown.map,
        };
        selection.rows = selection.sum_rows();
        selection.total = selection.rows.iter().map(|row| row.value).sum();
        selection.samples = selection.rows.iter().map(|row| row.samples).sum();
        selection
    }

    /// The same values under the stacks as they were recorded, or `None` if this selection has those.
    pub fn with_recorded_stacks(&self) -> Option<Self> {
        self.stack_map.as_ref()?;
        let mut selection = Self {
            stacks: Cow::Borrowed(&self.profile.stacks),
            stack_map: None,
            hides_interpreter: false,
            rows: Vec::new(),
            windows: self.windows.clone(),
            heap_summary: self.heap_summary.clone(),
            kept_threads: self.kept_threads.clone(),
            kept_stacks: self.kept_stacks.clone(),
            ..*self
        };
        selection.rows = selection.sum_rows();
        Some(selection)
    }

    /// Converts one of the profile's stacks to a node in the selection's stacks.
    pub fn map_stack(&self, stack: NodeId) -> NodeId {
        self.stack_map.as_ref().map_or(stack, |map| map[stack.slot()])
    }

    pub(super) fn keeps(&self, thread: ThreadId, stack: NodeId) -> bool {
        self.kept_threads[thread.0 as usize]
            && self.kept_stacks.as_ref().is_none_or(|is_kept| is_kept[stack.slot()])
    }

    /// The samples that count for the metric, each with its value.
    pub fn kept_samples(&self) -> impl Iterator<Item = (&'a Sample, u64)> {
        let samples = &self.profile.samples;
        let start = samples.partition_point(|sample| sample.time < self.windows.bounds.start);
        let end = samples.partition_point(|sample| sample.time < self.windows.bounds.end);
        let with_value = |sample: &'a Sample| match (self.metric, sample.kind) {
            (Metric::OwnSamples, SampleKind::Program)
            | (Metric::Samples, SampleKind::Event | SampleKind::Wall) => {
                Some((sample, sample.count.into()))
            }
            (Metric::Cpu | Metric::Wall, SampleKind::Event | SampleKind::Unsampled)
            | (Metric::Wall, SampleKind::Wall) => Some((sample, sample.total_micros())),
            _ => None,
        };
        samples[start..end.max(start)].iter().filter_map(with_value).filter(|(sample, _)| {
            self.keeps(sample.thread, sample.stack)
                && self.windows.contains_in(sample.thread, sample.time)
        })
    }

    /// The waits that count for the metric, each with its nanoseconds within the windows.
    pub fn kept_waits(&self) -> impl Iterator<Item = (&'a Wait, u64)> {
        let counts_for_metric = |wait: &Wait| match self.metric {
            Metric::Wait => wait.cause != Cause::Unsampled,
            Metric::Cpu => wait.cause == Cause::Unsampled,
            metric => metric == Metric::Wall,
        };
        self.profile
            .waits
            .iter()
            .filter(move |wait| counts_for_metric(wait) && self.keeps(wait.thread, wait.stack))
            .map(|wait| {
                (
                    wait,
                    self.windows
                        .intersect_in(wait.thread, wait.span.clone())
                        .map(|span| length(&span))
                        .sum(),
                )
            })
            .filter(|&(_, nanos)| nanos > 0)
    }

    /// The marks that the kept threads sent within the windows.
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        let senders = self.filter.kept_senders(self.profile);
        let marks = self.profile.events.marks.iter();
        marks.filter(move |mark| senders[mark.sender as usize] && self.windows.covers(mark.span()))
    }

    /// The marks that tables list. One thread's fast mark may lie inside another thread's slow mark of the
    /// same kind. So if the filter matches any mark of a kind, only the matching marks of that kind count.
    pub fn listed_marks(&self) -> impl Iterator<Item = &Mark> {
        let events = &self.profile.events;
        let matches_filter = self.filter.mark_matcher(self.profile);
        let mut kind_has_match = vec![false; events.mark_kinds.len()];
        for mark in &events.marks {
            kind_has_match[mark.kind as usize] |= matches_filter(mark);
        }
        self.marks().filter(move |mark| matches_filter(mark) || !kind_has_match[mark.kind as usize])
    }

    /// The logs that the kept threads sent within the windows.
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        let is_kept = self.filter.sender_matcher(self.profile);
        let logs = self.profile.events.logs.iter();
        logs.filter(move |log| is_kept(log.sender) && self.windows.contains(log.time))
    }

    /// The self value of each node in the selection's stacks.
    pub fn self_values(&self) -> Vec<u64> {
        let mut values = vec![0; self.stacks.slots()];
        for row in &self.rows {
            values[row.stack.slot()] += row.value;
        }
        values
    }

    /// For each of the selection's stacks, the first stack that has the same functions and script lines.
    pub fn stacks_by_function(&self) -> Vec<NodeId> {
        let code = &self.profile.code;
        let mut known = HashMap::default();
        let mut first = vec![NodeId::ROOT];
        for (node, parent, id) in self.stacks.iter() {
            let location = code.location(id);
            let line = if code.function_at(id).is_script { location.line } else { 0 };
            first.push(
                *known.entry((first[parent.slot()], location.function, line)).or_insert(node),
            );
        }
        first
    }

    fn sum_rows(&self) -> Vec<Row> {
        let mut sums = RowSums::default();
        for (wait, nanos) in self.kept_waits() {
            sums.add(wait.thread, wait.stack, nanos, wait.count.into());
        }
        // Waits are summed in nanoseconds, and only their sums are rounded to microseconds.
        for sum in sums.merged() {
            sum.value = sum.value.saturating_add(500) / 1_000;
        }
        for (sample, value) in self.kept_samples() {
            sums.add(sample.thread, sample.stack, value, sample.count.into());
        }
        if self.metric.source() == MetricSource::Heap {
            for (site, usage) in self.profile.heap.sites.iter().zip(&self.heap_summary.sites) {
                if self.keeps(site.thread, site.stack) {
                    sums.add(site.thread, site.stack, usage.value(self.metric), usage.recorded);
                }
            }
        }
        for total in &self.profile.totals {
            if total.metric == self.metric && self.keeps(total.thread, total.stack) {
                sums.add(total.thread, total.stack, total.value, 1);
            }
        }

        let sums = std::mem::take(sums.merged());
        // This limit keeps any sum of rows from overflowing, whatever a capture claims.
        let max_value = u64::MAX / (sums.len() as u64 + 1);
        let to_row = |sum: RowSum| Row {
            thread: sum.thread(),
            stack: self.map_stack(sum.stack()),
            value: sum.value.min(max_value),
            samples: sum.samples,
        };
        sums.into_iter().filter(|sum| sum.value > 0).map(to_row).collect()
    }
}

fn kept_threads(profile: &Profile, filter: &Filter) -> Vec<bool> {
    let mut kept: Vec<bool> =
        profile.threads.iter().map(|thread| filter.keeps_thread(profile, thread)).collect();
    if filter.hide_idle {
        for (is_kept, time) in kept.iter_mut().zip(profile.thread_times()) {
            *is_kept &= !time.is_idle;
        }
    }
    kept
}

/// Replays the heap's events only if the unfiltered summary would not do.
fn summarize_heap<'a>(
    profile: &'a Profile,
    metric: Metric,
    filter: &Filter,
    windows: &TimeWindows,
) -> Cow<'a, HeapSummary> {
    let is_unfiltered = windows.is_unbounded() && filter.pids.is_none();
    if metric.source() != MetricSource::Heap || is_unfiltered {
        return Cow::Borrowed(&profile.heap.summary);
    }
    Cow::Owned(HeapSummary::new(
        &profile.heap,
        |process| filter.keeps_process(process.pid),
        windows,
        profile.info.duration_nanos(),
    ))
}
