//! A selection's values one by one, with their times, for views that draw time.

use std::ops::Range;

use syscap_format::Nanos;

use super::{Log, Mark, Metric, NodeId, Selection, Source, ThreadId};
use crate::capture::heap::Act;
use crate::capture::waits::Cause;

pub struct Timed {
    /// Empty for all but a wait, whose value is spread over it.
    pub span: Range<Nanos>,
    pub thread: ThreadId,
    /// One of the selection's.
    pub stack: NodeId,
    /// In the metric's unit.
    pub value: f64,
    pub cause: Option<Cause>,
}

impl Selection<'_> {
    /// Whether its values have times that add up to its total.
    pub fn is_timed(&self) -> bool {
        let is_cut = self.metric == Metric::Leaked && self.tally.is_cut;
        self.metric != Metric::Peak && !is_cut && !self.profile.facts.untimed.contains(&self.metric)
    }

    /// They come in no order. If it is not timed, they are its rows, at the capture's start.
    pub fn for_each_timed(&self, mut visit: impl FnMut(Timed)) {
        if !self.is_timed() {
            let start = self.profile.facts.time_range.unwrap_or_default().0;
            let timed = |row: &super::select::Row| Timed {
                span: start..start,
                thread: row.thread,
                stack: row.stack,
                value: row.value as f64,
                cause: None,
            };
            return self.rows.iter().map(timed).for_each(visit);
        }
        let mut tell = |span, thread, stack, value, cause| {
            visit(Timed { span, thread, stack: self.own_stack(stack), value, cause })
        };
        for (sample, value) in self.kept_samples() {
            tell(sample.time..sample.time, sample.thread, sample.stack, value as f64, None);
        }
        for (wait, _) in self.kept_waits() {
            for span in self.windows.parts_of(wait.span.clone()) {
                let micros = span.end.0.abs_diff(span.start.0) as f64 / 1e3;
                tell(span, wait.thread, wait.stack, micros, Some(wait.cause));
            }
        }
        let heap = &self.profile.heap;
        heap.replay(
            |life| self.metric.source() == Source::Heap && self.filter.keeps_process(life.pid),
            |life, event, _| {
                let value = match (self.metric, event.act) {
                    (Metric::Allocated, Act::Allocate) | (Metric::Leaked, Act::Leave) => {
                        heap.bytes(life, &event) as f64
                    }
                    (Metric::Allocations, Act::Allocate) => heap.weight(life, &event),
                    (Metric::ShortLived, Act::FreeSoon) => 1.0,
                    _ => return,
                };
                let site = heap.sites[event.site as usize];
                if self.keeps(site.thread, site.stack) && self.windows.contains(event.time) {
                    tell(event.time..event.time, site.thread, site.stack, value, None);
                }
            },
        );
    }

    /// The marks that the kept threads sent within the windows.
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        let (events, is_wanted) = (&self.profile.events, self.filter.senders(self.profile));
        let senders: Vec<bool> = events.senders.iter().map(|&sender| is_wanted(sender)).collect();
        events
            .marks
            .iter()
            .filter(move |mark| senders[mark.sender as usize] && self.windows.covers(mark.span()))
    }

    /// As [`marks`](Self::marks).
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        let is_wanted = self.filter.senders(self.profile);
        self.profile
            .events
            .logs
            .iter()
            .filter(move |log| is_wanted(log.sender) && self.windows.contains(log.time))
    }

    /// By thread, and then by time. Allocations are summed by the millisecond.
    pub fn in_time_order(&self) -> Vec<Timed> {
        let (mut all, mut sums) = (Vec::<Timed>::new(), foldhash::HashMap::default());
        self.for_each_timed(|timed| {
            let index = match self.metric.source() {
                Source::Heap => *sums
                    .entry((timed.thread, timed.stack, timed.span.start.0 / 1_000_000))
                    .or_insert(all.len()),
                _ => all.len(),
            };
            match all.get_mut(index) {
                Some(sum) => sum.value += timed.value,
                None => all.push(timed),
            }
        });
        all.sort_by_key(|timed| (timed.thread, timed.span.start));
        all
    }
}
