//! The source that needs no perf events: a library, preloaded into each program, that samples it by
//! signals. Its rings come through the collector, and [`stream`] reads them.

pub mod endings;
pub mod stream;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use syscap_rt::agent::{EVENTS, PERIOD, RECORDER};

use super::perf::{Access, Counter};
use super::{Recording, Source, preload, procfs};
use crate::capture::extension;

pub struct Agent {
    library: PathBuf,
    period: u64,
    /// Where the library brings its rings.
    recorder: String,
    /// `None` where perf events are denied. While one event exists, the program opens its own without delay.
    placeholder_event: Option<Counter>,
}

impl Agent {
    /// Puts the library where programs can load it, and fills in how it will record.
    pub fn install(period: u64, recorder: String, how: &mut extension::Recording) -> Result<Self> {
        let library = preload::install(&preload::AGENT)?;
        (how.sampler, how.event, how.unwind) =
            ("signal".into(), "cpu-clock".into(), "dwarf".into());
        (how.period, how.is_cpu_time) = (period, true);
        Ok(Self { library, period, recorder, placeholder_event: Access::placeholder() })
    }
}

impl Source for Agent {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        // The user's own come first, as sanitizers insist.
        preload::add(command, &self.library, false);
        command.env(OsStr::from_bytes(PERIOD.to_bytes()), self.period.to_string());
        command.env(OsStr::from_bytes(RECORDER.to_bytes()), &self.recorder);
        let events = OsStr::from_bytes(EVENTS.to_bytes());
        match self.placeholder_event {
            Some(_) => {
                command.env(events, procfs::status("self", "Seccomp_filters").unwrap_or("0".into()))
            }
            None => command.env_remove(events),
        };
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        let unreached = recording.processes.unreached_command().map(|command| {
            format!("{command} was not sampled: a program that is static, setuid or 32-bit, or that has no C library, cannot load the sampler")
        });
        unreached.into_iter().try_for_each(|warning| recording.warn(warning))
    }
}
