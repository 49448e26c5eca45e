//! Finds out what this user may do with perf events, and explains each refusal.

use std::io;

use syscap_base::procfs;

use super::config::PerfConfig;
use super::event::SampledEvent;
use super::features::Features;
use super::sys::{PerfEvent, Scope, first_online_cpu, kernel_sysctl, max_sample_rate};
use crate::sysprofd;

const PARANOID: &str = "perf_event_paranoid";

/// What this user may do with perf events, as found by opening trial events.
pub struct PerfAccess {
    pub(super) features: Features,
    pub(super) uses_sysprofd: bool,
}

impl PerfAccess {
    /// Fails, with the reason, if this user cannot sample at all.
    pub fn probe() -> Result<Self, Refusal> {
        let features = Features::negotiate(|features| {
            let config = PerfConfig { separate_tracking: false, ..PerfConfig::unlimited(features) };
            try_open(&config, SampledEvent::CpuClock, Scope::Recorder)
        });
        match features {
            Ok(features) => Ok(Self { features, uses_sysprofd: false }),
            Err(error) => Err(Refusal::from_open_error(&error)),
        }
    }

    /// Opens an event on the recorder that never fires, if this user may do so.
    pub fn open_placeholder_event() -> Option<PerfEvent> {
        let config = PerfConfig::unlimited(Self::probe().ok()?.features);
        PerfEvent::open(config.ring_attr(1), Scope::Recorder, first_online_cpu()).ok()
    }

    /// Finds a way to record the whole system: by this user's own rights, or else through sysprofd.
    pub(super) fn probe_whole_system() -> anyhow::Result<Self> {
        let refusal =
            match Self::probe().and_then(|access| access.check_whole_system().map(|()| access)) {
                Ok(access) => return Ok(access),
                Err(refusal) => refusal,
            };
        sysprofd::connect().map_err(|error| {
            anyhow::anyhow!(
                "{refusal}. Sysprof's service sysprofd cannot be used instead: {error:#}"
            )
        })?;
        // An older sysprofd does not pass on the mask of registers, so the kernel refuses the
        // event.
        let features = Features { read_lost: false, ..Features::ALL };
        let stack_copies = try_open(
            &PerfConfig::unlimited(features),
            SampledEvent::CpuClock,
            Scope::SystemViaSysprofd,
        )
        .is_ok();
        Ok(Self { features: Features { stack_copies, ..features }, uses_sysprofd: true })
    }

    /// The highest sampling rate that the kernel allows, in samples per second.
    pub fn max_rate() -> u64 {
        max_sample_rate()
    }

    /// Checks that this user may sample kernel code.
    pub fn check_kernel_samples(&self) -> Result<(), Refusal> {
        if self.features.kernel_samples { Ok(()) } else { Err(Refusal::from_paranoid_level(1)) }
    }

    /// Explains why `/proc/kallsyms` shows this user no addresses.
    pub fn explain_hidden_kernel_symbols() -> Refusal {
        match kernel_sysctl("kptr_restrict") {
            Some(level @ 1..) => Refusal {
                reason: format!("kernel.kptr_restrict is {level}"),
                remedy: Some(format!("sudo sysctl kernel.kptr_restrict=0 kernel.{PARANOID}=1")),
            },
            _ => Refusal::from_paranoid_level(1),
        }
    }

    /// Checks that this user may record the whole system without sysprofd.
    pub fn check_whole_system(&self) -> Result<(), Refusal> {
        try_open(&PerfConfig::unlimited(self.features), SampledEvent::CpuClock, Scope::System)
            .map_err(|_| Refusal::from_paranoid_level(0))
    }

    /// Checks that `event` can be sampled.
    pub fn check_event(&self, event: SampledEvent) -> Result<(), Refusal> {
        if event.needs_kernel() {
            self.check_kernel_samples()?;
        }
        let scope = if self.uses_sysprofd { Scope::SystemViaSysprofd } else { Scope::Recorder };
        try_open(&PerfConfig::unlimited(self.features), event, scope).map_err(|error| {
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

fn try_open(config: &PerfConfig, event: SampledEvent, scope: Scope) -> io::Result<()> {
    let cpu = first_online_cpu();
    PerfEvent::open(config.sampling_attr(event, 1_000_000, cpu), scope, cpu).map(drop)
}

/// The reason why the kernel refuses a use of perf events.
#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    /// A command that would allow the use, if one is known.
    pub remedy: Option<String>,
}

impl Refusal {
    /// Explains the refusal of a use that needs `perf_event_paranoid` to be at most `level`.
    fn from_paranoid_level(level: i64) -> Self {
        match kernel_sysctl(PARANOID) {
            Some(current) if current > level => Self {
                reason: format!("kernel.{PARANOID} is {current}"),
                remedy: Some(format!("sudo sysctl kernel.{PARANOID}={level}")),
            },
            _ => Self { reason: "a security policy forbids it".into(), remedy: None },
        }
    }

    /// Explains why even the most basic event could not be opened.
    fn from_open_error(error: &io::Error) -> Self {
        let has_seccomp_filter = procfs::status("self", "Seccomp").is_some_and(|mode| mode != "0");
        let is_too_paranoid = kernel_sysctl(PARANOID).is_some_and(|level| level > 2);
        match error.raw_os_error() {
            Some(libc::EACCES) if is_too_paranoid => Self::from_paranoid_level(2),
            // At this level, Debian's and Ubuntu's kernels ask for more than CAP_PERFMON.
            Some(libc::EPERM | libc::ENOSYS) if has_seccomp_filter && is_too_paranoid => Self {
                reason: format!(
                    "a seccomp filter denies perf_event_open, and kernel.{PARANOID} is above 2"
                ),
                remedy: Some("docker run --cap-add SYS_ADMIN ...".into()),
            },
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS) if has_seccomp_filter => Self {
                reason: "a seccomp filter denies perf_event_open, as containers do by default"
                    .into(),
                remedy: Some("docker run --cap-add PERFMON ...".into()),
            },
            Some(libc::EACCES | libc::EPERM) => Self::from_paranoid_level(2),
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
        if let Some(remedy) = &self.remedy {
            write!(f, "; `{remedy}` allows it")?;
        }
        Ok(())
    }
}

impl std::error::Error for Refusal {}
