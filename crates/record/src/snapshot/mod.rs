//! Takes the current stack of every thread of some processes, for `syscap stacks`.
//!
//! A blocked thread is read through `/proc`, and is not touched. A [`running`] thread is stopped for a moment.
//! The result is a capture in which each thread has one
//! short wait, so that it is symbolized and shown like any other.

mod access;
mod running;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use syscap_base::clock::now;
use syscap_base::procfs::{self, SchedStat};
use syscap_capture::metadata::RecordingInfo;
use syscap_capture::waits::{Cause, HoldRecord, WaitStack};
use syscap_capture::{Frame, Sink, StackBuf};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_symbols::StackWalker;

use crate::context::{MAX_DEPTH, SourceContext, global_stamp};
use crate::sources::waits::{
    BlockedStackWalker, Inspection, ThreadInspector, ThreadSnapshot, Wait, WaitBatcher,
};
use running::RunningThread;

/// How long the running threads get to reach a point at which they can be read.
const TIME_LIMIT: Duration = Duration::from_millis(500);
const MAX_PROBES: usize = 256;
const PAUSE: Duration = Duration::from_millis(1);
const WAIT_NANOS: i64 = 1_000;

/// The letter for the state of each thread, as `ps` shows it.
pub type ThreadStates = BTreeMap<Tid, u8>;

struct TargetThread {
    pid: Pid,
    tid: Tid,
    /// The scheduler's totals when the snapshot of a blocked thread was taken.
    totals: Option<SchedStat>,
    snapshot: Option<ThreadSnapshot>,
    state: Option<u8>,
    running: RunningThread,
}

/// Emits the snapshot to `sink`.
pub fn take<S: Sink + 'static>(pids: &[Pid], sink: S) -> Result<(S, ThreadStates)> {
    let mut owned_context = SourceContext::new(sink, 0)?;
    let context = owned_context.as_dyn();
    let info = RecordingInfo {
        waits: true,
        boot_id: procfs::boot_id().into(),
        ..RecordingInfo::default()
    };
    context.emit_metadata(global_stamp(), info)?;
    let mut threads = Vec::new();
    for &pid in pids {
        access::check(pid)?;
        context.update_processes().adopt(Stamp::new(now(), pid))?;
        threads.extend(procfs::threads(pid).into_iter().map(|tid| TargetThread::new(pid, tid)));
    }

    let mut inspector = ThreadInspector::new(BlockedStackWalker::new());
    read_threads(&mut threads, &mut inspector, context)?;
    threads.retain(|thread| thread.state.is_some());
    emit(&threads, &mut inspector, context)?;
    let end = global_stamp();
    context.end_segment(end)?;
    context.finish(end, || true)?;
    let states = threads.iter().filter_map(|thread| Some((thread.tid, thread.state?))).collect();
    Ok((owned_context.into_sink(), states))
}

fn read_threads(
    threads: &mut [TargetThread],
    inspector: &mut ThreadInspector,
    context: &mut SourceContext,
) -> Result<()> {
    // A suspended tracer would hold its thread.
    crate::signals::block_suspension(true);
    let mut walker = StackWalker::new(MAX_DEPTH / 2);
    let mut pending: Vec<_> = threads.iter_mut().collect();
    let mut deadline = None;
    while !pending.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        for (index, thread) in pending.iter_mut().enumerate() {
            thread.read_if_blocked(inspector, context)?;
            // The first round stops no thread, because most of them block again soon.
            if thread.is_pending() && index < MAX_PROBES && deadline.is_some() {
                thread.snapshot = thread.running.advance(&mut walker, context)?.map(on_cpu);
            }
            if !thread.is_pending() {
                thread.running.release();
            }
        }
        pending.retain(|thread| thread.is_pending());
        context.end_round()?;
        deadline.get_or_insert(Instant::now() + TIME_LIMIT);
        std::thread::sleep(PAUSE);
    }
    for thread in pending {
        thread.running.release();
    }
    crate::signals::block_suspension(false);
    Ok(())
}

fn emit(
    threads: &[TargetThread],
    inspector: &mut ThreadInspector,
    context: &mut SourceContext,
) -> Result<()> {
    let mut holder_of = |thread: &TargetThread| {
        inspector.futexes.holder(thread.pid, thread.tid, thread.snapshot.as_ref()?.blocker?)
    };
    let holders: Vec<_> = threads.iter().map(&mut holder_of).collect();
    let end = now();
    let start = Nanos(end.0 - WAIT_NANOS);
    let mut batcher = WaitBatcher::default();
    for (&TargetThread { pid, tid, totals, ref snapshot, .. }, holder) in
        threads.iter().zip(holders)
    {
        context.announce_thread(Stamp::new(start, pid), tid)?;
        let snapshot = snapshot.as_ref();
        let cause = snapshot.map_or(Cause::Cpu, |snapshot| snapshot.cause);
        batcher.add(Wait { pid, tid, start, end, count: 1, cause, snapshot, waker: None });
        // No thread that is left has run since before the first holder was read, so a cycle of them is real.
        if let Some(holder) = holder.filter(|_| procfs::schedstat(pid, tid) == totals) {
            batcher.add_hold(pid, HoldRecord { waiter: tid, holder, start, end });
        }
    }
    batcher.emit(context)
}

impl TargetThread {
    fn new(pid: Pid, tid: Tid) -> Self {
        Self {
            pid,
            tid,
            totals: None,
            snapshot: None,
            state: Some(b'R'),
            running: RunningThread::new(pid, tid),
        }
    }

    fn is_pending(&self) -> bool {
        self.snapshot.is_none() && self.state.is_some()
    }

    fn read_if_blocked(
        &mut self,
        inspector: &mut ThreadInspector,
        context: &mut SourceContext,
    ) -> Result<()> {
        let Self { pid, tid, .. } = *self;
        let totals = procfs::schedstat(pid, tid);
        match inspector.inspect(pid, tid, context)? {
            Inspection::Exited => self.state = None,
            Inspection::Runnable => {}
            Inspection::Blocked(snapshot) => {
                let state = procfs::thread_state(pid, tid);
                let is_own_stop = state == Some(b't') && self.running.is_traced();
                if procfs::schedstat(pid, tid) == totals && state != Some(b'R') && !is_own_stop {
                    self.totals = totals;
                    self.snapshot = Some(snapshot.into_complete());
                    self.state = state;
                }
            }
        }
        Ok(())
    }
}

fn on_cpu(frames: Vec<Frame>) -> ThreadSnapshot {
    let stack = WaitStack { user: StackBuf::Frames(frames), kernel: Vec::new(), call: None };
    ThreadSnapshot { cause: Cause::Cpu, stack: Some(Arc::new(stack)), blocker: None }
}
