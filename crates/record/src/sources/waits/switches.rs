//! The source of waits that follows each thread on and off the CPU by the kernel's context switches.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::procfs;
use syscap_capture::waits::{ThreadChange, Waker};
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::batcher::WaitBatcher;
use super::inspector::{Inspection, ThreadInspector};
use super::stack::BlockedStackWalker;
use super::timeline::{State, ThreadTimeline};
use crate::context::SourceContext;
use crate::source::Source;
use crate::sources::scheduler::{SchedulerEvent, SchedulerObserver, SharedObserver};

/// How soon a thread should be inspected after it blocks.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The limit on the time that one round spends inspecting threads.
const INSPECTION_BUDGET: Duration = Duration::from_micros(500);
/// The limit on the polls of holders in one round.
const MAX_HOLDER_POLLS: usize = 32;
/// While a recording goes on, unsampled CPU time is emitted only if it exceeds this many periods.
const MIN_UNSAMPLED_PERIODS: i64 = 4;

/// This source must be drained after the sources that report to its observer.
pub struct SwitchWaitSource {
    tracker: Rc<RefCell<SwitchTracker>>,
    inspector: ThreadInspector,
}

impl SwitchWaitSource {
    /// `has_all_mappings` says whether perf reports the mappings of the recorded processes.
    pub fn new(has_all_mappings: bool) -> Self {
        let walker = if has_all_mappings {
            BlockedStackWalker::new()
        } else {
            BlockedStackWalker::refreshing_maps()
        };
        Self { tracker: Rc::default(), inspector: ThreadInspector::new(walker) }
    }

    /// Sets the nanoseconds of CPU time that a sample stands for. By default, it stands for none.
    pub fn set_period(&mut self, period: u64) {
        self.tracker.borrow_mut().period = period as i64;
    }

    pub fn observer(&self) -> SharedObserver {
        self.tracker.clone()
    }
}

impl Source for SwitchWaitSource {
    fn poll_timeout(&self) -> Option<Duration> {
        Some(POLL_INTERVAL)
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        let mut tracker = self.tracker.borrow_mut();
        tracker.inspect_blocked(&mut self.inspector, context)?;
        tracker.poll_holders(&mut self.inspector);
        Ok(())
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        self.tracker.borrow_mut().flush(false, context)
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.tracker.borrow_mut().end_segment(context)
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        self.drain(context)?;
        self.tracker.borrow_mut().flush(true, context)
    }
}

#[derive(Default)]
struct SwitchTracker {
    period: i64,
    threads: HashMap<Tid, ThreadTimeline>,
    /// The threads that exited since the last flush. The signal sampler may still deliver their samples.
    exited: Vec<ThreadTimeline>,
    /// The threads that may be waiting for a mutex or joining a thread, in the order of their next poll.
    held_up: VecDeque<Tid>,
    /// The threads that may have blocked since they were last inspected.
    uninspected: BTreeSet<Tid>,
    last_inspected: i32,
    /// All scheduler events from before this time have been observed.
    horizon: Nanos,
    /// The cached wakers. `None` stands for an interrupt.
    wakers: HashMap<Option<Tid>, Waker>,
    batcher: WaitBatcher,
}

impl SchedulerObserver for SwitchTracker {
    fn observe(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        event: SchedulerEvent,
        context: &mut SourceContext,
    ) -> Result<()> {
        match event {
            SchedulerEvent::Adopted => {
                timeline(&mut self.threads, stamp, tid, State::Unknown);
                self.uninspected.insert(tid);
            }
            SchedulerEvent::Created { creator } => {
                self.batcher.add_thread_change(
                    stamp.pid,
                    ThreadChange { tid, time: stamp.time, creator: Some(creator) },
                );
                self.threads.insert(tid, ThreadTimeline::new(stamp, tid, State::Runnable));
            }
            SchedulerEvent::SwitchedIn => {
                let thread = timeline(&mut self.threads, stamp, tid, State::Running);
                thread.enter(State::Running, stamp.time, &mut self.batcher);
            }
            SchedulerEvent::SwitchedOut { is_preempted } => {
                let state = if is_preempted { State::Runnable } else { State::Blocked };
                let thread = running_timeline(&mut self.threads, stamp, tid);
                thread.enter(state, stamp.time, &mut self.batcher);
                if !is_preempted {
                    self.uninspected.insert(tid);
                }
            }
            SchedulerEvent::Woken { waker } => self.wake(stamp.time, tid, waker, context),
            SchedulerEvent::Sampled => {
                running_timeline(&mut self.threads, stamp, tid).note_sample(self.period);
            }
            SchedulerEvent::SampledInside { periods } => {
                let mut candidates =
                    self.threads.get_mut(&tid).into_iter().chain(self.exited.iter_mut().rev());
                if let Some(thread) = candidates.find(|thread| thread.tid == tid) {
                    thread.note_sample(periods as i64 * self.period);
                }
            }
            SchedulerEvent::Renamed => {
                self.wakers.remove(&Some(tid));
            }
            SchedulerEvent::Execed => self.exec(stamp, context)?,
            SchedulerEvent::Exited => self.exit(stamp, tid, context)?,
        }
        Ok(())
    }

    fn advance_horizon(&mut self, horizon: Nanos) {
        self.horizon = horizon;
    }
}

impl SwitchTracker {
    fn wake(&mut self, time: Nanos, tid: Tid, waker: Option<(Pid, Tid)>, context: &SourceContext) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if thread.may_be_blocked() && thread.wakeup.is_none() {
            let tid = waker.map(|(_, tid)| tid);
            let waker = self
                .wakers
                .entry(tid)
                .or_insert_with(|| Waker { name: waker_name(waker, context).into(), tid });
            thread.wakeup = Some((time, waker.clone()));
        }
    }

    /// The thread that calls `exec` takes over its process's id, and no event ends its old id.
    fn exec(&mut self, stamp: Stamp, context: &mut SourceContext) -> Result<()> {
        let main_tid = Tid::from(stamp.pid);
        running_timeline(&mut self.threads, stamp, main_tid);
        let siblings = self.threads.iter().filter(|(_, thread)| thread.pid == stamp.pid);
        let others: Vec<Tid> =
            siblings.map(|(&tid, _)| tid).filter(|&tid| tid != main_tid).collect();
        for tid in others {
            self.exit(stamp, tid, context)?;
        }
        Ok(())
    }

    fn exit(&mut self, stamp: Stamp, tid: Tid, context: &mut SourceContext) -> Result<()> {
        let thread = running_timeline(&mut self.threads, stamp, tid);
        thread.account_until(stamp.time, &mut self.batcher);
        announce(thread, tid, stamp.time, context)?;
        self.batcher
            .add_thread_change(stamp.pid, ThreadChange { tid, time: stamp.time, creator: None });
        self.exited.extend(self.threads.remove(&tid));
        Ok(())
    }

    /// Inspects blocked threads in round-robin order, until the budget is used up.
    fn inspect_blocked(
        &mut self,
        inspector: &mut ThreadInspector,
        context: &mut SourceContext,
    ) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < INSPECTION_BUDGET {
            let mut later = self.uninspected.range(Tid(self.last_inspected + 1)..);
            let Some(&tid) = later.next().or(self.uninspected.first()) else { break };
            self.last_inspected = tid.0;
            self.uninspected.remove(&tid);
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            if !thread.may_be_blocked() {
                continue;
            }
            match inspector.inspect(thread.pid, tid, context)? {
                Inspection::Blocked(snapshot) => {
                    if snapshot.user.blocker.is_some()
                        && !std::mem::replace(&mut thread.is_held_up, true)
                    {
                        self.held_up.push_front(tid);
                    }
                    thread.snapshot = Some(snapshot);
                }
                // Only a recording of the whole system gets events for a thread after its exit.
                Inspection::Exited
                    if context.processes().thread_name(thread.pid, tid).is_none() =>
                {
                    self.threads.remove(&tid);
                }
                Inspection::Exited | Inspection::Runnable => {}
            }
        }
        Ok(())
    }

    fn poll_holders(&mut self, inspector: &mut ThreadInspector) {
        for _ in 0..self.held_up.len().min(MAX_HOLDER_POLLS) {
            let next = self.held_up.pop_front().and_then(|tid| self.threads.get_mut(&tid));
            let Some(thread) = next else { continue };
            thread.is_held_up = thread.poll_holder(&mut inspector.futexes, &mut self.batcher);
            if thread.is_held_up {
                self.held_up.push_back(thread.tid);
            }
        }
    }

    /// Flushes everything, and drops the snapshots, since only the ending segment has their symbols.
    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.flush(true, context)?;
        for (&tid, thread) in &mut self.threads {
            thread.snapshot = None;
            thread.is_announced = false;
            if thread.may_be_blocked() {
                self.uninspected.insert(tid);
            }
        }
        Ok(())
    }

    /// Emits the waits up to the horizon, including those that are still going on. Unless this
    /// `is_last`, a thread is left out while its snapshot is missing or not yet known to be valid.
    fn flush(&mut self, is_last: bool, context: &mut SourceContext) -> Result<()> {
        self.wakers.clear();
        for mut thread in self.exited.drain(..) {
            thread.add_unsampled(1, &mut self.batcher);
        }
        let min_unsampled = if is_last { 1 } else { MIN_UNSAMPLED_PERIODS * self.period + 1 };
        for (&tid, thread) in &mut self.threads {
            let is_uninspected = self.uninspected.contains(&tid);
            // An adopted thread that was not found blocked, and has had no event, ran all along.
            if thread.snapshot.is_none() && !is_uninspected {
                thread.note_running();
            }
            let awaits_snapshot = is_uninspected
                || thread
                    .snapshot
                    .as_ref()
                    .is_some_and(|snapshot| snapshot.span.end > self.horizon);
            if is_last || !awaits_snapshot {
                thread.account_until(self.horizon, &mut self.batcher);
                thread.add_unsampled(min_unsampled, &mut self.batcher);
                announce(thread, tid, self.horizon, context)?;
            }
        }
        self.batcher.emit(context)
    }
}

/// The timeline of a thread, which starts in `state` if the thread is new.
fn timeline(
    threads: &mut HashMap<Tid, ThreadTimeline>,
    stamp: Stamp,
    tid: Tid,
    state: State,
) -> &mut ThreadTimeline {
    threads.entry(tid).or_insert_with(|| ThreadTimeline::new(stamp, tid, state))
}

/// The timeline of a thread that an event shows to be on a CPU.
fn running_timeline(
    threads: &mut HashMap<Tid, ThreadTimeline>,
    stamp: Stamp,
    tid: Tid,
) -> &mut ThreadTimeline {
    let thread = timeline(threads, stamp, tid, State::Running);
    thread.note_running();
    thread
}

fn announce(
    thread: &mut ThreadTimeline,
    tid: Tid,
    time: Nanos,
    context: &mut SourceContext,
) -> Result<()> {
    if !thread.is_announced {
        thread.is_announced = true;
        context.announce_thread(Stamp::new(time, thread.pid), tid)?;
    }
    Ok(())
}

fn waker_name(waker: Option<(Pid, Tid)>, context: &SourceContext) -> String {
    let Some((pid, tid)) = waker else { return "an interrupt".into() };
    let tracked = context.processes().thread_name(pid, tid).map(str::to_owned);
    let name = tracked.or_else(|| procfs::thread_name(pid, tid)).unwrap_or_default();
    format!("{name} ({tid})")
}

#[cfg(test)]
mod tests {
    use SchedulerEvent::{Created, Exited, Sampled, SwitchedIn, SwitchedOut, Woken};
    use syscap_capture::waits::Cause;

    use super::super::inspector::{ThreadSnapshot, TimedSnapshot};
    use super::*;
    use crate::fake_sink::{self, PID, at};

    const BLOCKED: SchedulerEvent = SwitchedOut { is_preempted: false };
    const PREEMPTED: SchedulerEvent = SwitchedOut { is_preempted: true };

    /// Replays the events of one thread, with a period of 10 ns. The thread has a snapshot that
    /// shows a lock, which was taken during `span`. Returns the cause, start and length of each wait.
    fn replay(events: &[(i64, SchedulerEvent)], span: [i64; 2]) -> Vec<(Cause, i64, u64)> {
        let mut fake = fake_sink::context();
        let mut tracker = SwitchTracker { period: 10, ..SwitchTracker::default() };
        for &(time, event) in events {
            tracker.observe(at(time, PID), PID.into(), event, fake.as_dyn()).unwrap();
            if let Some(thread) = tracker.threads.get_mut(&PID.into()) {
                let user = ThreadSnapshot { cause: Cause::Lock, stack: None, blocker: None };
                thread.snapshot = Some(TimedSnapshot {
                    span: Nanos(span[0])..Nanos(span[1]),
                    user,
                    with_kernel: None,
                });
            }
        }
        tracker.flush(true, fake.as_dyn()).unwrap();
        fake.sink_mut().waits.iter().map(|wait| (wait.cause, wait.start.0, wait.nanos)).collect()
    }

    #[test]
    fn samples_and_waits_add_up_to_the_life_of_a_thread() {
        let events = [
            (0, Created { creator: Tid(1) }),
            (5, SwitchedIn),
            (15, Sampled),
            (20, BLOCKED),
            (70, Woken { waker: None }),
            (80, SwitchedIn),
            (85, PREEMPTED),
            (95, SwitchedIn),
            (100, Exited),
        ];
        let expected = [
            (Cause::Cpu, 0, 5),
            (Cause::Lock, 20, 50),
            (Cause::Cpu, 70, 10),
            (Cause::Cpu, 85, 10),
            (Cause::Unsampled, 85, 15),
        ];
        assert_eq!(replay(&events, [30, 40]), expected);
    }

    #[test]
    fn a_snapshot_is_discarded_if_the_thread_ran_while_it_was_taken() {
        let events = [(0, BLOCKED), (35, SwitchedIn), (36, BLOCKED), (50, SwitchedIn)];
        assert_eq!(
            replay(&events, [30, 40])[..2],
            [(Cause::Unknown, 0, 35), (Cause::Unknown, 36, 14)]
        );
        assert_eq!(
            replay(&events, [37, 40])[..2],
            [(Cause::Unknown, 0, 35), (Cause::Lock, 36, 14)]
        );
    }
}
