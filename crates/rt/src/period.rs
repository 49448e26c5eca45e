//! Chooses a sampling period that does not alias with periodic work.
//!
//! If the sampling period divides the period of some work, or is a multiple of it, every sample
//! hits the same few phases of that work, and a function can show anything from 0 to 100%. The
//! kernel cannot vary the period of an inherited event. So the period is adjusted by up to 3%, to
//! the value whose samples spread most evenly over the periods that programs commonly have.

/// Common periods of work, in microseconds. The last is a frame at 60 Hz.
const WORK_PERIODS: [u64; 7] = [1_000, 2_000, 4_000, 5_000, 10_000, 20_000, 16_667];
/// The number of consecutive samples that should hit distinct phases of the work.
const SAMPLES_COMPARED: u64 = 128;
const MAX_CANDIDATES: usize = 2_000;

/// Returns the period in nanoseconds for `hertz` samples a second. The period is at least
/// `min_period` nanoseconds, and is a whole number of microseconds, so that reports add up exactly.
pub fn for_rate(hertz: u64, min_period: u64) -> u64 {
    choose(hertz, min_period, &[])
}

/// Like [`for_rate`], for the self-profiler, whose program a recorder may be sampling at the same rate. With equal
/// periods, the recorder's samples would fall in the self-profiler's signal handler either always or never.
pub fn for_self_profiler(hertz: u64, min_period: u64) -> u64 {
    // At a very low rate, the handler is too small a part of the period for that to be likely.
    let recorders_period = (hertz >= 10).then(|| for_rate(hertz, 0) / 1_000);
    choose(hertz, min_period, recorders_period.as_slice())
}

/// The period also avoids `other_periods`, which are in microseconds.
fn choose(hertz: u64, min_period: u64, other_periods: &[u64]) -> u64 {
    let min_period = min_period.div_ceil(1_000).max(1);
    let requested = ((1_000_000 + hertz / 2) / hertz.max(1)).max(min_period);
    let tolerance = requested * 3 / 100;
    // A shorter period is preferred, since it gives at least the rate that was asked for.
    let first = if requested - tolerance >= min_period { requested - tolerance } else { requested };
    let candidates = (first..=first + tolerance).rev().take(MAX_CANDIDATES);
    1_000 * candidates.max_by_key(|&period| evenness(period, other_periods)).unwrap_or(requested)
}

/// Scores how evenly the samples spread. If every `n`th sample lands within a fraction `d` of the
/// same phase, the samples cluster unless `n * d` is large. Returns the smallest such product, in
/// millionths.
fn evenness(period: u64, other_periods: &[u64]) -> u64 {
    let products = WORK_PERIODS.iter().chain(other_periods).flat_map(|&work| {
        // Short work has too few distinct phases for all of the samples.
        (1..=SAMPLES_COMPARED.min(work / 4)).map(move |n| {
            let phase = n * period % work;
            n * phase.min(work - phase) * 1_000_000 / work
        })
    });
    products.min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::{for_rate, for_self_profiler};
    use crate::agent::MIN_SELF_PROFILER_PERIOD;

    const RATES: [u64; 16] =
        [1, 10, 49, 50, 97, 99, 100, 200, 250, 500, 997, 999, 1000, 2000, 4000, 10_000];

    /// Checks that the first fifth of some work gets a fifth of the samples. Both periods are in microseconds.
    #[track_caller]
    fn assert_fair(period: u64, work: u64) {
        for start in (0..work).step_by(work as usize / 20) {
            let hits = (0..2_000).filter(|n| (start + n * period) % work < work / 5).count();
            assert!((360..=440).contains(&hits), "every {period} µs on {work} µs: {hits}");
        }
    }

    #[test]
    fn periodic_work_gets_its_share_of_samples_at_every_rate() {
        for hertz in RATES {
            for period in [for_rate, for_self_profiler].map(|choose| choose(hertz, 0) / 1_000) {
                assert!(
                    (0.995..=1.035).contains(&(1e6 / (period * hertz) as f64)),
                    "{hertz}: {period}"
                );
                for work in [1_000, 2_000, 10_000, 20_000] {
                    assert_fair(period, work);
                }
            }
        }
    }

    #[test]
    fn the_self_profilers_handler_gets_its_share_of_the_recorders_samples() {
        for hertz in RATES.into_iter().filter(|&hertz| hertz >= 10) {
            let period = for_self_profiler(hertz, MIN_SELF_PROFILER_PERIOD) / 1_000;
            assert_fair(for_rate(hertz, 0) / 1_000, period);
            assert_ne!(1_000 % period, 0, "{hertz}");
        }
    }

    #[test]
    fn the_period_is_never_shorter_than_allowed() {
        assert_eq!(for_rate(100_000, 10_000), 10_000);
        assert!((101_000..=103_000).contains(&for_rate(10_000, 100_000)));
    }
}
