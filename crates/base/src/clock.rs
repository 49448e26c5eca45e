//! The clock that all timestamps in a capture come from.

use rustix::time::{ClockId, clock_gettime};
use syscap_format::Nanos;

/// The time on `CLOCK_MONOTONIC`.
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    Nanos(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// The nanoseconds to add to [`now`] to get the time since 1970.
pub fn unix_offset() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64 - now().0
}
