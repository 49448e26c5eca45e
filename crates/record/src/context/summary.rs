//! The figures that sources report to the session, instead of emitting them as events.

use syscap_base::procfs::SchedStat;
use syscap_capture::metadata::RecordingEnd;
use syscap_format::{Nanos, Stamp};

/// With more exits than this, their time is left unattributed, so that memory use stays flat.
const MAX_SHORT_LIVED_EXITS: usize = 1 << 16;

#[derive(Default)]
pub struct Summary {
    /// The totals that end the current segment. Each source fills in what it knows.
    pub end: RecordingEnd,
    /// The exits of processes that were too short-lived to sample, or `None` if they are not kept.
    short_lived_exits: Option<Vec<Stamp>>,
    /// The duration of the longest mark since the flight recorder last checked.
    longest_mark: Nanos,
    /// The scheduler's totals for those threads that were polled in the current segment.
    polled: SchedStat,
}

impl Summary {
    pub fn take_end(&mut self) -> RecordingEnd {
        let SchedStat { running, runnable, .. } = std::mem::take(&mut self.polled);
        let scale = |cpu_ns| (cpu_ns as f64 * runnable as f64 / running as f64) as u64;
        let runnable_ns = self.end.cpu_ns.filter(|_| running > 0).map(scale);
        RecordingEnd { runnable_ns, ..std::mem::take(&mut self.end) }
    }

    pub fn add_polled_time(&mut self, change: SchedStat) {
        self.polled.running += change.running;
        self.polled.runnable += change.runnable;
    }

    /// Starts to keep the exits of short-lived processes.
    pub fn keep_short_lived_exits(&mut self) {
        self.short_lived_exits = Some(Vec::new());
    }

    pub fn note_short_lived_exit(&mut self, stamp: Stamp) {
        self.short_lived_exits.take_if(|exits| exits.len() == MAX_SHORT_LIVED_EXITS);
        if let Some(exits) = &mut self.short_lived_exits {
            exits.push(stamp);
        }
    }

    pub fn take_short_lived_exits(&mut self) -> Vec<Stamp> {
        self.short_lived_exits.take().unwrap_or_default()
    }

    #[inline]
    pub fn note_mark(&mut self, duration: Nanos) {
        self.longest_mark = self.longest_mark.max(duration);
    }

    pub fn take_longest_mark(&mut self) -> Nanos {
        std::mem::take(&mut self.longest_mark)
    }
}
