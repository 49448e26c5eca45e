//! Lists a selection's values one by one with their times, for views that have a time axis.

use std::ops::Range;

use foldhash::HashMap;
use syscap_capture::NodeId;
use syscap_capture::heap::HeapAction;
use syscap_capture::waits::Cause;
use syscap_format::Nanos;

use super::Selection;
use crate::model::{Metric, MetricSource, ThreadId};

/// One sample, wait or allocation.
pub struct TimedValue {
    /// The time over which a wait's value is spread. For other values, the range is empty.
    pub span: Range<Nanos>,
    pub thread: ThreadId,
    /// A node in the selection's stacks.
    pub stack: NodeId,
    /// The value, in the metric's unit.
    pub value: f64,
    pub cause: Option<Cause>,
}

impl TimedValue {
    fn instant(time: Nanos, thread: ThreadId, stack: NodeId, value: f64) -> Self {
        Self { span: time..time, thread, stack, value, cause: None }
    }
}

impl Selection<'_> {
    /// Whether the selection's total is a sum of values that each have a time.
    pub fn is_timed(&self) -> bool {
        let lacks_unfreed_blocks = self.metric == Metric::Leaked && self.heap_summary.is_incomplete;
        self.metric != Metric::Peak
            && !lacks_unfreed_blocks
            && !self.profile.info.untimed_metrics.contains(&self.metric)
    }

    /// Visits the values in no particular order. If they have no times, it visits the rows instead,
    /// and places them at the start of the capture.
    pub fn for_each_timed(&self, mut visit: impl FnMut(TimedValue)) {
        if !self.is_timed() {
            let (start, _) = self.profile.info.time_range.unwrap_or_default();
            for row in &self.rows {
                visit(TimedValue::instant(start, row.thread, row.stack, row.value as f64));
            }
            return;
        }
        for (sample, value) in self.kept_samples() {
            let stack = self.map_stack(sample.stack);
            visit(TimedValue::instant(sample.time, sample.thread, stack, value as f64));
        }
        for (wait, _) in self.kept_waits() {
            let stack = self.map_stack(wait.stack);
            for span in self.windows.intersect_in(wait.thread, wait.span.clone()) {
                let value = span.end.0.abs_diff(span.start.0) as f64 / 1e3;
                visit(TimedValue {
                    span,
                    thread: wait.thread,
                    stack,
                    value,
                    cause: (self.metric != Metric::Cpu).then_some(wait.cause),
                });
            }
        }
        if self.metric.source() == MetricSource::Heap {
            self.for_each_allocation(visit);
        }
    }

    fn for_each_allocation(&self, mut visit: impl FnMut(TimedValue)) {
        let heap = &self.profile.heap;
        heap.replay(
            |process| self.filter.keeps_process(process.pid),
            |process, event, _| {
                let value = match (self.metric, event.action) {
                    (Metric::Allocated, HeapAction::Allocate)
                    | (Metric::Leaked, HeapAction::Unfreed) => heap.bytes(process, &event) as f64,
                    (Metric::Allocations, HeapAction::Allocate) => heap.weight(process, &event),
                    (Metric::ShortLived, HeapAction::FreeShortLived) => 1.0,
                    _ => return,
                };
                let site = heap.sites[event.site as usize];
                if self.keeps(site.thread, site.stack)
                    && self.windows.contains_in(site.thread, event.time)
                {
                    visit(TimedValue::instant(
                        event.time,
                        site.thread,
                        self.map_stack(site.stack),
                        value,
                    ));
                }
            },
        );
    }

    /// The values sorted by thread, and then by time. Allocations are summed by the millisecond.
    pub fn timed_by_thread(&self) -> Vec<TimedValue> {
        let is_heap = self.metric.source() == MetricSource::Heap;
        let mut values = Vec::<TimedValue>::new();
        let mut index_of_sum = HashMap::default();
        self.for_each_timed(|timed| {
            let mut index = values.len();
            if is_heap {
                let millisecond = timed.span.start.0 / 1_000_000;
                index =
                    *index_of_sum.entry((timed.thread, timed.stack, millisecond)).or_insert(index);
            }
            match values.get_mut(index) {
                Some(sum) => sum.value += timed.value,
                None => values.push(timed),
            }
        });
        values.sort_by_key(|timed| (timed.thread, timed.span.start));
        values
    }
}
