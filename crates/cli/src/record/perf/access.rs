//! Why perf events are refused, and what would allow them.

use std::io;

use super::attr::Features;
use super::sys::{Counter, Task, online_cpus, setting};
use super::{Event, Plan};
use crate::record::{helper, procfs};

const PARANOID: &str = "perf_event_paranoid";

/// What this user may do here, found by trying.
pub struct Access {
    pub(super) features: Features,
    pub(super) by_helper: bool,
}

impl Access {
    /// The error says in words why nothing can be sampled.
    pub fn probe() -> Result<Self, Refusal> {
        let features = Features::negotiate(|features| {
            let plan = Plan { separate_tracking: false, ..Plan::unlimited(features) };
            try_event(&plan, Event::CpuClock, Task::Recorder)
        });
        let own = |features| Self { features, by_helper: false };
        features.map(own).map_err(|error| Refusal::of_all(&error))
    }

    /// An event on the recorder that never fires, if this user may have one.
    pub fn placeholder() -> Option<Counter> {
        let plan = Plan::unlimited(Self::probe().ok()?.features);
        Counter::open(plan.ring_attr(1), Task::Recorder, *online_cpus().first()?).ok()
    }

    /// For the whole system: this user's own, or else that of Sysprof's helper.
    pub(super) fn to_all() -> anyhow::Result<Self> {
        let refusal = match Self::probe().and_then(|own| own.whole_system().map(|()| own)) {
            Ok(own) => return Ok(own),
            Err(refusal) => refusal,
        };
        helper::enlist().map_err(|why| {
            anyhow::anyhow!("{refusal}. Sysprof's helper cannot stand in: {why:#}")
        })?;
        // An older helper cannot ask for registers, and the kernel then refuses.
        let features = Features { read_lost: false, ..Features::ALL };
        let stack_copies =
            try_event(&Plan::unlimited(features), Event::CpuClock, Task::AllByHelper).is_ok();
        Ok(Self { features: Features { stack_copies, ..features }, by_helper: true })
    }

    /// The most samples a second. The kernel's timer stops at 100,000, whatever it is told.
    pub fn highest_rate() -> u64 {
        setting("perf_event_max_sample_rate").map_or(100_000, |rate| rate.clamp(1, 100_000) as u64)
    }

    pub fn kernel(&self) -> Result<(), Refusal> {
        self.features.kernel.then_some(()).ok_or_else(|| Refusal::until_paranoid(1))
    }

    pub fn whole_system(&self) -> Result<(), Refusal> {
        try_event(&Plan::unlimited(self.features), Event::CpuClock, Task::All)
            .map_err(|_| Refusal::until_paranoid(0))
    }

    pub fn event(&self, event: Event) -> Result<(), Refusal> {
        if event.needs_kernel() {
            self.kernel()?;
        }
        let task = if self.by_helper { Task::AllByHelper } else { Task::Recorder };
        try_event(&Plan::unlimited(self.features), event, task).map_err(|error| {
            let reason = match error.raw_os_error() {
                Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
                    "this machine has no counter for it, as is usual in a virtual machine".into()
                }
                _ => error.to_string(),
            };
            Refusal { reason, remedy: None }
        })
    }
}

fn try_event(plan: &Plan, event: Event, task: Task) -> io::Result<()> {
    let cpu = online_cpus().first().copied().unwrap_or(0);
    Counter::open(plan.sampling_attr(event, 1_000_000, cpu), task, cpu).map(drop)
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    /// What would lift it.
    pub remedy: Option<String>,
}

impl Refusal {
    fn until_paranoid(level: i64) -> Self {
        match setting(PARANOID) {
            Some(now) if now > level => Self {
                reason: format!("kernel.{PARANOID} is {now}"),
                remedy: Some(format!("sudo sysctl kernel.{PARANOID}={level}")),
            },
            _ => Self { reason: "a security policy forbids it".into(), remedy: None },
        }
    }

    fn of_all(error: &io::Error) -> Self {
        let is_filtered = procfs::status("self", "Seccomp").is_some_and(|mode| mode != "0");
        let is_too_paranoid = setting(PARANOID).is_some_and(|level| level > 2);
        match error.raw_os_error() {
            Some(libc::EACCES) if is_too_paranoid => Self::until_paranoid(2),
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS) if is_filtered => Self {
                reason: "a seccomp filter denies perf_event_open, as containers do by default"
                    .into(),
                remedy: Some("docker run --cap-add PERFMON ...".into()),
            },
            Some(libc::EACCES | libc::EPERM) => Self::until_paranoid(2),
            Some(libc::ENOSYS) => {
                Self { reason: "this kernel has no perf events".into(), remedy: None }
            }
            _ => Self { reason: format!("perf_event_open failed: {error}"), remedy: None },
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; `{remedy}` allows it"))
    }
}

impl std::error::Error for Refusal {}
