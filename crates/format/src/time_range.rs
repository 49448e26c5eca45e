//! The range of time that a set of frames covers.

use crate::Nanos;

#[derive(Clone, Copy)]
pub(crate) struct TimeRange {
    first: i64,
    last: i64,
}

impl Default for TimeRange {
    fn default() -> Self {
        Self { first: i64::MAX, last: i64::MIN }
    }
}

impl TimeRange {
    /// Extends the range to include an event. Writers use 0 and -1 for "no time", which is ignored.
    #[inline]
    pub(crate) fn include(&mut self, start: Nanos, duration: Nanos) {
        if start.0 > 0 {
            self.first = self.first.min(start.0);
            self.last = self.last.max(start.0.saturating_add(duration.0.max(0)));
        }
    }

    pub(crate) fn bounds(self) -> Option<(Nanos, Nanos)> {
        (self.first <= self.last).then_some((Nanos(self.first), Nanos(self.last)))
    }
}
