//! The CPU time of threads that are too brief to sample.
//!
//! Each new thread starts a full period, so one that ends sooner has no sample. But the kernel tells
//! the CPU time of each thread that ends. A thread that forks often misses samples too: the kernel
//! swaps its events with its child's, and the period that it had begun ends with the child.

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Stamp, Tid};

use crate::capture::extension::Unsampled;
use crate::record::Recording;

/// A thread is brief if it ran for fewer periods than this, for itself and for each child.
const FEW_PERIODS: u64 = 4;

pub struct BriefThreads {
    /// The kernel tells a thread's time on each of so many CPUs.
    cpus: usize,
    threads: HashMap<Tid, Thread>,
    /// By program, the nanoseconds by which samples have overstated its brief threads.
    excess: HashMap<String, u64>,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    samples: u64,
    children: u64,
    nanos: u64,
    counted_cpus: usize,
}

impl BriefThreads {
    pub fn new(cpus: usize) -> Option<Self> {
        (cpus > 0).then(|| Self { cpus, threads: HashMap::default(), excess: HashMap::default() })
    }

    pub fn sampled(&mut self, tid: Tid) {
        self.threads.entry(tid).or_default().samples += 1;
    }

    pub fn forked(&mut self, parent: Tid, child: Tid) {
        self.threads.entry(parent).or_default().children += 1;
        // An earlier thread of this id may have lost a count.
        self.threads.remove(&child);
    }

    pub fn counted(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        nanos: u64,
        recording: &mut Recording,
    ) -> Result<()> {
        let thread = self.threads.entry(tid).or_default();
        thread.nanos += nanos;
        thread.counted_cpus += 1;
        let Thread { samples, children, nanos, counted_cpus } = *thread;
        if counted_cpus < self.cpus {
            return Ok(());
        }
        self.threads.remove(&tid);
        let is_brief = (1..FEW_PERIODS * recording.period * (1 + children)).contains(&nanos);
        let Some(process) = recording.processes.known(stamp.pid).filter(|_| is_brief) else {
            return Ok(());
        };
        let excess = self.excess.remove(&process.program).unwrap_or(0);
        let credited = samples * recording.period + excess;
        if tid == stamp.pid.into() {
            recording.brief_processes.iter_mut().for_each(|all| all.push(stamp));
        }
        let Some(rest) = nanos.checked_sub(credited) else {
            self.excess.insert(process.program.clone(), credited - nanos);
            return Ok(());
        };
        process.introduce(&mut recording.writer, stamp, tid)?;
        let micros = u32::try_from(rest / 1_000).unwrap_or(u32::MAX);
        Unsampled { tid: tid.0, micros, is_exit: false }.write(&mut recording.writer, stamp)
    }
}
