//! Works out how many sampling periods each of a thread's signals stands for.
//!
//! A thread can have two sources of signals. Its perf event fires at the asked rate, but only while
//! the thread is in user mode: a signal in kernel mode would make a blocking call fail with `EINTR`.
//! Its CPU timer fires at the kernel's tick, and the signal arrives as the thread leaves the kernel.
//!
//! So user time comes from the event, and kernel time from the ticks that found the thread in the
//! kernel. Those ticks say where the time went, but they can fall in step with periodic work. The
//! periods that the event skipped say how much time it was, and bound what the ticks may claim.

/// How far kernel time by ticks may differ from that by skipped periods, at least.
const MIN_SLACK_NS: i64 = 8_000_000;
/// One tick makes up for at most this many times its own length.
const MAX_TICK_FACTOR: i64 = 4;

/// One thread's account. All times are nanoseconds of its CPU time.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    period: i64,
    event_period: i64,
    /// Time that no sample stands for yet.
    credit: i64,
    /// When the event last fired, or would have in the kernel.
    last_overflow: i64,
    /// Where the event last interrupted the thread, unless it has skipped a period since.
    last_address: Option<u64>,
    /// The time of the skipped periods, less what ticks have claimed.
    kernel_debt: i64,
    /// The thread's kernel time by ticks, at the last timer signal.
    system_time: i64,
}

impl Weights {
    /// `random` places the first sample, so that a thread that is shorter than a period gets its share.
    pub const fn new(period: u64, random: u64) -> Self {
        Self {
            period: period as i64,
            event_period: 1,
            credit: if period > 0 { (random % period) as i64 } else { 0 },
            last_overflow: 0,
            last_address: None,
            kernel_debt: 0,
            system_time: 0,
        }
    }

    /// The timer has run for `elapsed`, while the thread had no event.
    pub fn timer_alone(&mut self, elapsed: u64) {
        self.credit += elapsed as i64;
    }

    /// An event that fires each `event_period` has been started.
    pub fn event_started(&mut self, event_period: u64, now: i64, system_time: i64) {
        self.event_period = event_period.max(1) as i64;
        self.last_overflow = now;
        self.system_time = system_time;
    }

    /// The event has interrupted the code at `address`.
    pub fn event_fired(&mut self, now: i64, address: u64) {
        let periods = (now - self.last_overflow + self.event_period / 2) / self.event_period;
        // Signals that were queued while the thread blocked them come at once, and repay the debt.
        self.kernel_debt += (periods - 1) * self.event_period;
        self.last_overflow = now;
        self.last_address = Some(address);
        self.credit += self.event_period;
    }

    /// The timer has interrupted the code at `address`, while the thread has an event. Returns
    /// whether that code has just been in the kernel.
    pub fn timer_fired(&mut self, now: i64, system_time: i64, address: u64) -> bool {
        let skipped = (now - self.last_overflow).max(0) / self.event_period * self.event_period;
        self.last_overflow += skipped;
        self.kernel_debt += skipped;
        let ticks = (system_time - self.system_time).max(0);
        self.system_time += ticks;
        // A tick that falls into the delivery of the event's own signal is not the program's.
        let is_overhead = self.last_address.take() == Some(address) && skipped == 0;
        if ticks == 0 || is_overhead {
            return false;
        }
        let slack = MIN_SLACK_NS.max(2 * self.event_period);
        let bounded = ticks.clamp(self.kernel_debt - slack, self.kernel_debt + slack);
        let claimed = bounded.clamp(0, MAX_TICK_FACTOR * ticks);
        self.kernel_debt -= claimed;
        self.credit += claimed;
        true
    }

    /// The whole periods that a sample taken now stands for.
    pub fn take(&mut self) -> u64 {
        let periods = self.credit.checked_div(self.period).unwrap_or(0);
        self.credit -= periods * self.period;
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
        let (mut totals, mut system_time, mut is_timer_pending) = ([0; 2], 0, false);
        for now in (1_000..2_000_000_000).step_by(1_000) {
            let is_in_kernel = now % cycle < cycle / 5;
            if now % TICK == tick_phase {
                system_time += if is_in_kernel { TICK } else { 0 };
                is_timer_pending = true;
            }
            if !is_in_kernel && now % PERIOD == 0 {
                weights.event_fired(now, 1);
                totals[0] += weights.take() as i64 * PERIOD;
            }
            if !is_in_kernel
                && core::mem::take(&mut is_timer_pending)
                && weights.timer_fired(now, system_time, 2)
            {
                totals[1] += weights.take() as i64 * PERIOD;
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
            weights.timer_alone(elapsed);
            weights.take()
        });
        assert_eq!(samples, [0, 0, 1, 3]);
    }
}
