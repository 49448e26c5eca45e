//! Divides each thread's time into running and waiting, and finds the idle threads.

use foldhash::HashMap;
use syscap_capture::NodeId;
use syscap_capture::waits::Cause;

use crate::model::{FunctionKind, ProcessId, Profile, ThreadId};

/// The time of one thread, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct ThreadTime {
    pub running: u64,
    pub waiting: u64,
    /// The part of `waiting` in which the thread waited for a CPU.
    runnable: u64,
    /// Whether the thread ran for under 1% of its time, and did 90% of its waiting in one place or
    /// parked. Waiting for a lock does not count, and a busy machine's delays are ignored. The main
    /// thread of a process is idle only if it supervises child processes. If such a thread wakes rarely,
    /// three quarters of its waiting in one place are enough.
    pub is_idle: bool,
}

/// A supervisor with nothing to do wakes no more often than this.
const MIN_SUPERVISOR_WAIT_NANOS: u64 = 100_000_000;

/// The waits of one thread in one place.
#[derive(Clone, Copy, Default)]
struct WaitTotal {
    nanos: u64,
    count: u64,
}

impl WaitTotal {
    fn add(&mut self, other: Self) {
        self.nanos = self.nanos.saturating_add(other.nanos);
        self.count += other.count;
    }
}

impl Profile {
    /// The time of each thread, in the order of [`Profile::threads`].
    pub fn thread_times(&self) -> Vec<ThreadTime> {
        let mut times = vec![ThreadTime::default(); self.threads.len()];
        for sample in &self.samples {
            let running = &mut times[sample.thread.0 as usize].running;
            *running = running.saturating_add(sample.cpu_micros().saturating_mul(1_000));
        }
        let mut by_stack = HashMap::<(ThreadId, NodeId), WaitTotal>::default();
        for wait in &self.waits {
            let time = &mut times[wait.thread.0 as usize];
            let sum =
                if wait.cause == Cause::Unsampled { &mut time.running } else { &mut time.waiting };
            *sum = sum.saturating_add(wait.nanos());
            if wait.cause == Cause::Cpu {
                time.runnable = time.runnable.saturating_add(wait.nanos());
            }
            if matches!(wait.cause, Cause::Lock | Cause::Cpu) {
                continue;
            }
            let place = if wait.cause == Cause::Parked { NodeId::ROOT } else { wait.stack };
            let total = WaitTotal { nanos: wait.nanos(), count: wait.count.into() };
            by_stack.entry((wait.thread, place)).or_default().add(total);
        }
        let longest_child = self.longest_child_lifetimes();
        let mut by_place = HashMap::<_, WaitTotal>::default();
        for ((id, stack), total) in by_stack {
            // The stacks of one script line can differ in the order of script and native frames.
            let mut locations = self.stacks.ancestry(stack).map(|(_, location)| location);
            let line =
                locations.find(|&it| self.code.function_at(it).kind() == FunctionKind::Script);
            by_place.entry((id, line.ok_or(stack))).or_default().add(total);
        }
        for ((id, _), WaitTotal { nanos, count }) in by_place {
            let thread = self.thread(id);
            let time = &mut times[id.0 as usize];
            // A thread that spent much of its time waiting for a CPU is starved, and not idle.
            let blocked = time.waiting - time.runnable.min(time.waiting / 4);
            let is_only_place = nanos >= blocked / 10 * 9;
            time.is_idle |= if thread.tid == self.process(thread.process).pid.into() {
                // A supervisor's start-up and shutdown take a good part of a short recording.
                let supervised = longest_child.get(&thread.process).copied().unwrap_or(0);
                // A parent that wakes often is working with its child.
                let wakes_rarely = nanos / count.max(1) >= MIN_SUPERVISOR_WAIT_NANOS;
                time.running < time.waiting / 4
                    && supervised >= time.waiting / 4 * 3
                    && (is_only_place || (wakes_rarely && nanos >= blocked / 4 * 3))
            } else {
                time.running < time.waiting / 99 && is_only_place
            };
        }
        times
    }

    /// For each parent, the recorded nanoseconds of its longest-lived child.
    fn longest_child_lifetimes(&self) -> HashMap<ProcessId, u64> {
        let mut longest = HashMap::<ProcessId, u64>::default();
        let Some((first, last)) = self.info.time_range else { return longest };
        for child in self.processes.iter().filter(|process| process.is_confirmed) {
            let Some(parent) = child.parent else { continue };
            let start = child.start.unwrap_or(first);
            let nanos = child.end.unwrap_or(last).0.saturating_sub(start.0).max(0) as u64;
            longest.entry(parent).and_modify(|known| *known = nanos.max(*known)).or_insert(nanos);
        }
        longest
    }
}
