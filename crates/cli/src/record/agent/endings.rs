//! Finds when sampled processes end, which nothing reports without perf.
//!
//! A process gives up its first ring when it exits, when it runs another program, and when its main
//! thread ends before the others. The ring does not tell which, and an exit shows in `/proc` only a
//! moment later. So a process has ended once it is gone and all of its rings have been read.

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Stamp};

use crate::record::{Recording, now, procfs};

/// For this long after its ring, a process is looked for at every chance.
const WATCHED_CLOSELY: Nanos = Nanos(250_000_000);

#[derive(Default)]
pub struct Endings {
    unheard: HashMap<Pid, Unheard>,
}

/// A process that has given up its first ring, and brought no other in its place.
struct Unheard {
    since: Nanos,
    gone_by: Option<Nanos>,
}

impl Endings {
    pub fn watch(&mut self, pid: Pid) {
        self.unheard.insert(pid, Unheard { since: now(), gone_by: None });
    }

    /// One of its other threads has ended, which may have been the last.
    pub fn watch_closely(&mut self, pid: Pid) {
        self.unheard.entry(pid).and_modify(|it| it.since = now());
    }

    /// For a process whose next program has brought a first ring.
    pub fn forget(&mut self, pid: Pid) {
        self.unheard.remove(&pid);
    }

    /// Returns whether any is gone. Those that have been unheard for long count only `with_all`.
    pub fn look(&mut self, with_all: bool) -> bool {
        let time = now();
        for (&pid, it) in self.unheard.iter_mut().filter(|(_, it)| it.gone_by.is_none()) {
            let is_due = with_all || time.0 - it.since.0 < WATCHED_CLOSELY.0;
            it.gone_by = (is_due && !procfs::is_running(pid)).then(now);
        }
        self.unheard.values().any(|it| it.gone_by.is_some())
    }

    /// Writes the exits that are sure. `has_ring` knows every ring that was sent before the last look.
    pub fn write(
        &mut self,
        has_ring: impl Fn(Pid) -> bool,
        recording: &mut Recording,
    ) -> Result<()> {
        let ended = self.unheard.extract_if(|&pid, it| it.gone_by.is_some() && !has_ring(pid));
        for (pid, time) in ended.filter_map(|(pid, it)| Some((pid, it.gone_by?))) {
            if recording.processes.is_running(pid) {
                recording.processes.exit(&mut recording.writer, Stamp::new(time, pid))?;
            }
        }
        Ok(())
    }
}
