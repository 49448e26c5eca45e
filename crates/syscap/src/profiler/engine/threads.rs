//! Keeps a timer on each thread that is to be sampled.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use syscap_inproc::sampler::{Plan, Slot};
use syscap_inproc::sys::pid;
use syscap_rt::agent::OWN_SIGNAL;

use super::signals::{THREAD_NAME, TIMERS};

const MAX_THREADS: usize = 1 << 16;

pub struct Threads {
    plan: Plan,
    takes_all: bool,
    /// Without a slot for one that is not sampled.
    known: BTreeMap<i32, Option<&'static Slot>>,
    /// For the reader of the capture.
    pub warnings: BTreeSet<String>,
}

impl Threads {
    pub fn new(plan: Plan, takes_all: bool) -> Self {
        Self { plan, takes_all, known: BTreeMap::new(), warnings: BTreeSet::new() }
    }

    pub fn add(&mut self, tid: i32) {
        if self.known.get(&tid).is_some_and(Option::is_some) {
            return;
        }
        let slot = Slot::take(self.plan, MAX_THREADS).filter(|slot| {
            // SAFETY: the slot has just been taken.
            let is_started = unsafe { slot.start(tid, OWN_SIGNAL, || true) };
            if !is_started {
                slot.release();
            }
            is_started
        });
        if slot.is_none() && is_alive(tid) {
            self.warnings
                .insert("a thread is not sampled: it could get no timer; see `ulimit -i`".into());
        }
        self.known.insert(tid, slot);
    }

    /// Adds the threads that are new, and lets go of those that have ended.
    pub fn follow(&mut self) {
        let listed = if self.takes_all { list() } else { Ok(BTreeSet::new()) };
        let listed = listed.unwrap_or_else(|error| {
            self.warnings
                .insert(format!("threads may be missing: cannot list /proc/self/task: {error}"));
            BTreeSet::new()
        });
        self.known.retain(|tid, slot| {
            // A listing may skip a thread while others end.
            let is_alive = listed.contains(tid) || is_alive(*tid);
            slot.filter(|_| !is_alive).into_iter().for_each(Slot::release);
            is_alive
        });
        let new: Vec<i32> =
            listed.into_iter().filter(|tid| !self.known.contains_key(tid)).collect();
        for tid in new {
            if is_ours(tid) { _ = self.known.insert(tid, None) } else { self.add(tid) }
        }
    }

    /// Warns of threads at which the timers' signal waits in vain.
    pub fn warn_of_blocked_signal(&mut self) {
        let has_signal = |tid, set| {
            let set = status(tid, set).and_then(|set| u64::from_str_radix(&set, 16).ok());
            set.is_some_and(|set| set & TIMERS != 0)
        };
        let blocks = |tid| has_signal(tid, "SigPnd") && has_signal(tid, "SigBlk");
        let suspects = self.known.iter().filter(|&(&tid, slot)| {
            // The handler blocks the signal too, and may start or end between two checks.
            let is_outside = || slot.is_some_and(|it| !it.is_in_use());
            blocks(tid) && is_outside() && blocks(tid) && is_outside()
        });
        // Named once, since a pool has many.
        for name in suspects.filter_map(|(&tid, _)| status(tid, "Name")).take(3) {
            self.warnings.insert(format!(
                "the thread {name} is not sampled: it blocks signal {OWN_SIGNAL}, which adding it to the profiler would undo"
            ));
        }
    }

    /// No timer is left afterwards.
    pub fn clear(&mut self) {
        let slots = std::mem::take(&mut self.known).into_values().flatten().collect::<Vec<_>>();
        slots.iter().for_each(|slot| slot.stop_timer());
        slots.into_iter().for_each(Slot::release);
    }
}

/// It changes when the number of threads does.
pub fn count() -> u64 {
    fs::metadata("/proc/self/task").map_or(0, |folder| folder.nlink())
}

/// The main thread stays listed if it ends before the others.
pub fn only_ours_are_left() -> bool {
    status(pid(), "State").is_some_and(|state| state.starts_with('Z'))
        && list().is_ok_and(|all| all.iter().all(|&tid| tid == pid() || is_ours(tid)))
}

fn is_ours(tid: i32) -> bool {
    status(tid, "Name").as_deref() == Some(THREAD_NAME)
}

fn list() -> io::Result<BTreeSet<i32>> {
    let entries = fs::read_dir("/proc/self/task")?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

pub fn is_alive(tid: i32) -> bool {
    // SAFETY: signal 0 is not sent.
    unsafe { libc::syscall(libc::SYS_tgkill, pid(), tid, 0) == 0 }
}

fn status(tid: i32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/self/task/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(":\t")?.to_owned()))
}
