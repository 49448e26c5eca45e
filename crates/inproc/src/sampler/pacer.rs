//! Decides what one thread does at each signal: whether it has a perf event, and whether it takes a
//! sample. [`Weights`] explains why there are two kinds of signal.

use syscap_rt::weights::Weights;

use super::event::{Event, Refusal};
use super::{EventPlan, Plan};
use crate::sys;

/// A signal costs tens of microseconds, so an event with a shorter period than this would leave the
/// thread no time. Each of its signals then stands for several periods.
const MIN_EVENT_PERIOD: u64 = 103_000;

/// The kernel's clocks for the calling thread's time by ticks: all of it, and that in user mode.
const TICKS_CLOCK: libc::clockid_t = -4;
const USER_TICKS_CLOCK: libc::clockid_t = -3;

/// Where a signal found the thread.
#[derive(Clone, Copy)]
pub struct Interruption {
    pub address: u64,
    pub blocked_signals: u64,
}

pub struct Pacer {
    weights: Weights,
    /// Whether the kernel has refused this thread an event.
    is_refused: bool,
    /// The CPU time until which no sample is taken. A deep stack may take longer than a period to
    /// walk, and the thread must get at least as much time for its own work.
    rest_until: i64,
}

fn event_period(plan: &Plan) -> u64 {
    plan.period.max(MIN_EVENT_PERIOD)
}

fn cpu_time() -> i64 {
    sys::clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn system_time() -> i64 {
    let user = sys::clock(USER_TICKS_CLOCK);
    sys::clock(TICKS_CLOCK) - user
}

impl Pacer {
    pub fn new(period: u64) -> Self {
        Self { weights: Weights::new(period, super::random()), is_refused: false, rest_until: 0 }
    }

    /// Handles a signal of the thread's event, which may be its last. `sample` takes a sample for a
    /// number of periods.
    pub fn event_fired(
        &mut self,
        plan: &Plan,
        event: &Event,
        is_last: bool,
        at: Interruption,
        sample: impl FnOnce(u64),
    ) {
        let now = cpu_time();
        self.weights.event_fired(now, at.address);
        if now >= self.rest_until {
            self.sample(sample);
            self.rest_until = 2 * cpu_time() - now;
        }
        if let Some(events) = plan.events.filter(|_| is_last) {
            event.stop();
            self.start_event(plan, &events, event);
        }
    }

    fn start_event(&mut self, plan: &Plan, events: &EventPlan, event: &Event) {
        self.is_refused = event.start(event_period(plan), events) == Err(Refusal::ForGood);
    }

    /// Handles a signal that came after `intervals` of the thread's timer. The event is started
    /// only here, so that a thread that hardly runs never pays for one.
    pub fn timer_fired(
        &mut self,
        plan: &Plan,
        event: &Event,
        intervals: u32,
        at: Interruption,
        sample: impl FnOnce(u64),
    ) {
        // The program may block the event's signal or take it over at any time.
        let events = plan.events.filter(|events| {
            let handler = || sys::signal_action(events.signal).0;
            at.blocked_signals & sys::signal_bit(events.signal) == 0
                && super::may_use_events()
                && events.handler.is_none_or(|ours| handler() == ours as usize)
        });
        if event.is_running() {
            if events.is_none() {
                event.stop();
            }
            if self.weights.timer_fired(cpu_time(), system_time(), at.address) {
                self.sample(sample);
            }
            return;
        }
        self.weights.timer_alone(u64::from(intervals) * plan.timer_interval());
        if let Some(events) = events.filter(|_| !self.is_refused) {
            self.start_event(plan, &events, event);
            self.weights.event_started(event_period(plan), cpu_time(), system_time());
        }
        self.sample(sample);
    }

    fn sample(&mut self, sample: impl FnOnce(u64)) {
        if let periods @ 1.. = self.weights.take() {
            sample(periods);
        }
    }
}
