//! Starts, drains and stops the perf events of a recording.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::metadata::{Loss, RecordingInfo};
use syscap_format::Stamp;

use super::drain_pool::DrainPool;
use super::event_set::EventSet;
use super::handler::RecordHandler;
use super::ring_kind::RingKind;
use super::{Sampling, order};
use crate::cgroup;
use crate::context::SourceContext;
use crate::source::Source;
use crate::sources::scheduler::SharedObserver;
use crate::target::Target;

pub struct PerfSource {
    target: Target,
    events: EventSet,
    handler: RecordHandler,
    drain_pool: DrainPool,
    /// The interval at which the rings for processes are polled, while they must not wake the recorder.
    burst_poll_timeout: Option<Duration>,
    /// The part of the kernel's count of the sampled event that belongs to earlier segments.
    earlier_count: u64,
}

impl PerfSource {
    /// Opens all events without enabling them, and adds their settings to `info`.
    pub fn open(
        target: &Target,
        sampling: Option<Sampling>,
        records_switches: bool,
        info: &mut RecordingInfo,
    ) -> Result<Self> {
        let events = EventSet::open(target, sampling, records_switches)?;
        events.config.describe(info);
        let handler =
            RecordHandler::new(target, events.config.clone(), events.time_records_per_thread());
        Ok(Self {
            target: target.clone(),
            events,
            handler,
            drain_pool: DrainPool::new(),
            burst_poll_timeout: None,
            earlier_count: 0,
        })
    }

    /// Opens only the events for context switches, in a command that the signal sampler samples.
    pub fn open_beside_agent(info: &mut RecordingInfo) -> Result<Self> {
        let mut source = Self::open(&Target::Command, None, true, info)?;
        source.handler.leaves_processes_to_agent = true;
        Ok(source)
    }

    pub fn set_scheduler_observer(&mut self, observer: SharedObserver) {
        self.handler.set_scheduler_observer(observer);
    }

    /// Starts the drain pool if the target has many threads. This counts the forks that are still
    /// in the rings, because once those threads run, the recorder may get no time to read them.
    fn start_drain_pool_if_needed(&mut self) {
        if self.drain_pool.is_running() {
            return;
        }
        let mut thread_count = self.handler.thread_count() as isize;
        for ring in &mut self.events.rings {
            if ring.kind == RingKind::Processes {
                ring.refresh();
                thread_count += ring.thread_count_change();
            }
        }
        let thread_count = thread_count.max(0) as usize;
        self.drain_pool.start_if_needed(thread_count, &mut self.events.rings, &self.events.config);
    }

    /// Reports the CPU time of the segment that ends. `count` is the kernel's total so far.
    fn report_cpu_time(&mut self, count: u64, context: &mut SourceContext) {
        let sampling = self.events.config.sampling;
        let counts_cpu_time = sampling.is_some_and(|sampling| sampling.event.is_cpu_time());
        if counts_cpu_time && self.target != Target::System && !self.handler.saw_duplicates() {
            let end = &mut context.summary_mut().end;
            end.cpu_ns = end.cpu_ns.max(Some(count.saturating_sub(self.earlier_count)));
        }
        self.earlier_count = count;
    }
}

impl Source for PerfSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        // The kernel enables a command's events itself, at the command's `exec`.
        if self.target == Target::Command {
            return Ok(());
        }
        // Tracking starts before `/proc` is read, so that no change falls between the two.
        let tracking_start = now();
        self.events.start_tracking()?;
        let running = match &self.target {
            Target::Processes(pids) => pids.clone(),
            Target::Cgroup(folder) => cgroup::processes(folder),
            Target::Command | Target::System => procfs::all_processes(),
        };
        for &pid in &running {
            context.update_processes().adopt(Stamp::new(tracking_start, pid))?;
        }
        self.start_drain_pool_if_needed();
        let sampling_start = now();
        self.events.start_sampling()?;
        for pid in running {
            self.handler.report_existing_threads(Stamp::new(sampling_start, pid), context)?;
        }
        Ok(())
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        let polled_kind = self.burst_poll_timeout.map(|_| RingKind::Processes);
        let rings = self.events.rings.iter().filter(|ring| Some(ring.kind) != polled_kind);
        rings.map(|ring| ring.descriptor()).collect()
    }

    fn poll_timeout(&self) -> Option<Duration> {
        let timeouts = [
            self.events.config.poll_timeout(),
            self.handler.poll_timeout(),
            self.burst_poll_timeout,
        ];
        timeouts.into_iter().flatten().min()
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        self.start_drain_pool_if_needed();
        self.handler.stops.receive(context)?;
        let horizon = now();
        order::drain(&mut self.events.rings, |position, bytes| {
            self.handler.handle(position, bytes, context)
        })?;
        self.burst_poll_timeout = self.handler.thread_bursts.poll_timeout(horizon);
        self.handler.end_round(horizon, context)
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        self.handler.emit_held_samples(false, context)
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.handler.emit_held_samples(true, context)?;
        self.report_cpu_time(self.events.totals()?.count, context);
        Ok(())
    }

    fn suspend(&mut self) {
        self.handler.stops.release_all();
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        self.handler.stops.finish(context)?;
        let totals = self.events.stop()?;
        self.drain(context)?;
        self.handler.emit_held_samples(true, context)?;
        // The kernel reports a loss only with the next record that fits, and there may be none.
        let reported = self.handler.reported_loss();
        context.count_loss(Loss {
            samples: totals.lost_samples.saturating_sub(reported.samples),
            events: totals.lost_events.saturating_sub(reported.events),
            ..Loss::default()
        });
        self.report_cpu_time(totals.count, context);
        Ok(())
    }
}
