//! Estimates how long the target waited for a CPU, so that a report can tell a busy machine from a program
//! that blocks.
//!
//! The scheduler keeps that total only for each live thread. So this polls some threads now and then, and
//! scales their total by the target's CPU time.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::procfs::{self, SchedStat};
use syscap_format::Tid;

use crate::context::SourceContext;
use crate::source::Source;

const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
const MAX_THREADS: usize = 128;

pub struct RunQueueSource {
    totals: HashMap<Tid, SchedStat>,
    interval: Duration,
    next_poll: Instant,
}

impl RunQueueSource {
    pub fn new() -> Self {
        Self {
            totals: HashMap::default(),
            interval: FIRST_INTERVAL,
            next_poll: Instant::now() + FIRST_INTERVAL,
        }
    }

    /// Returns the time that threads have run and waited for a CPU since the last poll.
    fn poll(&mut self, context: &SourceContext) -> SchedStat {
        let earlier = std::mem::take(&mut self.totals);
        let mut change = SchedStat::default();
        let processes = context.processes().running().into_iter();
        let threads =
            processes.flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid)));
        for (pid, tid) in threads.take(MAX_THREADS) {
            let Some(totals) = procfs::schedstat(pid, tid) else { continue };
            let before = earlier.get(&tid).copied().unwrap_or_default();
            change.running += totals.running - before.running;
            change.runnable += totals.runnable - before.runnable;
            self.totals.insert(tid, totals);
        }
        change
    }
}

impl Source for RunQueueSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        self.poll(context);
        Ok(())
    }

    fn poll_timeout(&self) -> Option<Duration> {
        Some(self.next_poll.saturating_duration_since(Instant::now()))
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        if Instant::now() >= self.next_poll {
            let change = self.poll(context);
            context.summary_mut().add_polled_time(change);
            self.next_poll = Instant::now() + self.interval;
            self.interval = (2 * self.interval).min(MAX_INTERVAL);
        }
        Ok(())
    }
}
