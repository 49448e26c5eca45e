//! Reads the clock that captures use.

/// Returns the nanoseconds of `CLOCK_MONOTONIC`. It calls the C library, which uses the vDSO and so
/// makes no system call.
#[inline]
pub fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit systems")]
    let nanos = i64::from(time.tv_sec) * 1_000_000_000 + i64::from(time.tv_nsec);
    nanos
}
