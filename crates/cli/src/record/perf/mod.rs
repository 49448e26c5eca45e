//! The perf sampler: the kernel interrupts the target and copies its registers and stack, and this
//! source unwinds the copy.

mod access;
mod attr;
mod brief;
mod crowd;
mod deep;
mod event;
mod order;
mod records;
mod ring;
mod stack;
mod streams;
mod sys;
mod waking;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use access::{Access, Refusal};
use anyhow::Result;
use brief::BriefThreads;
pub use event::Event;
use foldhash::HashMap;
use order::Position;
use records::{Body, Record};
use ring::Content;
use stack::StackBuilder;
pub use streams::Plan;
use streams::Streams;
pub use sys::Counter;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::modules::MapRecord;
use super::waits::Switches;
use super::{Recording, Source, Target, now, procfs};
use crate::capture::extension::{self, Loss};

/// What to sample, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub event: Event,
    /// How many of the event pass between samples.
    pub period: u64,
    pub unwind: Unwind,
    /// Whether the callers beyond the kernel's copy of a stack may be inferred.
    pub infers_callers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwind {
    /// As dwarf, or as fp where the machine allows no more
    Auto,
    /// From unwind tables, with frame pointers where code has none
    Dwarf,
    /// From frame pointers alone, which costs least
    Fp,
}

pub struct Perf {
    target: Target,
    streams: Streams,
    handler: Handler,
    helpers: crowd::Helpers,
    /// The part of the kernel's count that earlier pieces have.
    counted: u64,
}

/// Turns records into frames.
struct Handler {
    plan: Plan,
    stacks: StackBuilder,
    switches: Option<Switches>,
    brief: Option<BriefThreads>,
    /// About how many the target has.
    threads: usize,
    started: Nanos,
    /// What to add to the kernel's times. Known after the first record.
    clock_offset: Option<i64>,
    /// The one event that counts for each thread in each ring. A thread that starts while the
    /// recorder attaches may both inherit events and get its own.
    owners: Option<HashMap<Tid, HashMap<usize, u64>>>,
    saw_duplicates: bool,
    reported_loss: Loss,
    /// Whether records about processes were lost since `/proc` was last consulted.
    is_behind: bool,
}

impl Perf {
    /// Opens all events, switched off, and fills in how they will record.
    pub fn open(
        target: &Target,
        sampling: Option<&Sampling>,
        waits: bool,
        how: &mut extension::Recording,
    ) -> Result<Self> {
        let streams = Streams::open(target, sampling.copied(), waits)?;
        streams.plan.describe(how);
        let handler = Handler {
            plan: streams.plan.clone(),
            stacks: StackBuilder::new(),
            switches: waits.then(|| Switches::new(if how.is_cpu_time { how.period } else { 0 })),
            brief: BriefThreads::new(streams.counts_per_thread()),
            threads: match target {
                Target::Processes(pids) => pids.iter().map(|&pid| procfs::threads(pid).len()).sum(),
                _ => 0,
            },
            started: now(),
            clock_offset: None,
            owners: matches!(target, Target::Processes(_)).then(HashMap::default),
            saw_duplicates: false,
            reported_loss: Loss::default(),
            is_behind: false,
        };
        Ok(Self {
            target: target.clone(),
            streams,
            handler,
            helpers: crowd::Helpers::new(),
            counted: 0,
        })
    }

    /// It looks ahead, since a crowd that has begun to run leaves no time to read of its start.
    fn call_for_help(&mut self) {
        if self.helpers.have_started() {
            return;
        }
        let (rings, Handler { threads, plan, .. }) = (&mut self.streams.rings, &self.handler);
        let tracking = rings.iter_mut().filter(|ring| ring.content == Content::Processes);
        let new = tracking.map(|ring| {
            ring.refresh();
            ring.new_threads()
        });
        self.helpers.start_for(threads.saturating_add_signed(new.sum()), rings, plan);
    }

    fn note_count(&mut self, count: u64, recording: &mut Recording) {
        let counts_cpu_time = self.streams.plan.sampling.is_some_and(|it| it.event.is_cpu_time());
        if counts_cpu_time && self.target != Target::System && !self.handler.saw_duplicates {
            recording.end.cpu_ns =
                recording.end.cpu_ns.max(Some(count.saturating_sub(self.counted)));
        }
        self.counted = count;
    }
}

impl Source for Perf {
    fn start(&mut self, recording: &mut Recording) -> Result<()> {
        let time = now();
        // The kernel starts a command's events itself, at its exec.
        if self.target == Target::Command {
            return Ok(());
        }
        // Changes are tracked before `/proc` is read, so that none falls between the two.
        self.streams.start_tracking()?;
        let running = match &self.target {
            Target::Processes(pids) => pids.clone(),
            Target::Cgroup(folder) => super::cgroup::processes(folder),
            _ => procfs::all_processes(),
        };
        for &pid in &running {
            recording.processes.adopt(&mut recording.writer, Stamp::new(time, pid))?;
        }
        self.call_for_help();
        let time = now();
        self.streams.start_sampling()?;
        if let Some(switches) = &mut self.handler.switches {
            running
                .into_iter()
                .filter(|&pid| pid != own_pid())
                .for_each(|pid| switches.adopt(Stamp::new(time, pid)));
        }
        Ok(())
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.streams.rings.iter().map(|ring| ring.descriptor()).collect()
    }

    fn patience(&self) -> Option<Duration> {
        let for_waits = self.handler.switches.as_ref().map(|_| Switches::PATIENCE);
        [self.streams.plan.patience(), self.handler.stacks.deep.poll_timeout(), for_waits]
            .into_iter()
            .flatten()
            .min()
    }

    fn drain(&mut self, recording: &mut Recording) -> Result<()> {
        self.call_for_help();
        let (handler, horizon) = (&mut self.handler, now());
        order::drain(&mut self.streams.rings, |at, bytes| handler.handle(at, bytes, recording))?;
        if std::mem::take(&mut handler.is_behind) {
            recording.processes.catch_up(&mut recording.writer, now())?;
        }
        handler.switches.iter_mut().try_for_each(|switches| switches.look(horizon, recording))
    }

    fn flush(&mut self, recording: &mut Recording) -> Result<()> {
        self.handler.stacks.deep.release(false, recording)?;
        self.handler.switches.iter_mut().try_for_each(|switches| switches.flush(false, recording))
    }

    fn end_piece(&mut self, recording: &mut Recording) -> Result<()> {
        self.handler.stacks.deep.release(true, recording)?;
        self.note_count(self.streams.totals()?.count, recording);
        self.handler.switches.iter_mut().try_for_each(|switches| switches.end_piece(recording))
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        let totals = self.streams.stop()?;
        self.drain(recording)?;
        self.handler.stacks.deep.release(true, recording)?;
        self.handler
            .switches
            .iter_mut()
            .try_for_each(|switches| switches.flush(true, recording))?;
        // The kernel reports a loss only with the next record that fits, and there may be none.
        let reported = self.handler.reported_loss;
        recording.lose(Loss {
            samples: totals.lost_samples.saturating_sub(reported.samples),
            events: totals.lost_events.saturating_sub(reported.events),
            ..Loss::default()
        });
        self.note_count(totals.count, recording);
        Ok(())
    }
}

impl Handler {
    fn handle(&mut self, at: Position, bytes: &[u8], recording: &mut Recording) -> Result<()> {
        let Some(record) = records::parse(bytes, at.content, &self.plan) else {
            recording.lose(Loss { events: 1, ..Loss::default() });
            return Ok(());
        };
        if self.is_duplicate(at, &record) {
            return Ok(());
        }
        let stamp = Stamp::new(self.monotonic(record.time), record.pid).on_cpu(at.cpu as i16);
        if let Some(switches) = &mut self.switches {
            follow_switches(switches, stamp, &record, recording)?;
        }
        match (&mut self.brief, &record.body) {
            (Some(brief), Body::Sample(_)) => brief.sampled(record.tid),
            (Some(brief), &Body::Fork { tid, .. }) => brief.forked(record.tid, tid),
            (Some(brief), &Body::Count(nanos)) => {
                brief.counted(stamp, record.tid, nanos, recording)?
            }
            _ => {}
        }
        if matches!(record.body, Body::Sample(_)) {
            recording.read_generated(record.pid);
        }
        let Recording { writer, processes, .. } = recording;
        match record.body {
            Body::Lost(_) if at.content == Content::Switches => recording.warn(
                "threads switched too often to follow, so some waits are too long and others are missing".into(),
            )?,
            // Their time stays in the figure for what was not sampled.
            Body::Lost(_) if at.content == Content::Counts => {}
            Body::Lost(count) => {
                let holds_samples = at.content == Content::Samples;
                self.is_behind |= !holds_samples || !self.plan.separate_tracking;
                let (samples, events) = if holds_samples { (count, 0) } else { (0, count) };
                let loss = Loss { samples, events, ..Loss::default() };
                self.reported_loss.add(loss);
                recording.lose(loss);
            }
            Body::Throttle => recording.lose(Loss { throttles: 1, ..Loss::default() }),
            // Idle is excluded, so this is a process that has no id in this PID namespace.
            Body::Sample(_) if record.pid == Pid(0) => {
                recording.lose(Loss { outside: 1, ..Loss::default() });
            }
            Body::Sample(sample) => {
                let may_infer = self.plan.sampling.is_some_and(|it| it.infers_callers);
                let origin = (may_infer && self.clock_offset == Some(0)).then_some((stamp, record.tid));
                let (stack, inferred) = self.stacks.build(&sample, processes.get(writer, stamp)?, origin);
                match inferred {
                    Some(inferred) => {
                        let held = recording.prepare_inferred(stamp, record.tid, stack, inferred.proven_len)?;
                        self.stacks.deep.hold(held, inferred);
                    }
                    None => recording.sample(stamp, record.tid, stack)?,
                }
            }
            _ if record.pid.0 <= 0 => {}
            Body::Map(map) => {
                let mapped_at = Some(stamp.time.0 + super::clock_offset());
                processes.map(writer, stamp, &MapRecord { mapped_at, ..map })?;
            }
            Body::Name { name, is_exec: true } => {
                self.stacks.deep.forget_thread(record.tid);
                processes.exec(writer, stamp, name)?;
            }
            Body::Name { name, .. } => processes.rename(writer, stamp, record.tid, name)?,
            Body::Fork { pid, tid } => {
                self.threads += 1;
                processes.fork(writer, stamp, record.tid, pid, tid)?;
            }
            Body::Exit => {
                self.threads = self.threads.saturating_sub(1);
                self.stacks.deep.forget_thread(record.tid);
                self.owners.as_mut().map(|owners| owners.remove(&record.tid));
                processes.thread_exit(writer, stamp, record.tid)?;
            }
            Body::SwitchIn | Body::SwitchOut { .. } | Body::Waking { .. } => {}
            Body::Count(_) | Body::Other => {}
        }
        Ok(())
    }

    fn is_duplicate(&mut self, at: Position, record: &Record<'_>) -> bool {
        let Some(owners) = &mut self.owners else { return false };
        // Handling these twice does no harm, and they may tell of another thread than the running one.
        if matches!(
            record.body,
            Body::Lost(_) | Body::Name { .. } | Body::Exit | Body::Waking { .. } | Body::Other
        ) {
            return false;
        }
        let owner = owners.entry(record.tid).or_default().entry(at.ring).or_insert(record.event);
        self.saw_duplicates |= *owner != record.event;
        *owner != record.event
    }

    /// Old kernels stamp records by a clock of their own, and a time namespace shifts this one's.
    fn monotonic(&mut self, time: u64) -> Nanos {
        let offset = *self.clock_offset.get_or_insert_with(|| {
            let is_same_clock = (self.started.0..=now().0).contains(&(time as i64));
            if is_same_clock { 0 } else { now().0 - time as i64 }
        });
        Nanos(time as i64 + offset)
    }
}

fn own_pid() -> Pid {
    static PID: std::sync::LazyLock<Pid> =
        std::sync::LazyLock::new(|| Pid(std::process::id() as i32));
    *PID
}

fn follow_switches(
    switches: &mut Switches,
    stamp: Stamp,
    record: &Record<'_>,
    recording: &mut Recording,
) -> Result<()> {
    match record.body {
        Body::Waking { tid, is_interrupt } => {
            let waker = (!is_interrupt && record.pid.0 > 0).then_some((record.pid, record.tid));
            switches.woken(stamp.time, tid, waker, recording);
        }
        _ if record.pid.0 <= 0 || record.pid == own_pid() => {}
        Body::SwitchIn => switches.switched_in(stamp, record.tid),
        Body::SwitchOut { is_preempted } => switches.switched_out(stamp, record.tid, is_preempted),
        Body::Sample(_) => switches.ran(stamp, record.tid, true),
        Body::Name { is_exec: true, .. } => switches.execed(stamp, recording)?,
        Body::Name { .. } => switches.renamed(record.tid),
        Body::Fork { pid, tid } => switches.started(Stamp::new(stamp.time, pid), tid),
        Body::Exit => switches.ended(stamp, record.tid, recording)?,
        _ => {}
    }
    Ok(())
}
