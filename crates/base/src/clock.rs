//! The clocks that syscap reads. All timestamps in a capture come from [`now`].

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use syscap_format::Nanos;

/// The time on `CLOCK_MONOTONIC`.
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    Nanos(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The nanoseconds to add to [`now`] to get the time since 1970.
pub fn unix_offset() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64 - now().0
}

/// When a file was last written, in nanoseconds since 1970.
pub fn modified_nanos(file: &std::fs::Metadata) -> i64 {
    use std::os::unix::fs::MetadataExt;
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}
