//! Decides what one thread does at each signal: whether it has a perf event, and whether it takes a
//! sample. [`Weights`] explains why there are two kinds of signal.

use syscap_rt::agent::EVENT_SIGNAL;
use syscap_rt::weights::Weights;

use super::event::{PerfEvent, StartError};
use super::{KernelTime, SamplerConfig};
use crate::sys;

/// The minimum period of a perf event, in nanoseconds. A signal costs tens of microseconds, so a
/// shorter period would leave the thread no time to run. At higher rates, each signal stands for
/// several periods.
const MIN_EVENT_PERIOD: u64 = 103_000;

// Linux encodes the id of a thread's CPU clock as `!tid << 3 | 4 | kind`, where a `tid` of 0 means the
// calling thread. The C library has no names for these two kinds.
/// The calling thread's `CPUCLOCK_PROF` (kind 0): its tick-based time in user mode and in the kernel.
const TICKS_CLOCK: libc::clockid_t = -4;
/// The calling thread's `CPUCLOCK_VIRT` (kind 1): its tick-based time in user mode.
const USER_TICKS_CLOCK: libc::clockid_t = -3;

/// Where a signal found the thread.
#[derive(Clone, Copy)]
pub struct Interruption {
    pub address: u64,
    pub blocked_signals: u64,
    /// Whether the thread is known to have just returned from a system call.
    pub follows_syscall: bool,
}

/// What a sample stands for.
#[derive(Clone, Copy)]
pub struct Weight {
    pub periods: u64,
    pub is_in_kernel: bool,
}

pub struct Pacer {
    weights: Weights,
    /// Whether the kernel has permanently refused this thread a perf event.
    is_refused: bool,
    /// The CPU time until which no sample is taken. A deep stack may take longer than a period to
    /// walk, and the thread must get at least as much time for its own work.
    throttled_until: i64,
    /// The thread's tick-based user time and kernel time at the last call of `were_ticks_in_kernel`.
    /// They are not updated while the perf event runs.
    tick_times: [i64; 2],
}

fn event_period(config: &SamplerConfig) -> u64 {
    config.period.max(MIN_EVENT_PERIOD)
}

fn cpu_time() -> i64 {
    sys::clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn kernel_time() -> i64 {
    let user = sys::clock(USER_TICKS_CLOCK);
    sys::clock(TICKS_CLOCK) - user
}

impl Pacer {
    pub fn new(period: u64) -> Self {
        Self {
            weights: Weights::new(period, super::random()),
            is_refused: false,
            throttled_until: 0,
            tick_times: [0; 2],
        }
    }

    /// Handles a signal of the thread's perf event. `sample` takes a sample.
    pub fn event_fired(&mut self, interruption: Interruption, sample: impl FnOnce(Weight)) {
        let now = cpu_time();
        self.weights.event_fired(now, interruption.address);
        if now >= self.throttled_until {
            self.sample(false, sample);
            self.throttled_until = 2 * cpu_time() - now;
        }
    }

    /// Handles a timer signal that stands for `intervals` expirations. The perf event is first
    /// started here, so that a thread that hardly runs never pays for one.
    pub fn timer_fired(
        &mut self,
        config: &SamplerConfig,
        event: &PerfEvent,
        intervals: u32,
        interruption: Interruption,
        sample: impl FnOnce(Weight),
    ) {
        // The program may block the event's signal or take it over at any time.
        let events = config.events.filter(|events| {
            interruption.blocked_signals & sys::signal_bit(EVENT_SIGNAL) == 0
                && super::may_use_events()
                && sys::signal_action(EVENT_SIGNAL).0 == events.handler as usize
        });
        if event.is_running() {
            if events.is_none() {
                event.stop();
            }
            if self.weights.timer_fired(cpu_time(), kernel_time(), interruption.address) {
                self.sample(true, sample);
            }
            return;
        }
        let is_in_kernel = config.kernel_time != KernelTime::Unlabelled
            && self.were_ticks_in_kernel().unwrap_or(interruption.follows_syscall);
        if config.kernel_time == KernelTime::Only && !is_in_kernel {
            return;
        }
        self.weights.timer_fired_without_event(u64::from(intervals) * config.timer_interval());
        if let Some(events) = events.filter(|_| !self.is_refused) {
            self.is_refused =
                event.start(event_period(config), &events) == Err(StartError::Permanent);
            self.weights.event_started(event_period(config), cpu_time(), kernel_time());
        }
        self.sample(is_in_kernel, sample);
    }

    /// Whether the ticks since the last call found the thread in the kernel. Returns `None` if there
    /// were no ticks, or ticks of both kinds.
    ///
    /// This is surer than the address, since some processors take many interrupts just after a system call.
    fn were_ticks_in_kernel(&mut self) -> Option<bool> {
        let times = [sys::clock(USER_TICKS_CLOCK), kernel_time()];
        let [user_before, kernel_before] = core::mem::replace(&mut self.tick_times, times);
        let [user, kernel] = times;
        let is_in_kernel = kernel > kernel_before;
        (is_in_kernel != (user > user_before)).then_some(is_in_kernel)
    }

    fn sample(&mut self, is_in_kernel: bool, sample: impl FnOnce(Weight)) {
        if let periods @ 1.. = self.weights.take_periods() {
            sample(Weight { periods, is_in_kernel });
        }
    }
}
