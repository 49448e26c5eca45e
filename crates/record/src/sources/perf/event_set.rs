//! Opens, starts and stops the perf events of a recording.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashSet;
use rustix::process::{Resource, getrlimit};
use syscap_base::procfs;
use syscap_format::Pid;

use super::access::PerfAccess;
use super::config::PerfConfig;
use super::ring::Ring;
use super::ring_kind::RingKind;
use super::sys::{EventCounts, PerfEvent, Scope, first_online_cpu, online_cpus};
use super::waking::WakingTracepoint;
use super::{Sampling, Unwind, ring_setup};
use crate::Target;

/// The number of file descriptors to leave free for binaries and other files.
const RESERVED_DESCRIPTORS: u64 = 200;
/// How many times the threads of a process are listed while the recorder attaches to it.
const MAX_ATTACH_PASSES: usize = 8;

impl PerfConfig {
    /// Returns the configuration that a recording of a command would get.
    pub fn probe(sampling: Sampling) -> Result<Self> {
        Ok(EventSet::open(&Target::Command, Some(sampling), false)?.config)
    }
}

/// The kernel's counts, summed over all CPUs and threads.
#[derive(Default)]
pub struct Totals {
    /// How often the sampled event has occurred. For CPU time, this is in nanoseconds.
    pub count: u64,
    pub lost_samples: u64,
    /// The number of lost records about processes.
    pub lost_events: u64,
}

/// The perf events of a recording, and the rings that they write to.
pub struct EventSet {
    pub config: PerfConfig,
    pub rings: Vec<Ring>,
    sampling_events: Vec<PerfEvent>,
    tracking_events: Vec<PerfEvent>,
    switch_events: Vec<PerfEvent>,
}

impl EventSet {
    /// Opens the events for `target`. They start out disabled.
    pub fn open(target: &Target, sampling: Option<Sampling>, records_waits: bool) -> Result<Self> {
        let access = check_access(target, records_waits)?;
        let mut config = configure(&access, target, sampling, records_waits)?;
        // The kernel takes up to a tenth of a second to close the last event of a tracepoint. So this
        // event stays open until the others are.
        let _trial_event = try_waking_tracepoint(&mut config, &access);
        let cpus = online_cpus();
        ensure!(!cpus.is_empty(), "neither /sys nor /proc lists the CPUs; mount one of them");
        if let Target::Processes(pids) = target {
            config.separate_tracking =
                sampling.is_none() || has_descriptors_for_tracking(pids, cpus.len(), records_waits);
        }

        // A user who needs sysprofd may not be allowed any event, not even one to map a ring from.
        let ring_owner =
            if access.uses_sysprofd { Scope::SystemViaSysprofd } else { Scope::Recorder };
        let mut rings = ring_setup::map_rings(&mut config, &cpus, ring_owner)?;
        let requires_dwarf = sampling.is_some_and(|sampling| sampling.unwind == Unwind::Dwarf);
        if requires_dwarf && config.stack_copy_size == 0 {
            bail!("--unwind dwarf is not possible: {}", config.notes.join("; "));
        }
        // Any CPU may write to any of these rings. Kernels that have `read_lost` serialize the
        // writes.
        if *target == Target::Command
            && config.cpu_time_period().is_some()
            && !records_waits
            && access.features.read_lost
        {
            rings.extend(ring_setup::map_thread_time_rings(&config, &cpus).unwrap_or_default());
        }

        let mut events = Self {
            config,
            rings,
            sampling_events: Vec::new(),
            tracking_events: Vec::new(),
            switch_events: Vec::new(),
        };
        match target {
            // The command inherits the recorder's own events, and its exec enables them.
            Target::Command => {
                events.open_events(Scope::Recorder).context("cannot open perf events")?;
            }
            Target::System => {
                let scope =
                    if access.uses_sysprofd { Scope::SystemViaSysprofd } else { Scope::System };
                events.open_events(scope).context("cannot open perf events")?;
            }
            Target::Cgroup(path) => File::open(path)
                .and_then(|folder| events.open_events(Scope::Cgroup(folder.as_raw_fd())))
                .with_context(|| format!("cannot open perf events for {}", path.display()))?,
            Target::Processes(pids) => {
                for &pid in pids {
                    events.attach(pid)?;
                }
            }
        }
        Ok(events)
    }

    /// The number of records that together report the CPU time of a thread that exits.
    pub fn time_records_per_thread(&self) -> usize {
        self.rings.iter().filter(|ring| ring.kind == RingKind::ThreadTimes).count()
    }

    /// Opens one event on `scope` for each ring.
    fn open_events(&mut self, scope: Scope) -> io::Result<()> {
        for ring in &self.rings {
            let (attr, events) = match (ring.kind, self.config.sampling) {
                (RingKind::Samples, Some(Sampling { event, period, .. })) => {
                    (self.config.sampling_attr(event, period, ring.cpu), &mut self.sampling_events)
                }
                (RingKind::Switches, _) => (self.config.switches_attr(), &mut self.switch_events),
                (RingKind::ThreadTimes, _) => {
                    (self.config.thread_time_attr(), &mut self.tracking_events)
                }
                _ => (self.config.tracking_attr(), &mut self.tracking_events),
            };
            let event = PerfEvent::open(attr, scope, ring.cpu)?;
            event.set_output(ring.descriptor())?;
            events.push(event);
        }
        Ok(())
    }

    fn attach(&mut self, pid: Pid) -> Result<()> {
        let mut attached = HashSet::default();
        // A thread that is not attached yet may start another, so repeat until no new thread
        // appears.
        for pass in 0.. {
            let mut threads = procfs::threads(pid);
            threads.retain(|&tid| attached.insert(tid));
            if threads.is_empty() {
                break;
            }
            if pass == MAX_ATTACH_PASSES {
                self.config.notes.push(format!(
                    "process {pid} kept starting threads while syscap attached, so a few of them may be \
                     missing; launch it with syscap to record every thread"
                ));
                break;
            }
            for tid in threads {
                if let Err(error) = self.open_events(Scope::Thread(tid))
                    && error.raw_os_error() != Some(libc::ESRCH)
                {
                    return Err(attach_error(pid, &error));
                }
            }
        }
        Ok(())
    }

    /// Enables the events that report forks, execs, mappings and exits.
    pub fn start_tracking(&self) -> Result<()> {
        let events = if self.config.separate_tracking {
            &self.tracking_events
        } else {
            &self.sampling_events
        };
        set_enabled(events, true)
    }

    /// Enables the events that report samples and context switches.
    pub fn start_sampling(&self) -> Result<()> {
        set_enabled(&self.switch_events, true)?;
        set_enabled(&self.sampling_events, true)
    }

    /// Disables all events, and returns their final counts.
    pub fn stop(&mut self) -> Result<Totals> {
        set_enabled(&self.sampling_events, false)?;
        set_enabled(&self.tracking_events, false)?;
        set_enabled(&self.switch_events, false)?;
        let switch_events = std::mem::take(&mut self.switch_events);
        if self.config.waking.is_some() {
            // Closing a tracepoint takes the kernel a tenth of a second, so another thread does it.
            // If that thread cannot start, the events are closed here.
            let _ = std::thread::Builder::new().spawn(|| drop(switch_events));
        } else {
            drop(switch_events);
        }
        self.totals()
    }

    pub fn totals(&self) -> Result<Totals> {
        let samples = sum_counts(&self.sampling_events)?;
        let tracking = sum_counts(&self.tracking_events)?;
        Ok(Totals { count: samples.value, lost_samples: samples.lost, lost_events: tracking.lost })
    }
}

fn check_access(target: &Target, records_waits: bool) -> Result<PerfAccess> {
    let access = match target {
        Target::System => {
            PerfAccess::probe_whole_system().context("this user may not record the whole system")?
        }
        _ => PerfAccess::probe().context("perf events are not allowed here")?,
    };
    if matches!(target, Target::Cgroup(_)) {
        access.check_whole_system().context("this user may not record a control group")?;
    }
    ensure!(!(records_waits && access.uses_sysprofd), "sysprofd cannot record waits; use sudo");
    Ok(access)
}

/// Builds the configuration that `access` allows, before the sizes of the rings are known.
fn configure(
    access: &PerfAccess,
    target: &Target,
    sampling: Option<Sampling>,
    records_waits: bool,
) -> Result<PerfConfig> {
    let mut config = PerfConfig::unlimited(access.features);
    config.sampling = sampling;
    config.starts_at_exec = *target == Target::Command;
    config.records_switches = records_waits;
    if access.uses_sysprofd {
        config.notes.push("the events come from sysprofd, Sysprof's system service".into());
    }
    if let Some(Sampling { event, unwind, .. }) = sampling {
        access.check_event(event).with_context(|| format!("cannot sample {}", event.name()))?;
        if unwind == Unwind::Fp {
            config.stack_copy_size = 0;
        } else if config.stack_copy_size == 0 {
            let provider =
                if access.uses_sysprofd { "this version of sysprofd" } else { "the kernel" };
            let note = format!("{provider} copies no stacks, so only frame pointers are followed");
            config.notes.push(note);
        }
    }
    Ok(config)
}

/// Adds the tracepoint for wakeups to `config` if this user may open it, and returns the event that
/// showed this.
fn try_waking_tracepoint(config: &mut PerfConfig, access: &PerfAccess) -> Option<PerfEvent> {
    if !(config.records_switches && access.features.kernel_samples) {
        return None;
    }
    config.waking = Some(WakingTracepoint::find()?);
    let event = PerfEvent::open(config.switches_attr(), Scope::Recorder, first_online_cpu()).ok();
    if event.is_none() {
        config.waking = None;
    }
    event
}

/// Whether the limit on file descriptors leaves room for a separate tracking event on each thread
/// of `pids` and each CPU.
fn has_descriptors_for_tracking(pids: &[Pid], cpus: usize, records_waits: bool) -> bool {
    let threads: usize = pids.iter().map(|&pid| procfs::threads(pid).len()).sum();
    let rings_per_cpu = 2 + usize::from(records_waits);
    let needed = (rings_per_cpu * (threads + 1) * cpus) as u64 + RESERVED_DESCRIPTORS;
    getrlimit(Resource::Nofile).current.is_none_or(|limit| needed <= limit)
}

fn set_enabled(events: &[PerfEvent], enabled: bool) -> Result<()> {
    for event in events {
        event.set_enabled(enabled).context("cannot enable or disable a perf event")?;
    }
    Ok(())
}

fn sum_counts(events: &[PerfEvent]) -> Result<EventCounts> {
    let mut sum = EventCounts::default();
    for event in events {
        let counts = event.read().context("cannot read a perf event")?;
        sum.value += counts.value;
        sum.lost += counts.lost;
    }
    Ok(sum)
}

fn attach_error(pid: Pid, error: &io::Error) -> anyhow::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; the process belongs to another user or is protected, so use sudo"
        }
        Some(libc::EMFILE) => {
            "; each thread needs a descriptor for each CPU, so raise `ulimit -Hn`"
        }
        _ => "",
    };
    anyhow!("cannot attach to process {pid}: {error}{advice}")
}
