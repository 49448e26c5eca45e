//! Opens the rings and the events of a recording, within what the machine allows.
//!
//! Each CPU has two rings. Samples are large and may be lost under load; records about processes
//! are small and have a ring of their own, because one lost map would misname many samples.
//! Waits take a third, and without them the counts of threads that end do.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashSet;
use syscap_format::Pid;

use super::attr::Features;
use super::ring::{Content, Ring};
use super::sys::{Counter, Task, online_cpus};
use super::waking::Waking;
use super::{Access, Sampling, Unwind};
use crate::capture::extension;
use crate::record::{Target, procfs};
use crate::text;

/// The most stack that the kernel copies.
const FULL_COPY: usize = 65_528;
/// With less than this, frame pointers do better.
const LEAST_COPY: usize = 2 << 10;
/// A ring holds at least this many samples, or the copies shrink.
const LEAST_SAMPLES_PER_RING: usize = 8;
/// About what a sample takes besides its copy of the stack.
const SAMPLE_OVERHEAD: usize = 512;
/// Descriptors to leave for binaries and the like.
const SPARE_DESCRIPTORS: u64 = 200;

/// How a recording is set up.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) features: Features,
    pub(super) sampling: Option<Sampling>,
    /// Bytes of stack that each sample copies; 0 for the kernel's walk along frame pointers.
    pub stack_copy: usize,
    /// Bytes in each CPU's ring of samples.
    pub ring_size: usize,
    pub(super) separate_tracking: bool,
    pub(super) starts_at_exec: bool,
    pub(super) has_switches: bool,
    pub(super) waking: Option<Waking>,
    /// Where it settles for less, in words.
    pub notes: Vec<String>,
}

impl Plan {
    pub(super) fn unlimited(features: Features) -> Self {
        Self {
            features,
            sampling: None,
            stack_copy: if features.stack_copies { FULL_COPY } else { 0 },
            ring_size: 0,
            separate_tracking: true,
            starts_at_exec: false,
            has_switches: false,
            waking: None,
            notes: Vec::new(),
        }
    }

    /// What a recording of a command would get.
    pub fn trial(sampling: Sampling) -> Result<Self> {
        Ok(Streams::open(&Target::Command, Some(sampling), false)?.plan)
    }

    /// How often to look at the rings without being woken. A wakeup costs the target two interrupts,
    /// and samples of CPU time come no faster than a known rate, so they need none.
    pub(super) fn patience(&self) -> Option<Duration> {
        let period = self.sampling.filter(|it| it.event.is_cpu_time())?.period;
        let samples = (self.ring_size / (self.stack_copy + SAMPLE_OVERHEAD) / 4).clamp(1, 16);
        Some(Duration::from_nanos(period * samples as u64).max(Duration::from_micros(500)))
    }

    pub(super) fn describe(&self, how: &mut extension::Recording) {
        how.notes.extend(self.notes.iter().cloned());
        let Some(sampling) = self.sampling else { return };
        how.sampler = "perf".into();
        how.event = sampling.event.name();
        how.period = sampling.period;
        how.is_cpu_time = sampling.event.is_cpu_time();
        how.unwind = if self.stack_copy > 0 { "dwarf" } else { "fp" }.into();
        how.kernel = self.features.kernel;
    }
}

/// Sums over all events.
#[derive(Default)]
pub struct Totals {
    pub count: u64,
    pub lost_samples: u64,
    pub lost_events: u64,
}

pub struct Streams {
    pub plan: Plan,
    pub rings: Vec<Ring>,
    samplers: Vec<Counter>,
    trackers: Vec<Counter>,
    switchers: Vec<Counter>,
}

impl Streams {
    pub fn open(target: &Target, sampling: Option<Sampling>, waits: bool) -> Result<Self> {
        let access = match target {
            Target::System => {
                Access::to_all().context("this user may not record the whole system")?
            }
            _ => Access::probe().context("perf events are not allowed here")?,
        };
        if matches!(target, Target::Cgroup(_)) {
            access.whole_system().context("this user may not record a control group")?;
        }
        ensure!(!(waits && access.by_helper), "Sysprof's helper cannot record waits; use sudo");
        let mut plan = Plan::unlimited(access.features);
        (plan.sampling, plan.starts_at_exec) = (sampling, *target == Target::Command);
        plan.has_switches = waits;
        // Where it takes the helper, this user may be allowed no event at all.
        let (all, ring_owner) = match access.by_helper {
            true => (Task::AllByHelper, Task::AllByHelper),
            false => (Task::All, Task::Recorder),
        };
        plan.notes.extend(access.by_helper.then(|| "the events come from Sysprof's helper".into()));
        plan.waking = (waits && access.features.kernel).then(Waking::find).flatten();
        if plan.waking.is_some()
            && Counter::open(plan.switches_attr(), Task::Recorder, online_cpus()[0]).is_err()
        {
            plan.waking = None;
        }
        if let Some(Sampling { event, unwind, .. }) = sampling {
            access.event(event).with_context(|| format!("cannot sample {}", event.name()))?;
            if unwind == Unwind::Fp {
                plan.stack_copy = 0;
            } else if plan.stack_copy == 0 {
                let who = if access.by_helper {
                    "this version of Sysprof's helper"
                } else {
                    "the kernel"
                };
                plan.notes
                    .push(format!("{who} copies no stacks, so only frame pointers are followed"));
            }
        }
        let cpus = online_cpus();
        if let Target::Processes(pids) = target {
            let threads: usize = pids.iter().map(|&pid| procfs::threads(pid).len()).sum();
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
            let needed =
                ((2 + usize::from(waits)) * (threads + 1) * cpus.len()) as u64 + SPARE_DESCRIPTORS;
            plan.separate_tracking =
                sampling.is_none() || limit.is_none_or(|limit| needed <= limit);
        }

        let rings = map_rings(&mut plan, &cpus, ring_owner)?;
        if plan.stack_copy == 0 && sampling.is_some_and(|it| it.unwind == Unwind::Dwarf) {
            bail!("--unwind dwarf is not possible: {}", plan.notes.join("; "));
        }
        let mut streams =
            Self { plan, rings, samplers: Vec::new(), trackers: Vec::new(), switchers: Vec::new() };
        // Any CPU may write to each of these rings. Kernels that can read losses let one at a time.
        let is_timed = sampling.is_some_and(|it| it.event.is_cpu_time());
        if *target == Target::Command && is_timed && !waits && access.features.read_lost {
            let size = (streams.plan.ring_size / 64).max(rustix::param::page_size());
            let map = |&cpu: &u32| {
                let owner = Counter::open(streams.plan.ring_attr(size / 2), Task::Recorder, cpu)?;
                Ring::map(owner, size, cpu, Content::Counts)
            };
            let counts: io::Result<Vec<Ring>> = cpus.iter().map(map).collect();
            streams.rings.extend(counts.unwrap_or_default());
        }
        match target {
            // The command inherits the recorder's own events, and its exec switches them on.
            Target::Command => streams.watch(Task::Recorder).context("cannot open perf events")?,
            Target::System => streams.watch(all).context("cannot open perf events")?,
            Target::Cgroup(path) => File::open(path)
                .and_then(|folder| streams.watch(Task::Cgroup(folder.as_raw_fd())))
                .with_context(|| format!("cannot open perf events for {}", path.display()))?,
            Target::Processes(pids) => pids.iter().try_for_each(|&pid| streams.attach(pid))?,
        }
        Ok(streams)
    }

    /// In how many parts the CPU time of a thread comes, at its end.
    pub fn counts_per_thread(&self) -> usize {
        self.rings.iter().filter(|ring| ring.content == Content::Counts).count()
    }

    fn watch(&mut self, task: Task) -> io::Result<()> {
        for ring in &self.rings {
            let (attr, list) = match (ring.content, self.plan.sampling) {
                (Content::Samples, Some(it)) => {
                    (self.plan.sampling_attr(it.event, it.period, ring.cpu), &mut self.samplers)
                }
                (Content::Switches, _) => (self.plan.switches_attr(), &mut self.switchers),
                (Content::Counts, _) => (self.plan.counts_attr(), &mut self.trackers),
                _ => (self.plan.tracking_attr(), &mut self.trackers),
            };
            let counter = Counter::open(attr, task, ring.cpu)?;
            counter.redirect(ring.descriptor())?;
            list.push(counter);
        }
        Ok(())
    }

    fn attach(&mut self, pid: Pid) -> Result<()> {
        let mut attached = HashSet::default();
        // A thread that is not attached yet may start another, so look until there is nothing new.
        for _ in 0..8 {
            let mut threads = procfs::threads(pid);
            threads.retain(|&tid| attached.insert(tid));
            if threads.is_empty() {
                break;
            }
            for tid in threads {
                match self.watch(Task::Thread(tid)) {
                    Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                        return Err(attach_failed(pid, &error));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn start_tracking(&self) -> Result<()> {
        let first = if self.plan.separate_tracking { &self.trackers } else { &self.samplers };
        switch(first, true)
    }

    pub fn start_sampling(&self) -> Result<()> {
        switch(&self.switchers, true)?;
        switch(&self.samplers, true)
    }

    pub fn stop(&mut self) -> Result<Totals> {
        switch(&self.samplers, false)?;
        switch(&self.trackers, false)?;
        switch(&self.switchers, false)?;
        // Closing a tracepoint takes the kernel a tenth of a second. Without a thread it is done here.
        let switchers = std::mem::take(&mut self.switchers);
        let _ = self.plan.waking.map(|_| std::thread::Builder::new().spawn(|| drop(switchers)));
        self.totals()
    }

    pub fn totals(&self) -> Result<Totals> {
        let sum = |counters: &[Counter]| {
            let mut read = counters.iter().map(Counter::read);
            read.try_fold((0, 0), |sum, next| next.map(|next| (sum.0 + next.0, sum.1 + next.1)))
                .context("cannot read a perf event")
        };
        let (count, lost_samples) = sum(&self.samplers)?;
        Ok(Totals { count, lost_samples, lost_events: sum(&self.trackers)?.1 })
    }
}

fn switch(counters: &[Counter], on: bool) -> Result<()> {
    counters.iter().try_for_each(|counter| counter.switch(on)).context("cannot switch a perf event")
}

fn attach_failed(pid: Pid, error: &io::Error) -> anyhow::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => "; it is another user's or is protected, so use sudo",
        Some(libc::EMFILE) => {
            "; each thread needs a descriptor for each CPU, so raise `ulimit -Hn`"
        }
        _ => "",
    };
    anyhow!("cannot attach to process {pid}: {error}{advice}")
}

/// Maps the largest rings that the limits on locked memory allow, and fits the plan to them.
fn map_rings(plan: &mut Plan, cpus: &[u32], owner: Task) -> Result<Vec<Ring>> {
    let page = rustix::param::page_size();
    let wanted = wanted_ring_size(plan, cpus.len());
    let mut size = wanted;
    let rings = loop {
        let tracking_size = (size / 16).clamp(page, 1 << 20);
        let map = |&cpu: &u32| {
            // A new process is urgent, since its files may soon be gone.
            let wake_at = match plan.sampling {
                _ if !plan.separate_tracking => 1,
                Some(it) if it.event.is_cpu_time() => size / 4 * 3,
                _ => size / 8,
            };
            let samples = plan.sampling.map(|_| (size, wake_at, Content::Samples));
            let tracking = plan.separate_tracking.then_some((tracking_size, 1, Content::Processes));
            let switches_size = (size / 2).clamp(page, 4 << 20);
            let switches =
                plan.has_switches.then_some((switches_size, switches_size / 2, Content::Switches));
            let plan = &*plan;
            [samples, tracking, switches].into_iter().flatten().map(
                move |(size, wake_at, content)| {
                    let owner = Counter::open(plan.ring_attr(wake_at), owner, cpu)?;
                    Ring::map(owner, size, cpu, content)
                },
            )
        };
        match cpus.iter().flat_map(map).collect::<io::Result<Vec<Ring>>>() {
            Ok(rings) => break rings,
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                size /= 2;
                if size < page {
                    bail!("no locked memory is left for perf's rings; raise `ulimit -l`");
                }
            }
            Err(error) => return Err(error).context("cannot map perf's rings"),
        }
    };
    plan.ring_size = size;
    let room = size / LEAST_SAMPLES_PER_RING;
    if plan.sampling.is_some() && size < wanted.min(1 << 20) {
        let mut note =
            format!("`ulimit -l` limits each CPU's ring to {}", text::bytes(size as u64));
        if plan.stack_copy > room && room >= LEAST_COPY {
            plan.stack_copy = room;
            note += &format!(", and stacks to their top {}", text::bytes(room as u64));
        } else if plan.stack_copy > room {
            plan.stack_copy = 0;
            note += ", so only frame pointers are followed";
        }
        plan.notes.push(note);
    }
    Ok(rings)
}

/// Room for about a tenth of a second, within bounds that suit a machine with many CPUs.
fn wanted_ring_size(plan: &Plan, cpus: usize) -> usize {
    let per_second = match plan.sampling {
        Some(it) if it.event.is_cpu_time() => (1_000_000_000 / it.period) as usize,
        Some(_) => 10_000,
        None => 1_000,
    };
    let wanted = (per_second / 8).max(32) * (plan.stack_copy + SAMPLE_OVERHEAD).min(1 << 16);
    let most = ((128 << 20) / cpus.max(1)).clamp(2 << 20, 32 << 20);
    wanted.clamp(2 << 20, most).next_power_of_two()
}
