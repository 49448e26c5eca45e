//! The clock that captures use.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point in time on the clock that captures use, `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// Reads the clock, which takes some tens of nanoseconds. On systems other than Linux, the
    /// time is always 0.
    #[inline]
    pub fn now() -> Self {
        Self(crate::client::now())
    }

    /// Converts nanoseconds of `CLOCK_MONOTONIC` that were read elsewhere.
    pub const fn from_nanos(nanoseconds: i64) -> Self {
        Self(nanoseconds)
    }

    /// Returns the time in nanoseconds of `CLOCK_MONOTONIC`.
    pub const fn as_nanos(self) -> i64 {
        self.0
    }
}

fn saturating_nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(saturating_nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(saturating_nanos(duration)))
    }
}
