//! Converts timestamps to offsets from the start of the capture, which is how every view shows time.

use syscap_format::Nanos;
use syscap_profile::CaptureInfo;

/// The capture's first timestamp, or 0 if it has none.
pub fn capture_start(info: &CaptureInfo) -> Nanos {
    info.time_range.unwrap_or_default().0
}

/// The result is negative for a time before the start.
pub fn nanos_since_start(info: &CaptureInfo, time: Nanos) -> i64 {
    time.0.saturating_sub(capture_start(info).0)
}

pub fn micros_since_start(info: &CaptureInfo, time: Nanos) -> f64 {
    nanos_since_start(info, time) as f64 / 1e3
}
