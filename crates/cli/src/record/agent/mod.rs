//! The source that needs no perf events: a library, preloaded into each program, that samples it by
//! signals. Its rings come through the collector, and [`stream`] reads them.

mod install;
pub mod stream;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use syscap_rt::agent::PERIOD;

use super::{Recording, Source};
use crate::capture::extension;

pub struct Agent {
    library: PathBuf,
    period: u64,
}

impl Agent {
    /// Puts the library where programs can load it, and fills in how it will record.
    pub fn install(period: u64, how: &mut extension::Recording) -> Result<Self> {
        let library = install::install()?;
        (how.sampler, how.event, how.unwind) =
            ("signal".into(), "cpu-clock".into(), "dwarf".into());
        (how.period, how.is_cpu_time) = (period, true);
        Ok(Self { library, period })
    }
}

impl Source for Agent {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        // The user's own come first, as sanitizers insist. AddressSanitizer also objects to any
        // preloaded library before the one that a program is linked with.
        append_to_list(command, "LD_PRELOAD", self.library.as_os_str());
        append_to_list(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
        command.env(OsStr::from_bytes(PERIOD.to_bytes()), self.period.to_string());
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        let unreached = recording.processes.unreached_command().map(|command| {
            format!("{command} was not sampled: a program that is static or setuid cannot load the sampler")
        });
        unreached.into_iter().try_for_each(|warning| recording.warn(warning))
    }
}

fn append_to_list(command: &mut Command, variable: &str, item: &OsStr) {
    let given = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
    let mut list =
        given.map(OsString::from).or_else(|| std::env::var_os(variable)).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(item);
    command.env(variable, list);
}
