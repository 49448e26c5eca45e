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
    /// Whether the thread ran for under 1% of its time, and did 90% of its waiting in one place or parked. Waiting
    /// for a lock does not count. The main thread of a process is idle only if it supervises child processes.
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
        let longest_child = self.longest_child_lifetimes();
        let mut nanos_by_place = HashMap::<_, u64>::default();
        for ((id, stack), nanos) in nanos_by_stack {
            // The stacks of one script line can differ in the order of script and native frames.
            let mut locations = self.stacks.ancestry(stack).map(|(_, location)| location);
            let line =
                locations.find(|&it| self.code.function_at(it).kind() == FunctionKind::Script);
            let in_place = nanos_by_place.entry((id, line.ok_or(stack))).or_default();
            *in_place = in_place.saturating_add(nanos);
        }
        for ((id, _), nanos) in nanos_by_place {
            let thread = self.thread(id);
            let time = &mut times[id.0 as usize];
            let is_quiet = if thread.tid == self.process(thread.process).pid.into() {
                // A supervisor runs while it starts up, which takes more than 1% of a short recording.
                let supervised = longest_child.get(&thread.process).copied().unwrap_or(0);
                time.running < time.waiting / 4 && supervised >= time.waiting / 4 * 3
            } else {
                time.running < time.waiting / 99
            };
            time.is_idle |= is_quiet && nanos >= time.waiting / 10 * 9;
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
