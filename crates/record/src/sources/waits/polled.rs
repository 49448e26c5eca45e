//! The source of waits for recordings without perf events.
//!
//! It reads the scheduler's totals for each thread every few milliseconds. The time in which a
//! thread was neither running nor runnable is the time in which it was blocked.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::clock::{now, thread_cpu_time};
use syscap_base::procfs::{self, SchedStat};
use syscap_capture::waits::Cause;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::batcher::{Wait, WaitBatcher};
use super::holders::HolderPoll;
use super::inspector::{Inspection, ThreadInspector, ThreadSnapshot};
use super::stack::{BlockedStackWalker, MAPS_REFRESH_INTERVAL};
use crate::context::SourceContext;
use crate::source::Source;

const MIN_PAUSE: Duration = Duration::from_millis(3);
/// With many threads, the pause after a round is this many times the CPU time of a round. The cheaper of the last
/// two rounds counts, since a round that loads a binary's unwind tables is slow only once.
const PAUSE_FACTOR: u32 = 4;

pub struct PolledWaitSource {
    threads: HashMap<(Pid, Tid), ThreadPoll>,
    next_round: Instant,
    last_round_cost: Duration,
    inspector: ThreadInspector,
    batcher: WaitBatcher,
}

/// The result of polling a thread.
#[derive(Default)]
struct ThreadPoll {
    time: Nanos,
    totals: SchedStat,
    /// The nanoseconds that are not accounted for. The totals of a thread lag unless it is blocked.
    unaccounted: i64,
    /// The snapshot, if the thread was blocked.
    snapshot: Option<ThreadSnapshot>,
    /// When to inspect the thread again, if its stack was truncated. The mappings of its process
    /// may not have been known yet.
    retry_time: Option<Nanos>,
    holder_poll: Option<HolderPoll>,
}

impl PolledWaitSource {
    pub fn new() -> Self {
        Self {
            threads: HashMap::default(),
            next_round: Instant::now(),
            last_round_cost: Duration::ZERO,
            inspector: ThreadInspector::new(BlockedStackWalker::refreshing_maps()),
            batcher: WaitBatcher::default(),
        }
    }

    /// Polls a thread, and adds its waits since the `last` poll. Returns `None` if it has exited.
    fn poll_thread(
        &mut self,
        pid: Pid,
        tid: Tid,
        last: Option<ThreadPoll>,
        context: &mut SourceContext,
    ) -> Result<Option<ThreadPoll>> {
        let Some(totals) = procfs::schedstat(pid, tid) else { return Ok(None) };
        let time = now();
        let last = last.unwrap_or_else(|| {
            let process = context.processes().get(pid).filter(|_| tid == pid.into());
            let fork_time = process.and_then(|process| process.data.recent_fork_time());
            let time = fork_time.unwrap_or(Nanos(time.0 - totals.running - totals.runnable));
            ThreadPoll { time, ..ThreadPoll::default() }
        });
        let is_same_wait = last.snapshot.is_some() && totals == last.totals;

        let mut poll = ThreadPoll { time, totals, ..ThreadPoll::default() };
        if !is_same_wait {
            poll.snapshot = self.take_snapshot(pid, tid, totals, context)?;
            let stack = poll.snapshot.as_ref().and_then(|snapshot| snapshot.stack.as_ref());
            // A wait is resolved at its end, which must follow the mappings that its snapshot has read.
            if stack.is_some() {
                poll.time = now();
            }
            if stack.is_some_and(|stack| stack.user.is_truncated()) {
                poll.retry_time = Some(Nanos(now().0 + MAPS_REFRESH_INTERVAL));
            }
        } else if last.retry_time.is_some_and(|retry_time| retry_time < time) {
            poll.snapshot =
                self.take_snapshot(pid, tid, totals, context)?.or(last.snapshot.clone());
        } else {
            poll.snapshot = last.snapshot.clone();
            poll.retry_time = last.retry_time;
        }
        if let Some(blocker) = poll.snapshot.as_ref().and_then(|snapshot| snapshot.blocker) {
            poll.holder_poll = last.holder_poll.filter(|_| is_same_wait);
            if let Some(hold) =
                self.inspector.futexes.poll(pid, tid, blocker, time, &mut poll.holder_poll)
            {
                self.batcher.add_hold(pid, hold);
            }
        }
        poll.unaccounted = self.add_waits(pid, tid, &last, &poll, is_same_wait);
        Ok(Some(poll))
    }

    /// Adds the waits between two polls. Returns the nanoseconds that remain unaccounted for.
    fn add_waits(
        &mut self,
        pid: Pid,
        tid: Tid,
        last: &ThreadPoll,
        poll: &ThreadPoll,
        is_same_wait: bool,
    ) -> i64 {
        let mut add = |start: i64, nanos: i64, count, cause, snapshot: Option<&ThreadSnapshot>| {
            let end = Nanos(start + nanos);
            let start = Nanos(start);
            self.batcher.add(Wait { pid, tid, start, end, count, cause, snapshot, waker: None });
        };
        let time = poll.time.0;
        let elapsed = time - last.time.0;
        let running = poll.totals.running - last.totals.running;
        let runnable = poll.totals.runnable - last.totals.runnable;
        add(time - runnable, runnable, 0, Cause::Cpu, None);

        // If the thread ran in between, the previous wait and the current one each get about half.
        let mut blocked = last.unaccounted + elapsed - runnable - running;
        if let Some(previous) = &last.snapshot {
            let share = if is_same_wait { blocked } else { blocked.min(elapsed) / 2 }.max(0);
            add(last.time.0, share, 0, previous.cause, Some(previous));
            blocked -= share;
        }
        if let Some(current) = &poll.snapshot
            && !is_same_wait
        {
            let share = blocked.min(elapsed / 2).max(0);
            // This nanosecond carries the count, since the share may be empty.
            add(time, 1, 1, current.cause, Some(current));
            // The reader estimates that the rest belongs to the wait that follows it without a gap.
            add(time - blocked, blocked - share, 0, Cause::Unknown, None);
            add(time - share, share, 0, current.cause, Some(current));
            blocked = blocked.min(0);
        }
        blocked
    }

    /// Returns a snapshot if the thread is blocked, and has not run since its `totals` were read.
    fn take_snapshot(
        &mut self,
        pid: Pid,
        tid: Tid,
        totals: SchedStat,
        context: &mut SourceContext,
    ) -> Result<Option<ThreadSnapshot>> {
        if let Some(name) = procfs::thread_name(pid, tid)
            && context.processes().thread_name(pid, tid) != Some(&name)
        {
            context.update_processes().rename_thread(Stamp::new(now(), pid), tid, name)?;
        }
        let Inspection::Blocked(snapshot) = self.inspector.inspect(pid, tid, context)? else {
            return Ok(None);
        };
        Ok((procfs::schedstat(pid, tid) == Some(totals)).then(|| snapshot.into_complete()))
    }
}

impl Source for PolledWaitSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        let own_pid = Pid(std::process::id() as i32);
        if procfs::schedstat(own_pid, own_pid.into()).is_none() {
            context.warn(
                "waits are missing: recording them needs perf events, or a kernel with \
                 /proc/PID/schedstat",
            )?;
        }
        Ok(())
    }

    fn poll_timeout(&self) -> Option<Duration> {
        Some(self.next_round.saturating_duration_since(Instant::now()))
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        if Instant::now() < self.next_round {
            return Ok(());
        }
        let start = thread_cpu_time();
        let mut last_polls = std::mem::take(&mut self.threads);
        for pid in context.processes().running() {
            for tid in procfs::threads(pid) {
                let last = last_polls.remove(&(pid, tid));
                if let Some(poll) = self.poll_thread(pid, tid, last, context)? {
                    self.threads.insert((pid, tid), poll);
                }
            }
        }
        let previous_cost = std::mem::replace(&mut self.last_round_cost, thread_cpu_time() - start);
        let pause = PAUSE_FACTOR * previous_cost.min(self.last_round_cost);
        self.next_round = Instant::now() + MIN_PAUSE.max(pause);
        Ok(())
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        self.batcher.emit(context)
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        self.next_round = Instant::now();
        self.drain(context)?;
        self.flush(context)
    }
}
