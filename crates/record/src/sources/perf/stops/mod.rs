//! Gives script frames to the perf samples of interpreters that do not have the signal sampler.
//!
//! A perf sample has only a copy of the native stack, and the script's frames have changed by the time that
//! it is read. So the [`tracer`] stops each busy thread briefly, at a lower rate, and takes its whole stack.
//! That stack replaces those of the thread's perf samples until its next stop. The amount of CPU time thus
//! comes from the perf samples, and every stack is one that the thread really had.

mod probe;
mod ptrace;
mod tracer;

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::HashMap;
pub use probe::{ProbeState, StackProbe};
use syscap_capture::Frame;
use syscap_capture::metadata::StackFlaw;
use syscap_format::{Pid, Stamp, Tid};
use syscap_rt::event::TRUNCATED;
use syscap_rt::script::{NOT_READ, NativeStack, ScriptWalker};
use syscap_symbols::{PagedMemory, StackCopy, StackWalker, truncation_cause};
use tracer::{LAUNCH, Report, Request, Stop, Tracer, Trigger};

use crate::context::{MAX_DEPTH, SampledStack, SourceContext};
use crate::processes::code_of;

/// The most threads that are traced at a time. Each needs a descriptor and a thread of the recorder.
const MAX_THREADS: usize = 256;
/// The word for [`NOT_READ`] in a sample that no stop stands for.
const NOT_READ_WORD: u64 = TRUNCATED + 1;

pub struct StopSampler {
    /// The nanoseconds of CPU time between stops, or why there are none, as a clause with a remedy.
    period: Result<u64, &'static str>,
    /// The most perf samples that one stop stands for. A thread that blocks the signal has no more stops.
    max_samples_per_stop: u64,
    threads: HashMap<Tid, ThreadState>,
    is_finished: bool,
    walker: Option<StackWalker>,
    not_read: HashMap<u64, Frame>,
    words: Vec<u64>,
}

struct ThreadState {
    pid: Pid,
    tracer: Option<Tracer>,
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
    pub fn new(period: Result<u64, &'static str>, sample_period: u64) -> Self {
        Self {
            period,
            max_samples_per_stop: 3 * period.unwrap_or(0).div_ceil(sample_period.max(1)),
            threads: HashMap::default(),
            is_finished: false,
            walker: None,
            not_read: [(NOT_READ_WORD, Frame::from_name(NOT_READ))].into_iter().collect(),
            words: Vec::new(),
        }
    }

    /// Takes in the tracers' reports. Call this before each round of perf records.
    pub fn receive(&mut self, context: &mut SourceContext) -> Result<()> {
        for thread in self.threads.values_mut() {
            while let Some(report) = thread.tracer.as_ref().and_then(Tracer::next_report) {
                match report {
                    Report::Stop(stop) => thread.stops.push_back(stop),
                    Report::Released => thread.tracer = None,
                    Report::Refused(reason) => {
                        thread.tracer = None;
                        thread.is_refused = true;
                        warn(thread.pid, &reason, context)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Releases and forgets a thread that has exited or has executed another program.
    pub fn forget_thread(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// Stops tracing. Threads are traced again when they are next sampled.
    pub fn release_all(&mut self) {
        for thread in self.threads.values_mut() {
            thread.tracer = None;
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

    /// Starts tracing a thread, or warns that it will have no stops. Repeats have no effect.
    pub fn trace(&mut self, pid: Pid, tid: Tid, context: &mut SourceContext) -> Result<()> {
        if self.threads.get(&tid).is_some_and(|thread| thread.is_refused || thread.tracer.is_some())
        {
            return Ok(());
        }
        let Some(process) = context.processes_mut().get_mut(pid).filter(|_| !self.is_finished)
        else {
            return Ok(());
        };
        let (maps, state) = process.maps_and_data();
        let Some(interpreter) = state.interpreter.symbols(maps) else { return Ok(()) };
        let tracer = match (interpreter.check_version(&PagedMemory::new(pid, tid)), self.period) {
            (Err(version), _) => Err(version.to_string()),
            (_, Err(reason)) => Err(reason.into()),
            _ if !state.interpreter.is_program => Err(format!(
                "it embeds the interpreter, and syscap does not stop such a program; {LAUNCH}"
            )),
            _ if self.threads.len() >= MAX_THREADS => {
                Err(format!("over {MAX_THREADS} threads run scripts; {LAUNCH}"))
            }
            (Ok(()), Ok(period)) => Tracer::start(Request {
                pid,
                tid,
                walker: Some(ScriptWalker::new(interpreter)),
                trigger: Trigger::Period(period),
            })
            .map_err(|error| format!("syscap could not start a thread: {error}; {LAUNCH}")),
        };
        let thread = self.threads.entry(tid).or_insert_with(|| ThreadState {
            pid,
            tracer: None,
            is_refused: false,
            stops: VecDeque::new(),
            current: None,
        });
        match tracer {
            Ok(tracer) => thread.tracer = Some(tracer),
            Err(reason) => {
                thread.is_refused = true;
                warn(pid, &reason, context)?;
            }
        }
        Ok(())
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
        let (words, script_frames) = match &mut stop.script {
            Some(script) => (script.merge(&native, process), script.frames(stamp.pid, context)),
            None => (native.addresses.to_vec(), HashMap::default()),
        };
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
