//! Gets one stack of a running thread, by stopping it briefly.

use anyhow::Result;
use syscap_base::clock::now;
use syscap_capture::Frame;
use syscap_format::{Pid, Stamp, Tid};
use syscap_rt::script::ScriptWalker;
use syscap_symbols::StackWalker;

use super::StopStack;
use super::tracer::{Report, Request, Tracer, Trigger};
use crate::context::{SourceContext, mixed_frames};

/// Dropping this releases the thread.
pub struct StackProbe {
    pid: Pid,
    tid: Tid,
    tracer: Option<Tracer>,
}

pub enum ProbeState {
    Pending,
    Failed,
    Done(Vec<Frame>),
}

impl StackProbe {
    /// Whether the thread's use of signals rules out a probe that does not interrupt it.
    pub fn needs_interrupt(tid: Tid) -> bool {
        super::tracer::uses_stop_signal(tid)
    }

    /// With `interrupts`, this needs neither perf events nor SIGURG, but may shorten a read or a write.
    pub fn start(pid: Pid, tid: Tid, interrupts: bool, context: &mut SourceContext) -> Self {
        let walker = context.processes_mut().get_mut(pid).and_then(|process| {
            let (maps, state) = process.maps_and_data();
            state.interpreter.symbols(maps).map(ScriptWalker::new)
        });
        let trigger = if interrupts { Trigger::Interrupt } else { Trigger::Once };
        Self { pid, tid, tracer: Tracer::start(Request { pid, tid, walker, trigger }).ok() }
    }

    pub fn poll(
        &self,
        walker: &mut StackWalker,
        context: &mut SourceContext,
    ) -> Result<ProbeState> {
        let stop = match self.tracer.as_ref().map(Tracer::next_report) {
            Some(None) => return Ok(ProbeState::Pending),
            Some(Some(Report::Stop(stop))) => stop,
            _ => return Ok(ProbeState::Failed),
        };
        let stamp = Stamp::new(now(), self.pid);
        context.processes_mut().refresh_jit_code(self.pid);
        let stack = StopStack::new(*stop, stamp, walker, context)?;
        let process = context.update_processes().into_process(stamp)?;
        let mut frames: Vec<_> =
            mixed_frames(&stack.words, &stack.script_frames, process).collect();
        frames.extend(stack.truncation.map(|_| Frame::truncated()));
        context.resolve_stack(stamp, self.tid, &mut frames)?;
        Ok(ProbeState::Done(frames))
    }
}
