//! The source of waits where there are no perf events: it asks the scheduler's totals for each thread
//! every few milliseconds. The time that a thread has neither run nor been ready to is its waits.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::log::{Log, Wait};
use super::sight::{Blocked, Looker, Sight};
use super::stack::MAPS_PAUSE;
use crate::capture::waits::Cause;
use crate::record::{Recording, Source, now, procfs};

const PAUSE: Duration = Duration::from_millis(3);
/// With many threads it pauses this many times as long as a round takes.
const REST: u32 = 4;

pub struct Polled {
    threads: HashMap<(Pid, Tid), Thread>,
    next_round: Instant,
    looker: Looker,
    log: Log,
}

/// The scheduler's totals for a thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Totals {
    running: i64,
    runnable: i64,
    turns: i64,
}

#[derive(Default)]
struct Thread {
    /// As of the last round, and when that was.
    totals: Totals,
    time: Nanos,
    /// What is not accounted for: the totals of a thread that is not blocked lag behind.
    owed: i64,
    /// Given if it was blocked then.
    sight: Option<Blocked>,
    /// When to look once more, if its stack was cut. Its process's maps may not have been known yet.
    second_look: Option<Nanos>,
}

impl Default for Polled {
    fn default() -> Self {
        let mut looker = Looker::default();
        looker.stacks.maps_read = Some(HashMap::default());
        Self {
            threads: HashMap::default(),
            next_round: Instant::now(),
            looker,
            log: Log::default(),
        }
    }
}

impl Totals {
    fn read(pid: Pid, tid: Tid) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
        let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
        Some(Self {
            running: numbers.next()??,
            runnable: numbers.next()??,
            turns: numbers.next()??,
        })
    }
}

impl Polled {
    fn visit(
        &mut self,
        pid: Pid,
        tid: Tid,
        last: Option<Thread>,
        recording: &mut Recording,
    ) -> Result<Option<Thread>> {
        let (Some(totals), time) = (Totals::read(pid, tid), now()) else { return Ok(None) };
        let born = Nanos(time.0 - totals.running - totals.runnable);
        let last = last.unwrap_or(Thread { time: born, ..Thread::default() });
        let is_same_wait = last.sight.is_some() && totals == last.totals;
        let (sight, second_look) = match last.second_look {
            _ if !is_same_wait => {
                let sight = self.look(pid, tid, totals, recording)?;
                let is_cut = sight.iter().flat_map(|it| &it.stack).any(|stack| stack.is_cut);
                (sight, is_cut.then(|| Nanos(now().0 + MAPS_PAUSE)))
            }
            Some(due) if due < time => {
                (self.look(pid, tid, totals, recording)?.or(last.sight.clone()), None)
            }
            later => (last.sight.clone(), later),
        };

        let mut add = |from: i64, len: i64, count, cause, sight: Option<&Blocked>| {
            self.log.add(Wait {
                pid,
                tid,
                start: Nanos(from),
                end: Nanos(from + len),
                count,
                cause,
                sight,
                waker: None,
            });
        };
        let (elapsed, runnable) = (time.0 - last.time.0, totals.runnable - last.totals.runnable);
        add(time.0 - runnable, runnable, 0, Cause::Cpu, None);
        let mut owed = last.owed + elapsed - runnable - (totals.running - last.totals.running);
        // The wait that was seen last lasted about half of this time, and so has the one seen now.
        let share = if is_same_wait { owed } else { owed.min(elapsed) / 2 }.max(0);
        if let Some(before) = &last.sight {
            add(last.time.0, share, 0, before.cause, Some(before));
            owed -= share;
        }
        if let Some(new) = sight.as_ref().filter(|_| !is_same_wait) {
            let share = owed.min(elapsed / 2).max(0);
            add(time.0, 1, 1, new.cause, Some(new));
            add(time.0 - share, share, 0, new.cause, Some(new));
            add(time.0 - owed, owed - share, 0, Cause::Unknown, None);
            owed = owed.min(0);
        }
        Ok(Some(Thread { totals, time, owed, sight, second_look }))
    }

    fn look(
        &mut self,
        pid: Pid,
        tid: Tid,
        totals: Totals,
        recording: &mut Recording,
    ) -> Result<Option<Blocked>> {
        let known =
            recording.processes.known(pid).and_then(|it| Some(it.threads.get(&tid)?.name.clone()));
        if let Some(name) =
            procfs::thread_name(pid, tid).filter(|name| Some(name) != known.as_ref())
        {
            recording.processes.rename(&mut recording.writer, Stamp::new(now(), pid), tid, name)?;
        }
        Ok(match self.looker.look(pid, tid, recording)? {
            Sight::Blocked(blocked) if Totals::read(pid, tid) == Some(totals) => Some(blocked),
            _ => None,
        })
    }
}

impl Source for Polled {
    fn start(&mut self, recording: &mut Recording) -> Result<()> {
        let own = Pid(std::process::id() as i32);
        match Totals::read(own, own.into()) {
            Some(_) => Ok(()),
            None => recording.warn(
                "waits are missing: that takes perf events, or a kernel with /proc/PID/schedstat"
                    .into(),
            ),
        }
    }

    fn patience(&self) -> Option<Duration> {
        Some(self.next_round.saturating_duration_since(Instant::now()))
    }

    fn drain(&mut self, recording: &mut Recording) -> Result<()> {
        let start = Instant::now();
        if start < self.next_round {
            return Ok(());
        }
        let mut before = std::mem::take(&mut self.threads);
        for pid in recording.processes.running() {
            for tid in procfs::threads(pid) {
                let thread = self.visit(pid, tid, before.remove(&(pid, tid)), recording)?;
                self.threads.extend(thread.map(|thread| ((pid, tid), thread)));
            }
        }
        self.next_round = Instant::now() + PAUSE.max(REST * start.elapsed());
        Ok(())
    }

    fn flush(&mut self, recording: &mut Recording) -> Result<()> {
        self.log.write(recording)
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        self.next_round = Instant::now();
        self.drain(recording)?;
        self.flush(recording)
    }
}
