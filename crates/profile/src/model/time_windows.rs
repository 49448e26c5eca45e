//! The intervals of time that a filter keeps.

use std::ops::Range;

use syscap_format::Nanos;

const ALL_TIME: Range<Nanos> = Nanos(i64::MIN)..Nanos(i64::MAX);

/// A range of time, which marks may restrict further.
#[derive(Clone)]
pub struct TimeWindows {
    pub bounds: Range<Nanos>,
    /// The sorted, disjoint intervals that the marks cover, or `None` if marks restrict nothing.
    marked: Option<Vec<Range<Nanos>>>,
    /// The number of marks that those intervals come from.
    pub mark_count: u64,
}

impl TimeWindows {
    pub(crate) fn unbounded() -> Self {
        Self::new(ALL_TIME)
    }

    pub(crate) fn new(bounds: Range<Nanos>) -> Self {
        Self { bounds, marked: None, mark_count: 0 }
    }

    /// Keeps the time within `bounds` that lies inside any of `spans`.
    pub(crate) fn with_marks(bounds: Range<Nanos>, mut spans: Vec<Range<Nanos>>) -> Self {
        let marks = spans.len() as u64;
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, previous| {
            let overlaps = next.start <= previous.end;
            if overlaps {
                previous.end = previous.end.max(next.end);
            }
            overlaps
        });
        Self { bounds, marked: Some(spans), mark_count: marks }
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

    /// The intervals of `span` that are kept.
    pub fn intersect(&self, span: Range<Nanos>) -> impl Iterator<Item = Range<Nanos>> {
        let Range { start, end } = self.clamp(&span);
        let windows = self.marked.as_deref().unwrap_or(std::slice::from_ref(&self.bounds));
        windows[windows.partition_point(|window| window.end <= start)..]
            .iter()
            .take_while(move |window| window.start < end)
            .map(move |window| window.start.max(start)..window.end.min(end))
            .filter(|interval| !interval.is_empty())
    }

    /// How many nanoseconds of `span` are kept.
    pub fn overlap_nanos(&self, span: Range<Nanos>) -> u64 {
        self.intersect(span).map(|interval| interval.end.0.abs_diff(interval.start.0)).sum()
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
