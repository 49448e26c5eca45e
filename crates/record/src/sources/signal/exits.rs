//! Finds out when sampled processes exit, which nothing reports without perf.
//!
//! A process abandons its main ring when it exits, when it executes another program, and when its
//! main thread exits before the others. The ring does not say which happened, and an exit shows in
//! `/proc` only a moment later. So a process counts as exited once it is gone from `/proc` and all
//! its rings have been read.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_format::{Nanos, Pid, Stamp};

use crate::context::SourceContext;

/// For this long after it abandons a ring, a process is checked in every round.
const FREQUENT_CHECK_DURATION: Nanos = Nanos(250_000_000);

#[derive(Default)]
pub struct ExitWatcher {
    watched: HashMap<Pid, WatchedProcess>,
}

/// A process that has abandoned its main ring, and has not sent another in its place.
struct WatchedProcess {
    /// When the process last abandoned a ring.
    last_ring_time: Nanos,
    /// When the process was first found to be gone.
    gone_time: Option<Nanos>,
}

impl ExitWatcher {
    pub fn watch(&mut self, pid: Pid) {
        self.watched.insert(pid, WatchedProcess { last_ring_time: now(), gone_time: None });
    }

    /// Notes that a thread other than the main one has exited. It may have been the last thread.
    pub fn note_thread_exit(&mut self, pid: Pid) {
        if let Some(process) = self.watched.get_mut(&pid) {
            process.last_ring_time = now();
        }
    }

    /// Stops watching a process, because its next program has sent a main ring.
    pub fn forget(&mut self, pid: Pid) {
        self.watched.remove(&pid);
    }

    /// Checks which processes are gone: those that abandoned a ring lately, or else all of them.
    pub fn poll(&mut self, checks_all: bool) {
        let time = now();
        for (&pid, process) in &mut self.watched {
            let is_due =
                checks_all || time.0 - process.last_ring_time.0 < FREQUENT_CHECK_DURATION.0;
            if process.gone_time.is_none() && is_due && !procfs::is_running(pid) {
                process.gone_time = Some(now());
            }
        }
    }

    /// Whether any process is gone, and so may be ready for [`emit_exits`](Self::emit_exits).
    pub fn has_candidates(&self) -> bool {
        self.watched.values().any(|process| process.gone_time.is_some())
    }

    /// Emits the exits that are certain. `pids_with_rings` must account for every ring that was
    /// sent before the last poll.
    pub fn emit_exits(
        &mut self,
        pids_with_rings: &HashSet<Pid>,
        context: &mut SourceContext,
    ) -> Result<()> {
        let exited = self.watched.extract_if(|pid, process| {
            process.gone_time.is_some() && !pids_with_rings.contains(pid)
        });
        for (pid, process) in exited {
            if let Some(time) = process.gone_time
                && context.processes().is_running(pid)
            {
                context.update_processes().exit(Stamp::new(time, pid))?;
            }
        }
        Ok(())
    }
}
