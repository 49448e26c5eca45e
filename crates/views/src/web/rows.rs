//! Turns a metric's timestamped values into a limited number of rows for the page.
//!
//! If there are too many values, their times are rounded down to a coarser step, and the rows that
//! become equal are summed. Totals therefore stay exact.

use foldhash::HashMap;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;
use syscap_profile::{MetricSource, NodeId, Selection, ThreadId, TimedValue};

use crate::shared::time::nanos_since_start;

/// The step doubles while there are more rows than this.
const MAX_ROWS: usize = 400_000;
/// The step stops growing before the capture would have fewer steps than this.
const MIN_STEPS: i64 = 200;
const FINEST_STEP_NANOS: i64 = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    pub thread: ThreadId,
    /// The start, in nanoseconds from the capture's start.
    pub start: i64,
    /// The duration in nanoseconds, which is 0 for anything but a wait.
    pub duration: i64,
    pub stack: NodeId,
    pub cause: Option<Cause>,
}

impl RowKey {
    /// Rounds the start down to a multiple of `step`. A wait keeps its exact span if it lasts at
    /// least one step, or if the step is the finest.
    fn coarsened(self, step: i64) -> Self {
        if self.duration >= step || (self.duration > 0 && step == FINEST_STEP_NANOS) {
            return self;
        }
        Self { start: self.start - self.start.rem_euclid(step), duration: 0, ..self }
    }
}

pub struct MetricRows {
    /// Each row's key and value, sorted by thread and then by time.
    pub rows: Vec<(RowKey, f64)>,
    /// The resolution of the rows' times, in nanoseconds.
    pub step: i64,
}

impl MetricRows {
    pub fn new(selection: &Selection<'_>) -> Self {
        let info = &selection.profile.info;
        let capture_nanos = info.duration_nanos().0;
        let offset = |time: Nanos| nanos_since_start(info, time).clamp(-1 << 60, 1 << 60);

        // A large profile starts near the step that evenly spread values would end up with.
        let is_large = selection.samples as usize > MAX_ROWS
            || (selection.metric.source() == MetricSource::Heap && selection.samples > 20_000);
        let mut step = FINEST_STEP_NANOS;
        while is_large && step * 20_000 < capture_nanos {
            step *= 10;
        }

        let mut sums = HashMap::<RowKey, f64>::default();
        selection.for_each_timed(|TimedValue { span, thread, stack, value, cause }| {
            let start = offset(span.start);
            let key = RowKey { thread, start, duration: offset(span.end) - start, stack, cause };
            *sums.entry(key.coarsened(step)).or_default() += value;
            while sums.len() > MAX_ROWS && 2 * step * MIN_STEPS <= capture_nanos {
                step *= 2;
                for (key, value) in std::mem::take(&mut sums) {
                    *sums.entry(key.coarsened(step)).or_default() += value;
                }
            }
        });
        let mut rows: Vec<_> = sums.into_iter().collect();
        rows.sort_unstable_by_key(|&(key, _)| key);
        Self { rows, step }
    }
}
