//! The clock that captures use.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point in time on the clock that captures use, `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// Reads the clock, which takes some tens of nanoseconds. On other systems than Linux it is 0.
    #[inline]
    pub fn now() -> Self {
        Self(crate::collector::now())
    }

    /// A reading of that clock that was taken elsewhere.
    pub const fn from_nanos(nanoseconds: i64) -> Self {
        Self(nanoseconds)
    }

    /// The clock's reading.
    pub const fn as_nanos(self) -> i64 {
        self.0
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}
