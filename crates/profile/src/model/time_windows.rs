//! The intervals of time that a filter keeps.

use std::ops::Range;

use foldhash::HashMap;
use syscap_format::Nanos;

use super::ThreadId;

const ALL_TIME: Range<Nanos> = Nanos(i64::MIN)..Nanos(i64::MAX);

/// A range of time, which marks may restrict further.
#[derive(Clone)]
pub struct TimeWindows {
    pub bounds: Range<Nanos>,
    /// The sorted, disjoint intervals that the marks cover, or `None` if marks restrict nothing.
    marked: Option<Vec<Range<Nanos>>>,
    /// Narrower intervals for the work of threads, if some marks count only for their own threads.
    by_thread: Option<ThreadIntervals>,
    /// The number of marks that those intervals come from.
    pub mark_count: u64,
}

#[derive(Clone, Default)]
pub struct ThreadIntervals {
    /// The intervals of the marks that count for every thread.
    pub shared: Vec<Range<Nanos>>,
    pub own: HashMap<ThreadId, Vec<Range<Nanos>>>,
}

/// Sorts `spans`, and joins those that overlap.
fn merge(spans: &mut Vec<Range<Nanos>>) {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, previous| {
        let overlaps = next.start <= previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
}

impl TimeWindows {
    pub(crate) fn unbounded() -> Self {
        Self::new(ALL_TIME)
    }

    pub(crate) fn new(bounds: Range<Nanos>) -> Self {
        Self { bounds, marked: None, by_thread: None, mark_count: 0 }
    }

    /// Keeps the time within `bounds` that lies inside any of `spans`.
    pub(crate) fn with_marks(
        bounds: Range<Nanos>,
        mut spans: Vec<Range<Nanos>>,
        mut by_thread: Option<ThreadIntervals>,
    ) -> Self {
        let mark_count = spans.len() as u64;
        merge(&mut spans);
        if let Some(ThreadIntervals { shared, own }) = &mut by_thread {
            merge(shared);
            for intervals in own.values_mut() {
                intervals.extend_from_slice(shared);
                merge(intervals);
            }
        }
        Self { bounds, marked: Some(spans), by_thread, mark_count }
    }

    /// Whether some marks count only for their own threads.
    pub fn is_by_thread(&self) -> bool {
        self.by_thread.is_some()
    }

    /// Whether the work that `thread` did at `time` is kept.
    #[inline]
    pub fn contains_in(&self, thread: ThreadId, time: Nanos) -> bool {
        match self.by_thread {
            None => self.contains(time),
            Some(_) => {
                self.intersect_in(thread, time..Nanos(time.0.saturating_add(1))).next().is_some()
            }
        }
    }

    /// The intervals of `span` that are kept for `thread`.
    pub fn intersect_in(
        &self,
        thread: ThreadId,
        span: Range<Nanos>,
    ) -> impl Iterator<Item = Range<Nanos>> {
        let by_thread = self
            .by_thread
            .as_ref()
            .map(|intervals| intervals.own.get(&thread).unwrap_or(&intervals.shared));
        self.intersect_with(by_thread.or(self.marked.as_ref()), span)
    }

    pub fn is_unbounded(&self) -> bool {
        self.marked.is_none() && self.bounds == ALL_TIME
    }

    pub fn contains(&self, time: Nanos) -> bool {
        self.covers(time..Nanos(time.0.saturating_add(1)))
    }

    /// Whether `span` starts within the bounds, and lies wholly inside the marked time.
    pub fn covers(&self, span: Range<Nanos>) -> bool {
        let is_marked = |marked: &Vec<Range<Nanos>>| {
            let earlier = marked.partition_point(|window| window.start <= span.start);
            marked[..earlier].last().is_some_and(|window| span.end <= window.end)
        };
        self.bounds.contains(&span.start) && self.marked.as_ref().is_none_or(is_marked)
    }

    fn intersect_with<'a>(
        &'a self,
        marked: Option<&'a Vec<Range<Nanos>>>,
        span: Range<Nanos>,
    ) -> impl Iterator<Item = Range<Nanos>> {
        let Range { start, end } = self.clamp(&span);
        let windows = marked.map_or(std::slice::from_ref(&self.bounds), Vec::as_slice);
        windows[windows.partition_point(|window| window.end <= start)..]
            .iter()
            .take_while(move |window| window.start < end)
            .map(move |window| window.start.max(start)..window.end.min(end))
            .filter(|interval| !interval.is_empty())
    }

    /// How many nanoseconds of `span` are kept.
    pub fn overlap_nanos(&self, span: Range<Nanos>) -> u64 {
        self.intersect_with(self.marked.as_ref(), span).map(|interval| length(&interval)).sum()
    }

    /// The length of the marked time within the bounds, in microseconds.
    pub fn marked_micros(&self) -> u64 {
        let lengths = self.marked.iter().flatten().map(|span| {
            let Range { start, end } = self.clamp(span);
            end.0.saturating_sub(start.0).max(0) as u64
        });
        lengths.fold(0, u64::saturating_add) / 1_000
    }

    fn clamp(&self, span: &Range<Nanos>) -> Range<Nanos> {
        span.start.max(self.bounds.start)..span.end.min(self.bounds.end)
    }
}

/// The nanoseconds in `span`, or 0 if it ends before it starts.
pub fn length(span: &Range<Nanos>) -> u64 {
    span.end.max(span.start).0.abs_diff(span.start.0)
}

/// The time that two spans share, which may be empty.
pub fn overlap(first: &Range<Nanos>, second: &Range<Nanos>) -> Range<Nanos> {
    first.start.max(second.start)..first.end.min(second.end)
}
