//! The stretch of time that a set of frames covers.

use crate::Nanos;

#[derive(Clone, Copy)]
pub(crate) struct Span {
    first: i64,
    last: i64,
}

impl Default for Span {
    fn default() -> Self {
        Self { first: i64::MAX, last: i64::MIN }
    }
}

impl Span {
    /// Writers use 0 and -1 for "no time", so those widen nothing.
    #[inline]
    pub(crate) fn cover(&mut self, start: Nanos, duration: Nanos) {
        if start.0 > 0 {
            self.first = self.first.min(start.0);
            self.last = self.last.max(start.0.saturating_add(duration.0.max(0)));
        }
    }

    pub(crate) fn range(self) -> Option<(Nanos, Nanos)> {
        (self.first <= self.last).then_some((Nanos(self.first), Nanos(self.last)))
    }
}
