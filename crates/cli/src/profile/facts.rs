//! What a capture says about itself.

use std::collections::BTreeMap;

use syscap_format::{FrameCounts, Nanos};

use super::Metric;
use crate::capture::extension::{End, Flaw, Loss, Recording, WALL_CLOCK};

/// A period longer than this, in nanoseconds, is not believed.
const LONGEST_PERIOD: u64 = 1_000_000_000;
/// Warnings past this many would only bury the first.
const MOST_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Facts {
    pub wall_time: String,
    pub big_endian: bool,
    pub time_range: Option<(Nanos, Nanos)>,
    pub counts: FrameCounts,
    /// One for each recording that was merged into it.
    pub parts: Vec<Part>,
    /// Samples that programs took of themselves, which no part counts.
    pub own_samples: u64,
    /// Allocation frames, which programs send themselves.
    pub allocation_frames: u64,
    /// The metrics of values that have no times, the default first.
    pub untimed: Vec<Metric>,
    /// When each run of a repeated command began.
    pub run_starts: Vec<Nanos>,
    pub loss: Loss,
    pub flaws: BTreeMap<(Flaw, String), u64>,
    /// Samples of threads that could be sampled only at the kernel's tick.
    pub tick_samples: u64,
    /// Embedded files, with the bytes that they take.
    pub files: BTreeMap<String, u64>,
    pub is_damaged: bool,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Part {
    /// `None` for a capture that another program wrote.
    pub recording: Option<Recording>,
    pub end: Option<End>,
    pub samples: u64,
    pub(super) has_frames: bool,
}

impl Part {
    /// The microseconds of CPU time that each sample stands for.
    pub fn cpu_per_sample(&self) -> Option<u64> {
        let period = self.recording.as_ref().filter(|it| it.is_cpu_time)?.period;
        (1_000..=LONGEST_PERIOD).contains(&period).then_some(period / 1_000)
    }

    /// The nanoseconds of real time that each sample stands for.
    pub fn wall_per_sample(&self) -> Option<u64> {
        self.recording
            .as_ref()
            .filter(|it| it.event == WALL_CLOCK)
            .map(|it| it.period.min(LONGEST_PERIOD))
    }
}

impl Facts {
    /// Whether the recording or its command stopped before the work was done.
    pub fn is_unfinished(&self) -> bool {
        // A command may always fail; one that is repeated stops at its first failure.
        let is_early = |status: u8| status > 128 || (status != 0 && !self.run_starts.is_empty());
        let mut own = self.parts.iter().filter(|part| part.recording.is_some());
        self.is_damaged
            || own.any(|part| part.end.is_none_or(|end| end.exit_status.is_some_and(is_early)))
    }

    pub fn has_waits(&self) -> bool {
        self.recordings().any(|it| it.waits)
    }

    pub fn has_wall_samples(&self) -> bool {
        self.parts.iter().any(|part| part.wall_per_sample().is_some())
    }

    pub fn has_heap(&self) -> bool {
        self.allocation_frames > 0 || self.recordings().any(|it| it.heap_interval.is_some())
    }

    /// The mean number of bytes between sampled allocations, or 0 if all were recorded.
    pub fn heap_interval(&self) -> u64 {
        self.recordings().filter_map(|it| it.heap_interval).max().unwrap_or(0)
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        self.parts.iter().filter_map(|part| part.recording.as_ref())
    }

    /// Whether the CPU time of every sample is known, but for those that programs took themselves.
    pub fn has_cpu_time(&self) -> bool {
        let mut sampled = self.parts.iter().filter(|part| part.samples > 0).peekable();
        match sampled.peek() {
            Some(_) => sampled.all(|part| part.cpu_per_sample().is_some()),
            None => {
                self.own_samples == 0
                    && self.recordings().all(|it| it.is_cpu_time || it.period == 0)
            }
        }
    }

    pub fn has_only_own_samples(&self) -> bool {
        self.own_samples > 0 && self.parts.iter().all(|part| part.samples == 0)
    }

    /// Whether every writer counted its losses and marked its cut stacks.
    pub fn is_accounted(&self) -> bool {
        self.recordings().next().is_some()
            && self.recordings().all(|it| !it.is_imported)
            && self.parts.iter().all(|part| part.recording.is_some() || part.samples == 0)
    }

    pub fn duration_nanos(&self) -> Nanos {
        self.time_range.map_or(Nanos(0), |(start, end)| Nanos(end.0.saturating_sub(start.0)))
    }

    /// In microseconds.
    pub fn duration(&self) -> u64 {
        self.time_range.map_or(0, |(start, end)| end.0.abs_diff(start.0) / 1_000)
    }

    /// When a part's recording began, in nanoseconds since 1970. Without syscap's own clock, this is
    /// the end of the second that the header gives.
    pub(super) fn start_unix_nanos(&self, part: usize) -> Option<i64> {
        let by_header = self.wall_seconds()?.saturating_add(1).saturating_mul(1_000_000_000);
        let exact = || {
            let offset = self.parts.get(part)?.recording.as_ref()?.clock_offset_ns?;
            Some(self.time_range?.0.0.saturating_add(offset))
        };
        Some(exact().map_or(by_header, |exact| exact.min(by_header)))
    }

    /// The wall-clock start in seconds since 1970, if it is written in UTC.
    pub fn wall_seconds(&self) -> Option<i64> {
        let mut fields = self.wall_time.split(['-', 'T', ':', 'Z', '.']);
        let mut next = || fields.next()?.parse::<u16>().ok().map(i64::from);
        let (year, month, day) = (next()?, next()?, next()?);
        // Counted from March, a year ends with its leap day.
        let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
        let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
        Some((days - 719_469) * 86_400 + next()? * 3_600 + next()? * 60 + next()?)
    }
}

#[cfg(test)]
mod tests {
    use super::Facts;

    #[test]
    fn wall_times_become_seconds() {
        let seconds =
            |time: &str| Facts { wall_time: time.into(), ..Facts::default() }.wall_seconds();
        assert_eq!(seconds("1970-01-01T00:00:00Z"), Some(0));
        assert_eq!(seconds("2024-12-31T23:59:59.123Z"), Some(1_735_689_599));
        assert_eq!(seconds(""), None);
    }
}
