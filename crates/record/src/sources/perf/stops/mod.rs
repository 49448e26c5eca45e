//! Gives script frames to the perf samples of interpreters that do not have the signal sampler.
//!
//! A perf sample has only a copy of the native stack, and the script's frames have changed by the time that
//! it is read. So the [`tracer`] stops each busy thread briefly, at a lower rate, and takes its whole stack.
//! That stack replaces those of the thread's perf samples until its next stop. The amount of CPU time thus
//! comes from the perf samples, and every stack is one that the thread really had.

mod ptrace;
mod tracer;

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::HashMap;
use syscap_capture::Frame;
use syscap_capture::metadata::StackFlaw;
use syscap_format::{Pid, Stamp, Tid};
use syscap_rt::event::TRUNCATED;
use syscap_rt::script::{NOT_READ, NativeStack, ScriptWalker};
use syscap_symbols::{PagedMemory, StackCopy, StackWalker, truncation_cause};
use tracer::{Report, Request, Stop, Tracer};

use crate::context::{MAX_DEPTH, SampledStack, SourceContext};
use crate::processes::code_of;

/// The most threads that are traced at a time. Each needs a descriptor.
const MAX_THREADS: usize = 512;
/// The word for [`NOT_READ`] in a sample that no stop stands for.
const NOT_READ_WORD: u64 = TRUNCATED + 1;

pub struct StopSampler {
    /// The nanoseconds of CPU time between stops, or why there are none, as a clause with a remedy.
    period: Result<u64, &'static str>,
    /// The most perf samples that one stop stands for. A thread that blocks the signal has no more stops.
    max_samples_per_stop: u64,
    /// Whether the target is the session's command.
    has_command: bool,
    tracer: Option<Tracer>,
    threads: HashMap<Tid, ThreadState>,
    /// The number of requests that have no report yet.
    unanswered: usize,
    is_finished: bool,
    walker: Option<StackWalker>,
    not_read: HashMap<u64, Frame>,
    words: Vec<u64>,
}

#[derive(Default)]
struct ThreadState {
    pid: Option<Pid>,
    /// Whether the tracer has reported on the thread since it was requested.
    is_answered: bool,
    is_released: bool,
    is_refused: bool,
    /// The stops that are later than the thread's latest perf sample.
    stops: VecDeque<Box<Stop>>,
    current: Option<StopStack>,
}

/// The unwound stack of a stop.
struct StopStack {
    words: Vec<u64>,
    script_frames: HashMap<u64, Frame>,
    truncation: Option<StackFlaw>,
    guessed_at: Option<u64>,
    samples: u64,
}

impl StopSampler {
    pub fn new(period: Result<u64, &'static str>, sample_period: u64, has_command: bool) -> Self {
        Self {
            period,
            has_command,
            max_samples_per_stop: 3 * period.unwrap_or(0).div_ceil(sample_period.max(1)),
            tracer: None,
            threads: HashMap::default(),
            unanswered: 0,
            is_finished: false,
            walker: None,
            not_read: [(NOT_READ_WORD, Frame::from_name(NOT_READ))].into_iter().collect(),
            words: Vec::new(),
        }
    }

    /// Takes in the tracer's reports. Call this before each round of perf records.
    pub fn receive(&mut self, context: &mut SourceContext) -> Result<()> {
        let Some(tracer) = &self.tracer else { return Ok(()) };
        while let Some((tid, report)) = tracer.next_report() {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            self.unanswered -= usize::from(!std::mem::replace(&mut thread.is_answered, true));
            match report {
                Report::Stop(stop) => thread.stops.push_back(stop),
                Report::Released => thread.is_released = true,
                Report::Refused(reason) => {
                    thread.is_refused = true;
                    thread.pid.map_or(Ok(()), |pid| warn(pid, &reason, context))?;
                }
            }
        }
        if self.unanswered > 0 {
            tracer.wake();
        }
        Ok(())
    }

    /// Forgets a thread that has exited or has executed another program.
    pub fn forget_thread(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.unanswered -= usize::from(!thread.is_answered);
        }
    }

    /// Stops tracing. Threads are traced again when they are next sampled.
    pub fn release_all(&mut self) {
        self.tracer = None;
        self.unanswered = 0;
        for thread in self.threads.values_mut() {
            thread.is_answered = true;
            thread.is_released = true;
        }
    }

    /// Stops tracing for good.
    pub fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        self.receive(context)?;
        self.release_all();
        self.is_finished = true;
        Ok(())
    }

    /// Emits a perf sample of a process that has an interpreter. `native` is the sample's own stack.
    pub fn emit_sample(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        native: SampledStack<'_>,
        context: &mut SourceContext,
    ) -> Result<()> {
        let is_in_kernel = !native.kernel.is_empty();
        self.trace(stamp.pid, tid, context)?;
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.is_refused) else {
            return context.emit_sample(stamp, tid, native);
        };
        let due = thread.stops.iter().take_while(|stop| stop.time <= stamp.time).count();
        if let Some(stop) = thread.stops.drain(..due).next_back() {
            let walker = self.walker.get_or_insert_with(|| StackWalker::new(MAX_DEPTH / 2));
            thread.current = Some(StopStack::new(*stop, stamp, walker, context)?);
        }
        let flaw = match &mut thread.current {
            Some(stop) if is_in_kernel && stop.script_frames.is_empty() => {
                return context.emit_sample(stamp, tid, native);
            }
            _ if is_in_kernel => StackFlaw::ScriptInKernel,
            Some(stop) if stop.samples < self.max_samples_per_stop => {
                if stop.samples > 0 {
                    context.count_script_flaw(StackFlaw::ScriptRepeated, stamp.pid);
                }
                stop.samples += 1;
                return context.emit_sample(stamp, tid, stop.as_sampled());
            }
            _ => StackFlaw::ScriptNotStopped,
        };
        context.count_script_flaw(flaw, stamp.pid);
        self.words.clear();
        self.words.extend(native.user.iter().chain([&NOT_READ_WORD]));
        let stack =
            SampledStack { user: &self.words, script_frames: Some(&self.not_read), ..native };
        context.emit_sample(stamp, tid, stack)
    }

    /// Whether stops have been requested for a thread, and have not been refused.
    pub fn is_tracing(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| !thread.is_refused)
    }

    /// Asks the tracer for the stops of a thread, or warns that it will have none. Repeats have no effect.
    pub fn trace(&mut self, pid: Pid, tid: Tid, context: &mut SourceContext) -> Result<()> {
        if self.threads.get(&tid).is_some_and(|thread| thread.is_refused || !thread.is_released) {
            return Ok(());
        }
        let Some(process) = context.processes_mut().get_mut(pid).filter(|_| !self.is_finished)
        else {
            return Ok(());
        };
        let (maps, state) = process.maps_and_data();
        let Some(interpreter) = state.interpreter.symbols(maps) else { return Ok(()) };
        let refusal = match (interpreter.check_version(&PagedMemory::new(pid, tid)), self.period) {
            (Err(version), _) => Some(version.to_string()),
            (_, Err(reason)) => Some(reason.into()),
            _ if !state.interpreter.is_program => Some(
                "it embeds the interpreter, and syscap does not stop such a program; launch it with \
                 `syscap record --sampler signal`"
                    .into(),
            ),
            _ if self.threads.len() >= MAX_THREADS => Some(format!(
                "over {MAX_THREADS} threads run scripts; launch it with `syscap record --sampler signal`"
            )),
            (Ok(()), Ok(period)) => {
                let tracer = match self.tracer.take() {
                    Some(tracer) => tracer,
                    None => Tracer::start(period, self.has_command)?,
                };
                self.tracer.insert(tracer).request(Request { pid, tid, walker: ScriptWalker::new(interpreter) });
                None
            }
        };
        let thread = self.threads.entry(tid).or_default();
        thread.pid = Some(pid);
        thread.is_released = false;
        thread.is_refused = refusal.is_some();
        thread.is_answered = refusal.is_some();
        self.unanswered += usize::from(refusal.is_none());
        refusal.map_or(Ok(()), |reason| warn(pid, &reason, context))
    }
}

fn warn(pid: Pid, reason: &str, context: &mut SourceContext) -> Result<()> {
    let Some(process) = context.processes().get(pid) else { return Ok(()) };
    let Some(language) = process.data.interpreter.language else { return Ok(()) };
    context.warn(format!(
        "the samples of {} have no {language} frames: {reason}",
        process.data.program
    ))
}

impl StopStack {
    fn new(
        mut stop: Stop,
        stamp: Stamp,
        walker: &mut StackWalker,
        context: &mut SourceContext,
    ) -> Result<Self> {
        let process = context.update_processes().into_process(stamp)?;
        let copy = StackCopy { start: stop.registers.sp(), bytes: &stop.stack };
        let walk = walker.walk(stop.registers, &code_of(process), &copy);
        let truncation = truncation_cause(&walk);
        let native = NativeStack {
            addresses: walker.addresses(&walk),
            stack_pointers: walker.stack_pointers(),
            reaches_root: truncation.is_none(),
        };
        let words = stop.script.merge(&native, process);
        let script_frames = stop.script.frames(stamp.pid, context);
        Ok(Self { words, script_frames, truncation, guessed_at: walk.guessed_at, samples: 0 })
    }

    fn as_sampled(&self) -> SampledStack<'_> {
        SampledStack {
            kernel: &[],
            user: &self.words,
            script_frames: Some(&self.script_frames),
            truncation: self.truncation,
            guessed_at: self.guessed_at,
        }
    }
}
