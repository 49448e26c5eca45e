//! Divides each thread's time into running and waiting, and finds the idle threads.

use foldhash::HashMap;
use syscap_capture::NodeId;
use syscap_capture::waits::Cause;

use crate::model::{Profile, ThreadId};

/// The time of one thread, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct ThreadTime {
    pub running: u64,
    pub waiting: u64,
    /// Whether the thread ran for under 1% of its time, and did 90% of its waiting in one stack or parked. Neither
    /// the main thread of a process nor a thread that waits for a lock counts as idle.
    pub is_idle: bool,
}

impl Profile {
    /// The time of each thread, in the order of [`Profile::threads`].
    pub fn thread_times(&self) -> Vec<ThreadTime> {
        let mut times = vec![ThreadTime::default(); self.threads.len()];
        for sample in &self.samples {
            let running = &mut times[sample.thread.0 as usize].running;
            *running = running.saturating_add(sample.cpu_micros().saturating_mul(1_000));
        }
        let mut nanos_by_stack = HashMap::<(ThreadId, NodeId), u64>::default();
        for wait in &self.waits {
            let time = &mut times[wait.thread.0 as usize];
            let sum =
                if wait.cause == Cause::Unsampled { &mut time.running } else { &mut time.waiting };
            *sum = sum.saturating_add(wait.nanos());
            if wait.cause == Cause::Lock {
                continue;
            }
            let place = if wait.cause == Cause::Parked { NodeId::ROOT } else { wait.stack };
            let in_stack = nanos_by_stack.entry((wait.thread, place)).or_default();
            *in_stack = in_stack.saturating_add(wait.nanos());
        }
        for ((id, _), nanos) in nanos_by_stack {
            let thread = self.thread(id);
            let is_main = thread.tid == self.process(thread.process).pid.into();
            let time = &mut times[id.0 as usize];
            time.is_idle |=
                !is_main && time.running < time.waiting / 99 && nanos >= time.waiting / 10 * 9;
        }
        times
    }
}
