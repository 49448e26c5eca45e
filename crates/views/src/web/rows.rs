//! Turns a metric's timestamped values into a limited number of rows for the page.
//!
//! If there are too many values, time is cut into buckets, and the values of one stack in one bucket are
//! summed. Buckets begin at the multiples of a step, and at the ends of the longest marks. So the sums
//! for those marks stay exact, as do the totals.

use foldhash::HashMap;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;
use syscap_profile::{CaptureInfo, MetricSource, NodeId, Selection, ThreadId, TimedValue};

use crate::shared::time::nanos_since_start;

/// The most samples and waits that keep their own times.
const MAX_EXACT_ROWS: usize = 1_200_000;
/// The most allocations that keep their own times. The step doubles while there are more sums than this.
const MAX_SUMS: usize = 400_000;
/// The first step is the smallest power of ten that gives at most this many steps.
const MAX_STEPS: i64 = 20_000;
/// The step stops growing before the capture would have fewer steps than this.
const MIN_STEPS: i64 = 200;

/// The nanoseconds from the capture's start, limited so that sums of them cannot overflow.
pub fn page_time(info: &CaptureInfo, time: Nanos) -> i64 {
    nanos_since_start(info, time).clamp(-1 << 60, 1 << 60)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// The start, in nanoseconds from the capture's start.
    pub start: i64,
    /// The duration in nanoseconds, which is 0 for anything but a wait.
    pub duration: i64,
    pub stack: NodeId,
    pub cause: Option<Cause>,
}

pub struct MetricRows {
    /// The keys and values of each thread's rows, in time order.
    pub by_thread: Vec<Vec<(RowKey, f64)>>,
    /// The length of a bucket in nanoseconds, or 0 if every value has its own time.
    pub step: i64,
}

impl MetricRows {
    /// `mark_ends` are the sorted times at which a bucket must begin. Only the values whose stacks pass
    /// `is_wanted` get rows.
    pub fn new(
        selection: &Selection<'_>,
        mark_ends: &[i64],
        is_wanted: impl Fn(NodeId) -> bool,
    ) -> Self {
        let info = &selection.profile.info;
        let is_heap = selection.metric.source() == MetricSource::Heap;
        let max_exact = if is_heap { MAX_SUMS } else { MAX_EXACT_ROWS };
        let mut by_thread = vec![Vec::new(); selection.profile.threads.len()];
        let mut count = 0;
        let mut buckets = None::<Buckets<'_>>;
        selection.for_each_timed(|TimedValue { span, thread, stack, value, cause }| {
            if !is_wanted(stack) {
                return;
            }
            let start = page_time(info, span.start);
            let key = RowKey { start, duration: page_time(info, span.end) - start, stack, cause };
            if let Some(buckets) = &mut buckets {
                return buckets.add(thread, key, value);
            }
            by_thread[thread.0 as usize].push((key, value));
            count += 1;
            if count > max_exact && selection.is_timed() {
                let buckets = buckets.insert(Buckets::new(info.duration_nanos().0, mark_ends));
                for (rows, thread) in by_thread.iter_mut().zip((0..).map(ThreadId)) {
                    for (key, value) in std::mem::take(rows) {
                        buckets.add(thread, key, value);
                    }
                }
            }
        });
        let step = buckets.as_ref().map_or(0, |buckets| buckets.step);
        for ((thread, key), value) in buckets.into_iter().flat_map(|buckets| buckets.sums) {
            by_thread[thread.0 as usize].push((key, value));
        }
        for rows in &mut by_thread {
            rows.sort_unstable_by_key(|&(key, _)| key);
        }
        Self { by_thread, step }
    }
}

struct Buckets<'a> {
    capture_nanos: i64,
    mark_ends: &'a [i64],
    step: i64,
    sums: HashMap<(ThreadId, RowKey), f64>,
}

impl<'a> Buckets<'a> {
    fn new(capture_nanos: i64, mark_ends: &'a [i64]) -> Self {
        let mut step = 1_000;
        while step < capture_nanos / MAX_STEPS {
            step *= 10;
        }
        Self { capture_nanos, mark_ends, step, sums: HashMap::default() }
    }

    fn add(&mut self, thread: ThreadId, key: RowKey, value: f64) {
        *self.sums.entry((thread, self.bucket_of(key))).or_default() += value;
        while self.sums.len() > MAX_SUMS && self.step <= self.capture_nanos / MIN_STEPS / 2 {
            self.step *= 2;
            for ((thread, key), value) in std::mem::take(&mut self.sums) {
                *self.sums.entry((thread, self.bucket_of(key))).or_default() += value;
            }
        }
    }

    /// Moves a row to the start of its bucket. A wait that reaches into the next bucket keeps its span.
    fn bucket_of(&self, key: RowKey) -> RowKey {
        let step_start = key.start - key.start.rem_euclid(self.step);
        let next = self.mark_ends.partition_point(|&time| time <= key.start);
        let start = self.mark_ends[..next].last().map_or(step_start, |&time| time.max(step_start));
        let end =
            self.mark_ends.get(next).map_or(i64::MAX, |&time| time).min(step_start + self.step);
        if key.start + key.duration > end { key } else { RowKey { start, duration: 0, ..key } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_moves_across_a_step_or_the_end_of_a_mark() {
        let buckets = Buckets::new(1_000_000, &[1_200, 1_700]);
        let moved = |start, duration| {
            let key =
                buckets.bucket_of(RowKey { start, duration, stack: NodeId::ROOT, cause: None });
            (key.start, key.duration)
        };
        assert_eq!(moved(1_199, 0), (1_000, 0));
        assert_eq!(moved(1_200, 0), (1_200, 0));
        assert_eq!(moved(1_300, 400), (1_200, 0));
        assert_eq!(moved(1_300, 401), (1_300, 401));
        assert_eq!(moved(1_999, 0), (1_700, 0));
        assert_eq!(moved(1_999, 2), (1_999, 2));
        assert_eq!(moved(2_500, 0), (2_000, 0));
    }
}
