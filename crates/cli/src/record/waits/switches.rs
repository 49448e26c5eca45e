//! Follows each thread on and off the CPU by the kernel's records.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::log::{Log, Wait};
use super::sight::{Blocked, Looker, Sight};
use crate::capture::waits::Cause;
use crate::record::{Recording, now, procfs};

/// How long one round may look at blocked threads.
const LOOKING: Duration = Duration::from_micros(500);

pub struct Switches {
    /// The nanoseconds of CPU time that a sample stands for.
    period: i64,
    threads: HashMap<Tid, Thread>,
    /// Threads that may be blocked, and have not been looked at since.
    unseen: BTreeSet<Tid>,
    last_seen: Tid,
    /// All records from before this have been handled.
    horizon: Nanos,
    /// The names of wakers.
    names: HashMap<Option<Tid>, Arc<str>>,
    looker: Looker,
    log: Log,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Runnable,
    Blocked,
    /// It was there before the recording, and no record has told of it. Its first will.
    Unknown,
}

struct Thread {
    pid: Pid,
    state: State,
    /// When the state began, and up to when it is in the log.
    since: Nanos,
    logged: Nanos,
    /// With the time that it took, in which the thread must not have run.
    sight: Option<(Range<Nanos>, Blocked)>,
    woken: Option<(Nanos, Arc<str>)>,
    /// Time on the CPU that neither a sample nor the log stands for yet.
    unsampled: i64,
    is_introduced: bool,
}

impl Switches {
    /// How soon a wait should be looked at.
    pub const PATIENCE: Duration = Duration::from_millis(1);

    pub fn new(period: u64) -> Self {
        let (threads, unseen, names, looker, log) = Default::default();
        Self {
            period: period as i64,
            threads,
            unseen,
            last_seen: Tid(0),
            horizon: Nanos(0),
            names,
            looker,
            log,
        }
    }

    fn thread(&mut self, stamp: Stamp, tid: Tid, state: State) -> &mut Thread {
        self.threads.entry(tid).or_insert_with(|| Thread::new(stamp, state))
    }

    /// Takes in the threads of a process that is already running.
    pub fn adopt(&mut self, stamp: Stamp) {
        for tid in procfs::threads(stamp.pid) {
            self.thread(stamp, tid, State::Unknown);
            self.unseen.insert(tid);
        }
    }

    pub fn started(&mut self, stamp: Stamp, tid: Tid) {
        self.threads.insert(tid, Thread::new(stamp, State::Runnable));
    }

    /// A record shows that it is on a CPU.
    pub fn ran(&mut self, stamp: Stamp, tid: Tid, is_sample: bool) {
        let period = self.period;
        let thread = self.thread(stamp, tid, State::Running);
        thread.unsampled -= if is_sample { period } else { 0 };
        if thread.state == State::Unknown {
            thread.state = State::Running;
        }
    }

    pub fn switched_in(&mut self, stamp: Stamp, tid: Tid) {
        self.enter(stamp, tid, State::Running);
    }

    pub fn switched_out(&mut self, stamp: Stamp, tid: Tid, is_preempted: bool) {
        self.ran(stamp, tid, false);
        self.enter(stamp, tid, if is_preempted { State::Runnable } else { State::Blocked });
        if !is_preempted {
            self.unseen.insert(tid);
        }
    }

    fn enter(&mut self, stamp: Stamp, tid: Tid, state: State) {
        let thread = self.threads.entry(tid).or_insert_with(|| Thread::new(stamp, state));
        thread.account(tid, stamp.time, &mut self.log);
        (thread.state, thread.since, thread.woken) = (state, stamp.time, None);
    }

    /// `waker` is `None` for an interrupt.
    pub fn woken(
        &mut self,
        time: Nanos,
        tid: Tid,
        waker: Option<(Pid, Tid)>,
        recording: &mut Recording,
    ) {
        let Some(thread) =
            self.threads.get_mut(&tid).filter(|it| it.is_blocked() && it.woken.is_none())
        else {
            return;
        };
        let name = self.names.entry(waker.map(|(_, tid)| tid)).or_insert_with(|| {
            let Some((pid, tid)) = waker else { return "an interrupt".into() };
            let known = recording
                .processes
                .known(pid)
                .and_then(|it| Some(it.threads.get(&tid)?.name.clone()));
            let name = known.or_else(|| procfs::thread_name(pid, tid)).unwrap_or_default();
            format!("{name} ({tid})").into()
        });
        thread.woken = Some((time, name.clone()));
    }

    /// The thread that calls `exec` takes its process's id, and no record ends its own.
    pub fn execed(&mut self, stamp: Stamp, recording: &mut Recording) -> Result<()> {
        let others = self
            .threads
            .iter()
            .filter(|(tid, thread)| thread.pid == stamp.pid && tid.0 != stamp.pid.0);
        let others: Vec<Tid> = others.map(|(&tid, _)| tid).collect();
        self.ran(stamp, stamp.pid.into(), false);
        others.into_iter().try_for_each(|tid| self.ended(stamp, tid, recording))
    }

    pub fn renamed(&mut self, tid: Tid) {
        self.names.remove(&Some(tid));
    }

    pub fn ended(&mut self, stamp: Stamp, tid: Tid, recording: &mut Recording) -> Result<()> {
        self.ran(stamp, tid, false);
        let ended = self.threads.remove(&tid);
        ended
            .into_iter()
            .try_for_each(|mut thread| thread.flush(tid, stamp.time, 1, &mut self.log, recording))
    }

    /// Looks at blocked threads, in turn. All records from before `horizon` have been handled.
    pub fn look(&mut self, horizon: Nanos, recording: &mut Recording) -> Result<()> {
        self.horizon = horizon;
        let start = Instant::now();
        while start.elapsed() < LOOKING {
            let next =
                self.unseen.range(Tid(self.last_seen.0 + 1)..).next().or(self.unseen.first());
            let Some(&tid) = next else { break };
            self.last_seen = tid;
            self.unseen.remove(&tid);
            let Some(thread) = self.threads.get_mut(&tid).filter(|it| it.is_blocked()) else {
                continue;
            };
            let before = now();
            match self.looker.look(thread.pid, tid, recording)? {
                Sight::Blocked(blocked) => thread.sight = Some((before..now(), blocked)),
                // Only a recording of the whole system hears of a thread after its exit.
                Sight::Gone if !recording.processes.has_thread(thread.pid, tid) => {
                    _ = self.threads.remove(&tid)
                }
                Sight::Gone | Sight::Runnable => {}
            }
        }
        Ok(())
    }

    /// As [`flush`](Self::flush), and forgets what only that piece has the names for.
    pub fn end_piece(&mut self, recording: &mut Recording) -> Result<()> {
        self.flush(true, recording)?;
        self.looker = Looker::default();
        for (&tid, thread) in &mut self.threads {
            (thread.sight, thread.is_introduced) = (None, false);
            self.unseen.extend(thread.is_blocked().then_some(tid));
        }
        Ok(())
    }

    /// Writes all up to the horizon, waits that are still going on too.
    pub fn flush(&mut self, is_last: bool, recording: &mut Recording) -> Result<()> {
        self.names.clear();
        let least = if is_last { 1 } else { 4 * self.period + 1 };
        for (&tid, thread) in &mut self.threads {
            // One that was never seen blocked, and of which no record has told, has run all along.
            if thread.state == State::Unknown
                && thread.sight.is_none()
                && !self.unseen.contains(&tid)
            {
                thread.state = State::Running;
            }
            let awaits_sight = self.unseen.contains(&tid)
                || thread.sight.as_ref().is_some_and(|(span, _)| span.end > self.horizon);
            if is_last || !awaits_sight {
                thread.flush(tid, self.horizon, least, &mut self.log, recording)?;
            }
        }
        self.log.write(recording)
    }
}

impl Thread {
    fn new(Stamp { pid, time, .. }: Stamp, state: State) -> Self {
        Self {
            pid,
            state,
            since: time,
            logged: time,
            sight: None,
            woken: None,
            unsampled: 0,
            is_introduced: false,
        }
    }

    fn is_blocked(&self) -> bool {
        matches!(self.state, State::Blocked | State::Unknown)
    }

    /// It has stayed in its state until `end`.
    fn account(&mut self, tid: Tid, end: Nanos, log: &mut Log) {
        let (start, end) = (self.logged, end.max(self.logged));
        self.logged = end;
        if self.state == State::Running {
            self.unsampled += end.0 - start.0;
            return;
        }
        let sight =
            self.sight.as_ref().filter(|(span, _)| self.since <= span.start && span.end <= end);
        let sight = sight.filter(|_| self.is_blocked()).map(|(_, blocked)| blocked);
        let woke = match &self.woken {
            _ if self.state == State::Runnable => start,
            Some((time, _)) => (*time).clamp(start, end),
            None => end,
        };
        let (pid, count, waker) =
            (self.pid, (start <= self.since).into(), self.woken.as_ref().map(|(_, name)| name));
        let cause = sight.map_or(Cause::Unknown, |sight| sight.cause);
        log.add(Wait { pid, tid, start, end: woke, count, cause, sight, waker });
        log.add(Wait { pid, tid, start: woke, end, count, cause: Cause::Cpu, sight, waker: None });
    }

    /// Unsampled time goes into the log if it is at least `least`.
    fn flush(
        &mut self,
        tid: Tid,
        end: Nanos,
        least: i64,
        log: &mut Log,
        recording: &mut Recording,
    ) -> Result<()> {
        self.account(tid, end, log);
        if self.unsampled >= least {
            let start = Nanos(end.0 - std::mem::take(&mut self.unsampled));
            log.add(Wait {
                pid: self.pid,
                tid,
                start,
                end,
                count: 0,
                cause: Cause::Unsampled,
                sight: None,
                waker: None,
            });
        }
        if !std::mem::replace(&mut self.is_introduced, true) {
            recording.name_own_stack(Stamp::new(end, self.pid), tid, &mut Vec::new(), false)?;
        }
        Ok(())
    }
}
