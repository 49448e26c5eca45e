//! A metric's values for the page. Where they are many, time is coarsened, and totals stay exact.

use foldhash::HashMap;
use syscap_format::Nanos;

use crate::capture::waits::Cause;
use crate::profile::{NodeId, Selection, Source, ThreadId, Timed};

/// More rows than this are summed by ever longer steps of time,
const MOST_ROWS: usize = 400_000;
/// as long as the capture keeps this many steps.
const FEWEST_STEPS: i64 = 200;

/// Thread, start, length, stack and cause. Times are nanoseconds from the capture's start.
pub type Key = (ThreadId, i64, i64, NodeId, Option<Cause>);

pub struct Rows {
    /// By thread, and then by time.
    pub all: Vec<(Key, f64)>,
    /// In nanoseconds. A value's time is rounded down to a multiple of it, unless it is a longer wait.
    pub step: i64,
}

fn coarsened((thread, start, len, stack, cause): Key, step: i64) -> Key {
    if len >= step || (len > 0 && step == 1_000) {
        return (thread, start, len, stack, cause);
    }
    (thread, start - start.rem_euclid(step), 0, stack, cause)
}

impl Rows {
    pub fn of(selection: &Selection<'_>) -> Self {
        let (origin, duration) = (
            selection.profile.facts.time_range.unwrap_or_default().0,
            selection.profile.facts.duration_nanos(),
        );
        let since = |time: Nanos| time.0.saturating_sub(origin.0).clamp(-1 << 60, 1 << 60);
        let (mut sums, mut step) = (HashMap::<Key, f64>::default(), 1_000);
        // The steps that an even spread would end up with are passed over.
        let many = selection.samples as usize > MOST_ROWS
            || (selection.metric.source() == Source::Heap && selection.samples > 20_000);
        while many && step * 20_000 < duration.0 {
            step *= 10;
        }
        selection.for_each_timed(|Timed { span, thread, stack, value, cause }| {
            let key =
                (thread, since(span.start), since(span.end) - since(span.start), stack, cause);
            *sums.entry(coarsened(key, step)).or_default() += value;
            while sums.len() > MOST_ROWS && 2 * step * FEWEST_STEPS <= duration.0 {
                step *= 2;
                std::mem::take(&mut sums).into_iter().for_each(|(key, value)| {
                    *sums.entry(coarsened(key, step)).or_default() += value
                });
            }
        });
        let mut all: Vec<_> = sums.into_iter().collect();
        all.sort_unstable_by_key(|&(key, _)| key);
        Self { all, step }
    }
}
