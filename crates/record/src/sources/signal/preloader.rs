//! Makes the command load the signal sampler, and warns if it did not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use syscap_base::procfs;
use syscap_capture::metadata::RecordingInfo;
use syscap_rt::agent::{
    KERNEL_ONLY, KERNEL_TOO, KERNEL_VARIABLE, PERF_EVENTS_VARIABLE, PERIOD_VARIABLE,
    RECORDER_VARIABLE,
};

use crate::context::SourceContext;
use crate::preload;
use crate::source::Source;
use crate::sources::perf::{PerfAccess, PerfEvent};

/// What the signal sampler does in a recording.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentRole {
    /// It takes all samples, and reports the processes.
    Sampler,
    /// It samples only the time in the kernel, and perf does the rest.
    KernelOnly,
}

pub struct AgentPreloader {
    role: AgentRole,
    /// Whether samples in the kernel get a marker for their system call.
    names_calls: bool,
    library: PathBuf,
    period: u64,
    /// The address to which the library sends its rings.
    listener_address: String,
    /// An unused perf event, or `None` if the library is to open none. While any event exists, the
    /// program can open its own without delay.
    placeholder_event: Option<PerfEvent>,
}

impl AgentPreloader {
    /// Puts the library where programs can load it, and adds the sampler's settings to `info`.
    pub fn install(
        role: AgentRole,
        period: u64,
        listener_address: String,
        info: &mut RecordingInfo,
    ) -> Result<Self> {
        let library = preload::install(&preload::AGENT)?;
        info.kernel_calls = info.waits;
        if role == AgentRole::Sampler {
            info.sampler = "signal".into();
            info.event = "cpu-clock".into();
            info.unwind = "dwarf".into();
            info.period = period;
            info.is_cpu_time = true;
        }
        Ok(Self {
            role,
            names_calls: info.kernel_calls,
            library,
            period,
            listener_address,
            placeholder_event: (role == AgentRole::Sampler)
                .then(PerfAccess::open_placeholder_event)
                .flatten(),
        })
    }
}

impl Source for AgentPreloader {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        // The user's own preloads come first, because sanitizers require that.
        preload::add_to_command(command, &self.library, false);
        command.env(OsStr::from_bytes(PERIOD_VARIABLE.to_bytes()), self.period.to_string());
        command.env(OsStr::from_bytes(RECORDER_VARIABLE.to_bytes()), &self.listener_address);
        let kernel = match self.role {
            AgentRole::KernelOnly => KERNEL_ONLY,
            AgentRole::Sampler if self.names_calls => KERNEL_TOO,
            AgentRole::Sampler => 0,
        };
        command.env(OsStr::from_bytes(KERNEL_VARIABLE.to_bytes()), kernel.to_string());
        let events = OsStr::from_bytes(PERF_EVENTS_VARIABLE.to_bytes());
        if self.placeholder_event.is_some() {
            command.env(events, procfs::status("self", "Seccomp_filters").unwrap_or("0".into()));
        } else {
            command.env_remove(events);
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        let Some(command) = context.processes().command_without_agent() else { return Ok(()) };
        context.warn(format!(
            "{command} was not sampled: a program that is static, setuid or 32-bit, or that has no \
             C library, cannot load the sampler"
        ))
    }
}
