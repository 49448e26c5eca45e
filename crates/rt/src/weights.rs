//! Works out how many sampling periods each of a thread's signals stands for.
//!
//! A thread can have two sources of signals. Its perf event fires at the requested rate, but only
//! while the thread is in user mode, because a signal in kernel mode would make a blocking call
//! fail with `EINTR`. Its CPU timer fires at the kernel's tick, and the signal arrives as the
//! thread leaves the kernel.
//!
//! So user time comes from the event, and kernel time from the ticks that found the thread in the
//! kernel. Those ticks show where the kernel time was spent, but they can alias with periodic work.
//! The periods that the event skipped show how much kernel time there was, and limit how much is
//! attributed to the ticks.

/// The minimum tolerance between the kernel time measured by ticks and that measured by skipped
/// periods.
const MIN_TOLERANCE_NS: i64 = 8_000_000;
/// A tick is attributed at most this many times its own length.
const MAX_TICK_FACTOR: i64 = 4;

/// The time accounting of one thread. All times are in nanoseconds of the thread's CPU time.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    period: i64,
    event_period: i64,
    /// The time that has not been attributed to a sample yet.
    unsampled_time: i64,
    /// When the event last fired, or would have fired had the thread not been in the kernel.
    last_overflow: i64,
    /// Where the event last interrupted the thread, unless it has skipped a period since.
    last_address: Option<u64>,
    /// The length of the skipped periods, minus the time that has been attributed to ticks.
    unclaimed_kernel_time: i64,
    /// The thread's tick-based kernel time at the last timer signal.
    kernel_time: i64,
}

impl Weights {
    /// Starts the accounting. `random` sets the phase of the first sample, so that a thread that
    /// runs for less than a period has a proportional chance of being sampled.
    pub const fn new(period: u64, random: u64) -> Self {
        Self {
            period: period as i64,
            event_period: 1,
            unsampled_time: if period > 0 { (random % period) as i64 } else { 0 },
            last_overflow: 0,
            last_address: None,
            unclaimed_kernel_time: 0,
            kernel_time: 0,
        }
    }

    /// Records that the timer ran for `elapsed` while the thread had no perf event.
    pub fn timer_fired_without_event(&mut self, elapsed: u64) {
        self.unsampled_time += elapsed as i64;
    }

    /// Records the start of a perf event that fires once per `event_period`.
    pub fn event_started(&mut self, event_period: u64, now: i64, kernel_time: i64) {
        self.event_period = event_period.max(1) as i64;
        self.last_overflow = now;
        self.kernel_time = kernel_time;
    }

    /// Records that the perf event interrupted the code at `address`.
    pub fn event_fired(&mut self, now: i64, address: u64) {
        let periods = (now - self.last_overflow + self.event_period / 2) / self.event_period;
        // `periods` is 0 if the timer has already counted this period as skipped. That is taken back.
        self.unclaimed_kernel_time += (periods - 1) * self.event_period;
        self.last_overflow = now;
        self.last_address = Some(address);
        self.unsampled_time += self.event_period;
    }

    /// Records that the timer interrupted the code at `address` while the thread has a perf event.
    /// Returns whether that code has just been in the kernel.
    pub fn timer_fired(&mut self, now: i64, kernel_time: i64, address: u64) -> bool {
        let skipped = (now - self.last_overflow).max(0) / self.event_period * self.event_period;
        self.last_overflow += skipped;
        self.unclaimed_kernel_time += skipped;
        let ticks = (kernel_time - self.kernel_time).max(0);
        self.kernel_time += ticks;
        // A tick during the delivery of the event's own signal is the sampler's overhead.
        let is_overhead = self.last_address.take() == Some(address) && skipped == 0;
        if ticks == 0 || is_overhead {
            return false;
        }
        let tolerance = MIN_TOLERANCE_NS.max(2 * self.event_period);
        let bounded = ticks
            .clamp(self.unclaimed_kernel_time - tolerance, self.unclaimed_kernel_time + tolerance);
        let claimed = bounded.clamp(0, MAX_TICK_FACTOR * ticks);
        self.unclaimed_kernel_time -= claimed;
        self.unsampled_time += claimed;
        true
    }

    /// Takes the whole periods that have accumulated, which are the weight of a sample taken now.
    pub fn take_periods(&mut self) -> u64 {
        let periods = self.unsampled_time.checked_div(self.period).unwrap_or(0);
        self.unsampled_time -= periods * self.period;
        periods as u64
    }
}

#[cfg(test)]
mod tests {
    use super::Weights;

    const PERIOD: i64 = 971_000;
    const TICK: i64 = 4_000_000;

    /// Simulates two seconds of work that repeats each `cycle`, and spends the first fifth of that
    /// in the kernel. Returns the milliseconds that samples give to user code and to the kernel.
    fn simulate(cycle: i64, tick_phase: i64) -> [i64; 2] {
        let mut weights = Weights::new(PERIOD as u64, 0);
        weights.event_started(PERIOD as u64, 0, 0);
        let mut totals = [0; 2];
        let mut kernel_time = 0;
        let mut is_timer_pending = false;
        for now in (1_000..2_000_000_000).step_by(1_000) {
            let is_in_kernel = now % cycle < cycle / 5;
            if now % TICK == tick_phase {
                kernel_time += if is_in_kernel { TICK } else { 0 };
                is_timer_pending = true;
            }
            if !is_in_kernel && now % PERIOD == 0 {
                weights.event_fired(now, 1);
                totals[0] += weights.take_periods() as i64 * PERIOD;
            }
            if !is_in_kernel
                && core::mem::take(&mut is_timer_pending)
                && weights.timer_fired(now, kernel_time, 2)
            {
                totals[1] += weights.take_periods() as i64 * PERIOD;
            }
        }
        totals.map(|nanos| nanos / 1_000_000)
    }

    #[test]
    fn user_and_kernel_time_are_both_kept() {
        // In the last case every tick finds the thread in the kernel.
        for (cycle, tick_phase) in [(35_000, 0), (500_000_000, 0), (1_000_000, 100_000)] {
            let [user, kernel] = simulate(cycle, tick_phase);
            assert!(
                (1570..=1630).contains(&user) && (370..=430).contains(&kernel),
                "{user} {kernel}"
            );
        }
    }

    #[test]
    fn kernel_time_that_no_tick_finds_goes_to_no_user_function() {
        let [user, kernel] = simulate(1_000_000, 500_000);
        assert!((1570..=1630).contains(&user) && kernel == 0, "{user} {kernel}");
    }

    #[test]
    fn a_timer_alone_gives_one_sample_for_each_period() {
        let mut weights = Weights::new(2_500, 0);
        let samples = [1_000, 1_000, 1_000, 8_000].map(|elapsed| {
            weights.timer_fired_without_event(elapsed);
            weights.take_periods()
        });
        assert_eq!(samples, [0, 0, 1, 3]);
    }
}
