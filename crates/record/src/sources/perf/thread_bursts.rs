//! Detects a target that creates threads in quick succession.
//!
//! The kernel wakes the recorder for each record about a process or thread, because a new program's
//! files may soon be gone. But those wakeups cost a thread's creation more than all its events do. So
//! during a burst of new threads the recorder polls for those records instead.

use std::time::Duration;

use syscap_format::Nanos;

/// Threads that follow each other within this time form a burst, during which it is the polling interval.
const INTERVAL: Duration = Duration::from_millis(1);
/// A shorter burst is not worth delaying other records for.
const MIN_THREADS: u32 = 8;

#[derive(Default)]
pub struct ThreadBursts {
    last_creation: Nanos,
    /// The number of threads in the latest burst.
    len: u32,
}

impl ThreadBursts {
    pub fn note_new_thread(&mut self, time: Nanos) {
        self.len = if self.is_recent(time) { self.len.saturating_add(1) } else { 1 };
        self.last_creation = time;
    }

    /// The interval at which to poll in place of wakeups, if a burst is going on at `now`.
    pub fn poll_timeout(&self, now: Nanos) -> Option<Duration> {
        (self.len >= MIN_THREADS && self.is_recent(now)).then_some(INTERVAL)
    }

    fn is_recent(&self, time: Nanos) -> bool {
        time.0 - self.last_creation.0 < INTERVAL.as_nanos() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_polling(threads: i64, gap: i64, delay: i64) -> bool {
        let mut bursts = ThreadBursts::default();
        for index in 1..=threads {
            bursts.note_new_thread(Nanos(index * gap));
        }
        bursts.poll_timeout(Nanos(threads * gap + delay)).is_some()
    }

    #[test]
    fn polling_lasts_only_while_many_threads_follow_each_other_closely() {
        assert!(is_polling(20, 50_000, 50_000));
        assert!(!is_polling(3, 50_000, 50_000));
        assert!(!is_polling(20, 5_000_000, 50_000));
        assert!(!is_polling(20, 50_000, 5_000_000));
    }
}
