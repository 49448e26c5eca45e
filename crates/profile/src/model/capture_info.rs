//! What a capture says about itself: how it was recorded, what it lost, and whether it is complete.

use std::collections::BTreeMap;

use syscap_capture::metadata::{Loss, RecordingEnd, RecordingInfo, StackFlaw, WALL_CLOCK};
use syscap_format::{FrameCounts, Nanos};

use super::Metric;

/// A longer sampling period can only come from a damaged capture.
const MAX_PERIOD_NANOS: u64 = 1_000_000_000;
/// More warnings than this would only bury the first.
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct CaptureInfo {
    /// When the recording began, as the file's header has it.
    pub wall_time: String,
    pub big_endian: bool,
    pub time_range: Option<(Nanos, Nanos)>,
    pub counts: FrameCounts,
    /// One part for each recording that was merged into the capture.
    pub parts: Vec<Part>,
    /// The number of samples that programs took of themselves. No part counts these.
    pub program_samples: u64,
    /// The number of allocations and frees that programs reported themselves.
    pub program_allocations: u64,
    /// The metrics whose values have no times. The default metric comes first.
    pub untimed_metrics: Vec<Metric>,
    /// When each run of a repeated command began.
    pub run_starts: Vec<Nanos>,
    pub loss: Loss,
    /// The number of stacks with each flaw, by library.
    pub stack_flaws: BTreeMap<(StackFlaw, String), u64>,
    /// The number of samples from threads that could be sampled only at the kernel's tick.
    pub tick_samples: u64,
    /// The stored size of each embedded file.
    pub embedded_files: BTreeMap<String, u64>,
    pub is_damaged: bool,
    /// The number of parts that a recorder was still writing when they were read.
    pub open_parts: usize,
    pub warnings: Vec<String>,
}

/// One recording inside a capture.
#[derive(Default)]
pub struct Part {
    /// The settings of the recording, or `None` if another program wrote the part.
    pub recording: Option<RecordingInfo>,
    pub end: Option<RecordingEnd>,
    pub samples: u64,
}

impl Part {
    /// The microseconds of CPU time that each sample stands for.
    pub fn cpu_micros_per_sample(&self) -> Option<u64> {
        let period = self.recording.as_ref().filter(|recording| recording.is_cpu_time)?.period;
        (1_000..=MAX_PERIOD_NANOS).contains(&period).then_some(period / 1_000)
    }

    /// The nanoseconds of wall-clock time that each sample stands for.
    pub fn wall_nanos_per_sample(&self) -> Option<u64> {
        let recording = self.recording.as_ref()?;
        (recording.event == WALL_CLOCK).then(|| recording.period.min(MAX_PERIOD_NANOS))
    }
}

impl CaptureInfo {
    pub(crate) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The settings of each part that syscap wrote.
    pub fn recordings(&self) -> impl Iterator<Item = &RecordingInfo> {
        self.parts.iter().filter_map(|part| part.recording.as_ref())
    }

    /// Whether the recording or its command stopped before the work was done.
    pub fn is_unfinished(&self) -> bool {
        // A command that fails may still have done all its work, unless a signal killed it. A
        // repeated command, however, stops at its first failure.
        let is_early = |status: u8| status > 128 || (status != 0 && !self.run_starts.is_empty());
        let mut recorded = self.parts.iter().filter(|part| part.recording.is_some());
        self.is_damaged
            || recorded.any(|part| part.end.is_none_or(|end| end.exit_status.is_some_and(is_early)))
    }

    pub fn has_waits(&self) -> bool {
        self.recordings().any(|recording| recording.waits)
    }

    pub fn has_wall_samples(&self) -> bool {
        self.parts.iter().any(|part| part.wall_nanos_per_sample().is_some())
    }

    pub fn has_heap(&self) -> bool {
        self.program_allocations > 0
            || self.recordings().any(|recording| recording.heap_interval.is_some())
    }

    /// The mean number of bytes between sampled allocations, or 0 if all were recorded.
    pub fn heap_interval(&self) -> u64 {
        self.recordings().filter_map(|recording| recording.heap_interval).max().unwrap_or(0)
    }

    /// Whether a recording had a sampler, even one that took no samples.
    pub(crate) fn has_sampler(&self) -> bool {
        self.recordings().any(|recording| recording.period > 0)
    }

    /// Whether there are samples other than those that programs took of themselves.
    pub(crate) fn has_sampler_samples(&self) -> bool {
        self.parts.iter().any(|part| part.samples > 0)
    }

    /// Whether GJS's profiler was turned on, and samples came from a program.
    pub fn has_gjs_samples(&self) -> bool {
        self.program_samples > 0 && self.recordings().any(|recording| recording.gjs)
    }

    pub fn has_only_program_samples(&self) -> bool {
        self.program_samples > 0 && !self.has_sampler_samples()
    }

    /// Whether the CPU time of every sample is known, except for those that programs took themselves.
    pub fn has_cpu_time(&self) -> bool {
        if self.has_sampler_samples() {
            return self
                .parts
                .iter()
                .all(|part| part.samples == 0 || part.cpu_micros_per_sample().is_some());
        }
        self.program_samples == 0
            && self.recordings().all(|recording| recording.is_cpu_time || recording.period == 0)
    }

    /// Whether every writer counted its losses and marked its truncated stacks.
    pub fn tracks_losses(&self) -> bool {
        self.recordings().next().is_some()
            && self.recordings().all(|recording| !recording.is_imported)
            && self.parts.iter().all(|part| part.recording.is_some() || part.samples == 0)
    }

    /// Whether the count of lost samples is known, as it is for a `perf.data` file too.
    pub fn counts_lost_samples(&self) -> bool {
        let is_perf = |part: &Part| {
            part.recording.as_ref().is_some_and(|recording| recording.sampler == "perf")
        };
        self.tracks_losses() || (!self.parts.is_empty() && self.parts.iter().all(is_perf))
    }

    pub fn duration_nanos(&self) -> Nanos {
        self.time_range.map_or(Nanos(0), |(start, end)| Nanos(end.0.saturating_sub(start.0)))
    }

    /// The length of the capture, in microseconds.
    pub fn duration_micros(&self) -> u64 {
        self.time_range.map_or(0, |(start, end)| end.0.abs_diff(start.0) / 1_000)
    }

    /// When the recording began, in nanoseconds since 1970. Only a single recording of syscap's gives
    /// that exactly. For other captures this is the end of the second that the header gives.
    pub fn start_unix_nanos(&self) -> Option<i64> {
        let by_header = self.start_unix_seconds()?.saturating_add(1).saturating_mul(1_000_000_000);
        let exact = || {
            let [part] = &self.parts[..] else { return None };
            let (start, _) = self.time_range?;
            Some(start.0.saturating_add(part.recording.as_ref()?.clock_offset_ns?))
        };
        Some(exact().map_or(by_header, |exact| exact.min(by_header)))
    }

    /// The time that the capture spans, in nanoseconds since 1970. Returns `None` if that is unknown, or
    /// if the parts have different clocks, as those from several machines or boots do.
    pub fn unix_span(&self) -> Option<std::ops::Range<i64>> {
        const SECOND: i64 = 1_000_000_000;
        let (start, end) = self.time_range?;
        let mut offsets = self.recordings().filter_map(|recording| recording.clock_offset_ns);
        let offset = match offsets.next() {
            Some(first) => {
                offsets.all(|other| other.abs_diff(first) < SECOND as u64).then_some(first)?
            }
            None if self.parts.len() > 1 || self.recordings().any(|it| it.is_imported) => {
                return None;
            }
            None => self.start_unix_seconds()?.saturating_mul(SECOND).saturating_sub(start.0),
        };
        Some(start.0.saturating_add(offset)..end.0.saturating_add(offset))
    }

    /// When the recording began, in seconds since 1970.
    pub fn start_unix_seconds(&self) -> Option<i64> {
        self.wall_time.parse().ok().map(jiff::Timestamp::as_second)
    }
}

#[cfg(test)]
mod tests {
    use super::CaptureInfo;

    #[test]
    fn wall_times_become_seconds() {
        let seconds = |time: &str| {
            CaptureInfo { wall_time: time.into(), ..CaptureInfo::default() }.start_unix_seconds()
        };
        assert_eq!(seconds("1970-01-01T00:00:00Z"), Some(0));
        assert_eq!(seconds("2024-12-31T23:59:59.123Z"), Some(1_735_689_599));
        assert_eq!(seconds(""), None);
    }
}
