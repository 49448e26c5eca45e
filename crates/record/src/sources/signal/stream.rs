//! Turns the ring of one sampled thread into events.
//!
//! Besides samples, the ring reports what perf otherwise would: forks, execs, mappings and thread names.

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_base::text;
use syscap_capture::metadata::StackFlaw;
use syscap_capture::{
    Event, Frame, KernelMarker, SampleOrigin, Stack, UNKNOWN, instruction_address,
};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::agent::{
    self, Addresses, Envelope, KernelLabel, MAX_NATIVE_FRAMES, Message, ProcessStart,
};
use syscap_rt::event;
use syscap_rt::unwind::{AddressSpace, CodeInfo};
use syscap_symbols::maps::MapRecord;

use super::AgentRole;
use crate::context::{MAX_DEPTH, SampledStack, SourceContext};
use crate::processes::code_of;
use crate::sources::scheduler::{SchedulerEvent, SharedObserver};
use crate::syscall_table::{self, Operand};

const MAX_NAME_BYTES: usize = 255;

fn to_name(bytes: &[u8]) -> String {
    text::truncate_bytes(String::from_utf8_lossy(bytes).into_owned(), MAX_NAME_BYTES)
}

fn kernel_marker(pid: Pid, label: KernelLabel<'_>, context: &mut SourceContext) -> Frame {
    let (call, link) = match label {
        KernelLabel::Call { number, link } => (syscall_table::name(number.into()), link),
        KernelLabel::UnknownCall => (KernelMarker::UNKNOWN_CALL.into(), &[][..]),
        KernelLabel::NoCall => (KernelMarker::NO_CALL.into(), &[][..]),
    };
    let has_target = !link.is_empty() && syscall_table::operand(&call) == Operand::Descriptor;
    let target =
        has_target.then(|| context.describe_descriptor(pid, &String::from_utf8_lossy(link)));
    Frame::Marker(KernelMarker { call: &call, target: target.as_deref() }.to_string().into())
}

pub struct SampleStream {
    pub pid: Pid,
    pub tid: Tid,
    /// Whether the samples are the signal sampler's, or those of the program's self-profiler.
    pub origin: SampleOrigin,
    role: AgentRole,
    observer: Option<SharedObserver>,
    /// Whether the ring reported its process's start. Such a ring lasts as long as the program does.
    pub is_main: bool,
    /// The labels or script frames that words stand for.
    labels: HashMap<u64, Frame>,
    /// The number of periods that the samples so far stood for.
    periods: u64,
    /// Reused buffers for the stack that is being emitted.
    addresses: Vec<u64>,
    frames: Vec<Frame>,
}

impl SampleStream {
    pub fn new(
        pid: Pid,
        tid: Tid,
        origin: SampleOrigin,
        role: AgentRole,
        observer: Option<SharedObserver>,
    ) -> Self {
        Self {
            pid,
            tid,
            origin,
            role,
            observer,
            is_main: false,
            labels: HashMap::default(),
            periods: 0,
            addresses: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Whether the ring is the recorder's only account of its process and thread.
    pub fn reports_processes(&self) -> bool {
        self.origin == SampleOrigin::Sampler && self.role == AgentRole::Sampler
    }

    /// Handles one capture frame. Returns false if it is not valid in this ring.
    pub fn handle(&mut self, bytes: &[u8], context: &mut SourceContext) -> Result<bool> {
        let Some(Envelope { time, message, .. }) = agent::decode(bytes) else { return Ok(false) };
        let stamp = Stamp::new(Nanos(time).clamp(context.start_time(), now()), self.pid);
        let is_self_profiler = self.origin == SampleOrigin::Program;
        match message {
            Message::Sample { stack, periods, is_at_tick } => {
                let periods = self.count_periods(stamp.time, periods, context);
                if is_self_profiler {
                    self.emit_program_samples(stamp, stack, periods, context)?;
                } else {
                    if is_at_tick && self.role == AgentRole::Sampler {
                        context.count_tick_samples(periods);
                    }
                    if let Some(observer) = &self.observer {
                        let event = SchedulerEvent::SampledInside { periods };
                        observer.borrow_mut().observe(stamp, self.tid, event, context)?;
                    }
                    self.emit_samples(stamp, stack, periods, context)?;
                }
            }
            Message::LabelNames(names) => {
                for (word, name) in names {
                    self.labels.entry(word).or_insert_with(|| {
                        if is_self_profiler {
                            Frame::from_name(&String::from_utf8_lossy(name))
                        } else if let Some(label) = KernelLabel::parse(name) {
                            kernel_marker(self.pid, label, context)
                        } else {
                            context.script_frame(self.pid, name)
                        }
                    });
                }
            }
            _ if !is_self_profiler && !self.reports_processes() => {}
            Message::Mapping { .. } => {
                let Some(map) = MapRecord::from_message(self.pid, message) else {
                    return Ok(false);
                };
                // What the recording's sampler reported is at least as good as the self-profiler's.
                let process = context.processes().get(self.pid);
                let is_redundant = is_self_profiler
                    && process
                        .is_some_and(|known| known.maps().find(map.addresses.start).is_some());
                if !is_redundant {
                    context.update_processes().map_out_of_order(stamp, &map)?;
                }
            }
            Message::Fork(ProcessStart { parent, .. }) => {
                self.is_main = true;
                self.emit_fork(stamp.time, parent, context)?;
            }
            Message::Exec(ProcessStart { parent, name, arguments }) => {
                self.is_main = true;
                // The child of `vfork` or `posix_spawn` first reports at its `exec`.
                if !context.processes().is_running(self.pid) {
                    self.emit_fork(stamp.time, parent, context)?;
                }
                if !arguments.is_empty() {
                    let arguments = arguments.map(<[u8]>::to_vec).collect();
                    context.processes_mut().expect_arguments(self.pid, arguments);
                }
                context.update_processes().exec(stamp, to_name(name))?;
                context.processes_mut().note_agent_loaded(self.pid);
            }
            Message::ThreadName(name) => {
                context.update_processes().rename_thread(stamp, self.tid, to_name(name))?;
            }
        }
        Ok(true)
    }

    /// The number of periods to credit to a sample. A thread cannot have run for longer than the
    /// recording has, whatever weight it claims.
    fn count_periods(&mut self, time: Nanos, weight: u16, context: &SourceContext) -> u64 {
        let period = match self.origin {
            SampleOrigin::Sampler => context.period(),
            SampleOrigin::Program => agent::MIN_SELF_PROFILER_PERIOD,
        };
        let max_periods = (time.0 - context.start_time().0) as u64 / period.max(1) + 2;
        let periods = u64::from(weight).min(max_periods.saturating_sub(self.periods));
        self.periods += periods;
        periods
    }

    /// Emits one sample for each period, so that all samples weigh the same, in Sysprof too.
    fn emit_samples(
        &mut self,
        stamp: Stamp,
        stack: Addresses<'_>,
        periods: u64,
        context: &mut SourceContext,
    ) -> Result<()> {
        self.addresses.clear();
        self.addresses
            .extend(stack.iter().take_while(|&word| word != event::TRUNCATED).take(MAX_DEPTH));
        // Below a marker, the interrupted address is read as a return address, which lies past its instruction.
        if let [leaf, interrupted, ..] = &mut self.addresses[..]
            && event::is_code(*interrupted)
            && matches!(self.labels.get(leaf), Some(Frame::Marker(name)) if KernelMarker::parse(name).is_some())
        {
            *interrupted = interrupted.wrapping_add(1);
        }
        let is_truncated = self.addresses.len() < stack.iter().len() && !self.end_at_root(context);
        let mut native_depth = 0;
        for (depth, &word) in
            self.addresses.iter().enumerate().filter(|(_, word)| event::is_code(**word))
        {
            if self.role == AgentRole::Sampler && word != syscap_rt::unwind::UNKNOWN_CALLER {
                context
                    .update_processes()
                    .map_jit_code(stamp, instruction_address(word, depth == 0))?;
            }
            native_depth += 1;
        }
        context.processes_mut().refresh_jit_code(self.pid);
        let flaw = if native_depth >= MAX_NATIVE_FRAMES {
            StackFlaw::TooDeep
        } else if is_truncated && self.ends_for_lack_of_frame_pointer(context) {
            StackFlaw::NoFramePointer
        } else {
            StackFlaw::NoTables
        };
        let stack = SampledStack {
            kernel: &[],
            user: &self.addresses,
            script_frames: (native_depth < self.addresses.len()).then_some(&self.labels),
            truncation: is_truncated.then_some(flaw),
            guessed_at: None,
        };
        for _ in 0..periods {
            context.emit_sample(stamp, self.tid, stack)?;
        }
        Ok(())
    }

    /// Whether the outermost function has unwind tables, and its callee has none. Where a call does not
    /// write to the stack, only a frame pointer leads on from there.
    fn ends_for_lack_of_frame_pointer(&self, context: &SourceContext) -> bool {
        let Some(code) = context.processes().get(self.pid).map(code_of) else { return false };
        let native = self.addresses.iter().enumerate().filter(|(_, word)| event::is_code(**word));
        let mut places =
            native.rev().map(|(depth, &word)| code.place(instruction_address(word, depth == 0)));
        !syscap_rt::unwind::CALL_WRITES_STACK
            && matches!(places.next(), Some(CodeInfo::HasEntry(..)))
            && matches!(places.next(), Some(CodeInfo::NoUnwindInfo))
    }

    /// Ends the stack at a root that only the binary's symbols reveal, as in Go's scheduler. Returns whether
    /// it has one.
    fn end_at_root(&mut self, context: &SourceContext) -> bool {
        let Some(code) = context.processes().get(self.pid).map(code_of) else { return false };
        let is_root = |(depth, &word): (usize, &u64)| {
            let address = instruction_address(word, depth == 0);
            code.is_go(address) && matches!(code.place(address), CodeInfo::EntryPoint)
        };
        let root = self.addresses.iter().enumerate().position(is_root);
        self.addresses.truncate(root.map_or(usize::MAX, |depth| depth + 1));
        root.is_some()
    }

    /// Emits one sample of the self-profiler's for each period. Its stacks may contain labels.
    fn emit_program_samples(
        &mut self,
        stamp: Stamp,
        stack: Addresses<'_>,
        periods: u64,
        context: &mut SourceContext,
    ) -> Result<()> {
        self.frames.clear();
        for word in stack.iter().take(MAX_DEPTH) {
            self.frames.push(if event::is_code(word) {
                Frame::user(word)
            } else if let Some(label) = self.labels.get(&word) {
                label.clone()
            } else {
                Frame::from_name(agent::marker_name(word).unwrap_or(UNKNOWN))
            });
        }
        context.resolve_stack(stamp, self.tid, &mut self.frames)?;
        let stack = Stack::Frames(&self.frames);
        for _ in 0..periods {
            context.emit(stamp, Event::Sample { tid: self.tid, origin: self.origin, stack })?;
        }
        Ok(())
    }

    /// Emits the fork that created the process, if its parent is tracked.
    fn emit_fork(
        &self,
        time: Nanos,
        parent: Option<i32>,
        context: &mut SourceContext,
    ) -> Result<()> {
        if let Some(parent) = parent.map(Pid)
            && parent != self.pid
            && context.processes().get(parent).is_some()
        {
            let stamp = Stamp::new(time, parent);
            context.update_processes().fork(stamp, parent.into(), self.pid, self.tid)?;
        }
        Ok(())
    }
}
