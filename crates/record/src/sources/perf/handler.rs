//! Turns the kernel's perf records into events.

use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::clock::{self, now};
use syscap_base::procfs;
use syscap_capture::metadata::Loss;
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_symbols::maps::MapRecord;

use super::deep_stacks::DeepStacks;
use super::order::RecordOrigin;
use super::records::{self, Body, Record, Sample};
use super::ring_kind::RingKind;
use super::short_lived::ShortLivedThreads;
use super::stack::StackBuilder;
use super::stops::StopSampler;
use super::thread_bursts::ThreadBursts;
use super::{PerfConfig, Sampling};
use crate::context::SourceContext;
use crate::sources::scheduler::{SchedulerEvent, SharedObserver};
use crate::target::Target;

pub struct RecordHandler {
    config: PerfConfig,
    stacks: StackBuilder,
    deep_stacks: DeepStacks,
    pub stops: StopSampler,
    pub thread_bursts: ThreadBursts,
    /// Whether the signal sampler reports the processes, so that only threads are tracked here.
    pub leaves_processes_to_agent: bool,
    short_lived: Option<ShortLivedThreads>,
    scheduler_observer: Option<SharedObserver>,
    /// The filter for a recording that attaches to running processes.
    duplicates: Option<DuplicateFilter>,
    clock: RecordClock,
    own_pid: Pid,
    /// An estimate of the number of threads in the target.
    thread_count: usize,
    /// The losses that the kernel has reported in records.
    reported_loss: Loss,
    /// Whether records about processes were lost since `/proc` was last read.
    has_lost_process_records: bool,
}

impl RecordHandler {
    /// `counts_per_thread` is the number of records in which the kernel reports the CPU time of a
    /// thread that exits.
    pub fn new(target: &Target, config: PerfConfig, counts_per_thread: usize) -> Self {
        Self {
            stops: StopSampler::new(
                stop_period(target, config.sampling),
                config.cpu_time_period().unwrap_or(0),
            ),
            thread_bursts: ThreadBursts::default(),
            leaves_processes_to_agent: false,
            config,
            stacks: StackBuilder::new(),
            deep_stacks: DeepStacks::default(),
            short_lived: (counts_per_thread > 0).then(|| ShortLivedThreads::new(counts_per_thread)),
            scheduler_observer: None,
            duplicates: matches!(target, Target::Processes(_)).then(DuplicateFilter::default),
            clock: RecordClock { start: now(), offset: None },
            own_pid: Pid(std::process::id() as i32),
            thread_count: match target {
                Target::Processes(pids) => pids.iter().map(|&pid| procfs::threads(pid).len()).sum(),
                _ => 0,
            },
            reported_loss: Loss::default(),
            has_lost_process_records: false,
        }
    }

    pub fn set_scheduler_observer(&mut self, observer: SharedObserver) {
        self.scheduler_observer = Some(observer);
    }

    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    pub fn reported_loss(&self) -> Loss {
        self.reported_loss
    }

    /// Whether some thread had two events, which the kernel's total then counts twice.
    pub fn saw_duplicates(&self) -> bool {
        self.duplicates.as_ref().is_some_and(|filter| filter.saw_duplicates)
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.may_infer().then(|| self.deep_stacks.poll_timeout())
    }

    /// Inference depends on the age of a sample, so it needs the kernel's clock to be the recorder's.
    fn may_infer(&self) -> bool {
        self.config.sampling.is_some_and(|sampling| sampling.infers_callers)
            && self.config.stack_copy_size > 0
            && self.clock.offset == Some(0)
    }

    /// Emits the samples with inferred callers that have been held for long enough, or `all` of them.
    pub fn emit_held_samples(&mut self, all: bool, context: &mut SourceContext) -> Result<()> {
        self.deep_stacks.emit_held(all, context)
    }

    /// Tells the scheduler observer about the threads of a process that is already running.
    pub fn report_existing_threads(&self, stamp: Stamp, context: &mut SourceContext) -> Result<()> {
        if let Some(observer) = &self.scheduler_observer
            && stamp.pid != self.own_pid
        {
            for tid in procfs::threads(stamp.pid) {
                observer.borrow_mut().observe(stamp, tid, SchedulerEvent::Adopted, context)?;
            }
        }
        Ok(())
    }

    /// Call this once all records from before `horizon` have been handled.
    pub fn end_round(&mut self, horizon: Nanos, context: &mut SourceContext) -> Result<()> {
        if std::mem::take(&mut self.has_lost_process_records) {
            context.update_processes().resynchronize(now())?;
        }
        if let Some(observer) = &self.scheduler_observer {
            observer.borrow_mut().advance_horizon(horizon);
        }
        Ok(())
    }

    pub fn handle(
        &mut self,
        position: RecordOrigin,
        bytes: &[u8],
        context: &mut SourceContext,
    ) -> Result<()> {
        let Some(record) = records::parse(bytes, position.kind, &self.config) else {
            context.count_loss(Loss { events: 1, ..Loss::default() });
            return Ok(());
        };
        if self.duplicates.as_mut().is_some_and(|filter| filter.is_duplicate(position, &record)) {
            return Ok(());
        }
        let time = self.clock.convert(record.time);
        let stamp = Stamp::new(time, record.pid).on_cpu(position.cpu as i16);
        let tid = record.tid;
        self.notify_scheduler_observer(stamp, &record, context)?;
        if let Some(short_lived) = &mut self.short_lived {
            match record.body {
                Body::Sample(_) => short_lived.note_sample(tid),
                Body::Fork { tid: child, .. } => short_lived.note_fork(tid, child),
                Body::ThreadTime(nanos) => short_lived.add_cpu_time(stamp, tid, nanos, context)?,
                _ => {}
            }
        }
        match record.body {
            Body::Lost(count) => self.handle_loss(position.kind, count, context)?,
            Body::Throttle => context.count_loss(Loss { throttles: 1, ..Loss::default() }),
            // Idle time is excluded, so this is a process that has no id in this PID namespace.
            Body::Sample(_) if record.pid == Pid(0) => {
                context.count_loss(Loss { outside: 1, ..Loss::default() });
            }
            Body::Sample(sample) => self.handle_sample(stamp, tid, &sample, context)?,
            _ if record.pid.0 <= 0 => {}
            Body::Mapping(_) | Body::Comm { is_exec: true, .. }
                if self.leaves_processes_to_agent => {}
            Body::Fork { pid, .. } if self.leaves_processes_to_agent && pid != record.pid => {}
            Body::Exit if self.leaves_processes_to_agent => {
                context.update_processes().retire_thread(stamp.pid, tid);
            }
            Body::Mapping(map) => {
                let mapped_at = Some(time.0 + clock::unix_offset());
                context.update_processes().map(stamp, &MapRecord { mapped_at, ..map })?;
            }
            Body::Comm { name, is_exec: true } => {
                self.deep_stacks.forget_thread(tid);
                self.deep_stacks.holes.note_new_stack(time);
                self.stops.forget_thread(tid);
                context.update_processes().exec(stamp, name)?;
            }
            Body::Comm { name, .. } => {
                context.update_processes().rename_thread(stamp, tid, name)?
            }
            Body::Fork { pid: child_pid, tid: child_tid } => {
                self.thread_count += 1;
                self.deep_stacks.holes.note_new_stack(time);
                if child_pid == record.pid {
                    self.thread_bursts.note_new_thread(time);
                }
                context.update_processes().fork(stamp, tid, child_pid, child_tid)?;
            }
            Body::Exit => {
                self.thread_count = self.thread_count.saturating_sub(1);
                self.deep_stacks.forget_thread(tid);
                self.stops.forget_thread(tid);
                if let Some(filter) = &mut self.duplicates {
                    filter.chosen_events.remove(&tid);
                }
                context.update_processes().exit_thread(stamp, tid)?;
            }
            Body::SwitchIn | Body::SwitchOut { .. } | Body::Waking { .. } => {}
            Body::ThreadTime(_) | Body::Other => {}
        }
        Ok(())
    }

    fn handle_sample(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        sample: &Sample<'_>,
        context: &mut SourceContext,
    ) -> Result<()> {
        context.processes_mut().refresh_jit_code(stamp.pid);
        let may_infer = self.may_infer();
        let process = context.update_processes().into_process(stamp)?;
        let has_interpreter = process.data.interpreter.language.is_some();
        let deep_stacks =
            (may_infer && !self.stops.is_tracing(tid)).then_some(&mut self.deep_stacks);
        let (stack, inference) = self.stacks.build(stamp, tid, sample, process, deep_stacks);
        if has_interpreter && inference.is_none() {
            return self.stops.emit_sample(stamp, tid, stack, context);
        }
        if has_interpreter {
            self.stops.trace(stamp.pid, tid, context)?;
        }
        let Some(inference) = inference else { return context.emit_sample(stamp, tid, stack) };
        let sample = context.prepare_inferred(stamp, tid, stack, inference.proven_len)?;
        self.deep_stacks.hold(sample, inference);
        Ok(())
    }

    fn handle_loss(
        &mut self,
        ring: RingKind,
        count: u64,
        context: &mut SourceContext,
    ) -> Result<()> {
        let loss = match ring {
            RingKind::Switches => {
                return context.warn(
                    "threads switched too often to follow, so some waits are too long and others \
                     are missing",
                );
            }
            // The CPU time of those threads remains part of the total that was not sampled.
            RingKind::ThreadTimes => return Ok(()),
            RingKind::Samples => Loss { samples: count, ..Loss::default() },
            RingKind::Processes => Loss { events: count, ..Loss::default() },
        };
        self.has_lost_process_records |=
            ring == RingKind::Processes || !self.config.separate_tracking;
        self.reported_loss.add(loss);
        context.count_loss(loss);
        Ok(())
    }

    fn notify_scheduler_observer(
        &self,
        mut stamp: Stamp,
        record: &Record<'_>,
        context: &mut SourceContext,
    ) -> Result<()> {
        let Some(observer) = &self.scheduler_observer else { return Ok(()) };
        let (tid, event) = match record.body {
            Body::Waking { tid, is_interrupt } => {
                let waker = (!is_interrupt && record.pid.0 > 0).then_some((record.pid, record.tid));
                (tid, SchedulerEvent::Woken { waker })
            }
            _ if record.pid.0 <= 0 || record.pid == self.own_pid => return Ok(()),
            Body::SwitchIn => (record.tid, SchedulerEvent::SwitchedIn),
            Body::SwitchOut { is_preempted } => {
                (record.tid, SchedulerEvent::SwitchedOut { is_preempted })
            }
            Body::Sample(_) => (record.tid, SchedulerEvent::Sampled),
            Body::Comm { is_exec: true, .. } => (record.tid, SchedulerEvent::Execed),
            Body::Comm { .. } => (record.tid, SchedulerEvent::Renamed),
            Body::Fork { pid, tid } => {
                stamp.pid = pid;
                (tid, SchedulerEvent::Created { creator: record.tid })
            }
            Body::Exit => (record.tid, SchedulerEvent::Exited),
            _ => return Ok(()),
        };
        observer.borrow_mut().observe(stamp, tid, event, context)
    }
}

/// The CPU time between an interpreter's stops, or why it has none, as a clause with a remedy.
fn stop_period(target: &Target, sampling: Option<Sampling>) -> Result<u64, &'static str> {
    if matches!(target, Target::System | Target::Cgroup(_)) {
        return Err(
            "syscap does not stop the programs of a whole system or control group; record it with -p",
        );
    }
    let sampling = sampling.filter(|sampling| sampling.event.is_cpu_time());
    let sampling = sampling.ok_or("only samples of CPU time have them; record without --event")?;
    sampling.stop_period.ok_or("--no-script-sampling was given")
}

/// Drops the second copy of each record. A thread that starts while the recorder attaches may both
/// inherit events and get its own.
#[derive(Default)]
struct DuplicateFilter {
    /// For each thread and ring, the one event whose records are kept.
    chosen_events: HashMap<Tid, HashMap<usize, u64>>,
    saw_duplicates: bool,
}

impl DuplicateFilter {
    fn is_duplicate(&mut self, position: RecordOrigin, record: &Record<'_>) -> bool {
        // These records may be about another thread than the running one, and repeats are harmless.
        if matches!(
            record.body,
            Body::Lost(_) | Body::Comm { .. } | Body::Exit | Body::Waking { .. } | Body::Other
        ) {
            return false;
        }
        let rings = self.chosen_events.entry(record.tid).or_default();
        let is_duplicate =
            *rings.entry(position.ring_index).or_insert(record.event_id) != record.event_id;
        self.saw_duplicates |= is_duplicate;
        is_duplicate
    }
}

/// Converts the times of records to the recorder's monotonic clock. Old kernels stamp records by a
/// clock of their own, and a time namespace shifts the recorder's clock.
struct RecordClock {
    start: Nanos,
    /// What to add to the kernel's times. The first record decides it.
    offset: Option<i64>,
}

impl RecordClock {
    fn convert(&mut self, time: u64) -> Nanos {
        let time = time as i64;
        let offset = *self.offset.get_or_insert_with(|| {
            let is_same_clock = (self.start.0..=now().0).contains(&time);
            if is_same_clock { 0 } else { now().0 - time }
        });
        Nanos(time + offset)
    }
}
