//! Accounts for the CPU time of threads that are too short-lived to sample.
//!
//! Each new thread starts a full period, so a thread that exits sooner gets no sample. But the kernel
//! reports the CPU time of each thread that exits. A thread that forks often misses samples too: the
//! kernel swaps its events with its child's, and the period that it had begun ends with the child.

use anyhow::Result;
use foldhash::HashMap;
use syscap_capture::metadata::Unsampled;
use syscap_format::{Stamp, Tid};

use crate::context::SourceContext;

/// A thread is short-lived if it ran for fewer periods than this, for itself and for each child.
const MAX_PERIODS: u64 = 4;

pub struct ShortLivedThreads {
    /// The kernel reports a thread's time separately for each of this many CPUs.
    cpu_count: usize,
    threads: HashMap<Tid, ThreadUsage>,
    /// For each program, the nanoseconds by which samples have overstated its short-lived threads.
    excess: HashMap<String, u64>,
}

#[derive(Clone, Copy, Default)]
struct ThreadUsage {
    samples: u64,
    children: u64,
    nanos: u64,
    reported_cpus: usize,
}

impl ShortLivedThreads {
    pub fn new(cpu_count: usize) -> Self {
        Self { cpu_count, threads: HashMap::default(), excess: HashMap::default() }
    }

    pub fn note_sample(&mut self, tid: Tid) {
        self.threads.entry(tid).or_default().samples += 1;
    }

    pub fn note_fork(&mut self, parent: Tid, child: Tid) {
        self.threads.entry(parent).or_default().children += 1;
        // An earlier thread with this id is still here if one of its reports was lost.
        self.threads.remove(&child);
    }

    /// Adds an exited thread's time on one CPU. After the last CPU, this emits the time of a
    /// short-lived thread that its samples do not stand for.
    pub fn add_cpu_time(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        nanos: u64,
        context: &mut SourceContext,
    ) -> Result<()> {
        let usage = self.threads.entry(tid).or_default();
        usage.nanos += nanos;
        usage.reported_cpus += 1;
        let usage = *usage;
        if usage.reported_cpus < self.cpu_count {
            return Ok(());
        }
        self.threads.remove(&tid);

        let period = context.period();
        if !(1..MAX_PERIODS * period * (1 + usage.children)).contains(&usage.nanos) {
            return Ok(());
        }
        let Some(process) = context.processes().get(stamp.pid) else { return Ok(()) };
        let program = &process.data.program;
        let credited = usage.samples * period + self.excess.remove(program).unwrap_or(0);
        if credited > usage.nanos {
            self.excess.insert(program.clone(), credited - usage.nanos);
        }
        if tid == stamp.pid.into() {
            context.summary_mut().note_short_lived_exit(stamp);
        }
        let Some(unsampled) = usage.nanos.checked_sub(credited) else { return Ok(()) };
        context.announce_thread(stamp, tid)?;
        let micros = u32::try_from(unsampled / 1_000).unwrap_or(u32::MAX);
        context.emit_metadata(stamp, Unsampled { tid: tid.0, micros, is_exit: false })
    }
}
