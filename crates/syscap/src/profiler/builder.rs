//! Collects and validates the settings of a profiler.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use syscap_rt::agent::MIN_SELF_PROFILER_PERIOD;

use super::Profiler;
use super::engine::{self, Output, Settings};
use crate::client::secure_variable;

pub const OUTPUT_VARIABLE: &str = "SYSCAP_OUTPUT";
const RATE_VARIABLE: &str = "SYSCAP_RATE";
const MAX_RATE: u32 = (1_000_000_000 / MIN_SELF_PROFILER_PERIOD) as u32;

/// The clock that decides when a thread is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Each thread's CPU time. A thread that waits gets no signal.
    Cpu,
    /// Real time, so waits are sampled too. Calls that a signal always interrupts, such as `poll` and
    /// `nanosleep`, then fail with `EINTR`.
    Wall,
}

/// The kinds of stack frame that samples contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stacks {
    /// Native frames, with the thread's [labels](crate::Label) interleaved in call order.
    Mixed,
    /// Only labels. A sample without any shows `[no label]`.
    Labels,
    /// Only native frames.
    Native,
}

/// The settings of a [`Profiler`]. A later call overrides an earlier one.
#[derive(Debug)]
#[must_use]
pub struct ProfilerBuilder {
    settings: Settings,
    /// The error in an environment variable, which [`build`](Self::build) reports.
    environment_error: Option<String>,
}

impl ProfilerBuilder {
    pub(super) fn new() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let settings = Settings {
            id: LAST_ID.fetch_add(1, Relaxed),
            pid: std::process::id(),
            rate: 1000,
            is_cpu_time: true,
            has_native_frames: true,
            has_labels: true,
            output: Output::Default,
            address: String::new(),
            only_chosen_threads: false,
            toggle_by_sigusr2: false,
            host_owns_signals: false,
        };
        Self { settings, environment_error: None }
    }

    /// Sets the samples per second for each thread, from 1 to 10,000. The profiler shifts the rate by
    /// up to 3%, so that it cannot fall in step with periodic work. Without perf events, CPU time is
    /// sampled only at the kernel's tick, and one stack then counts for every period since the
    /// previous sample.
    pub fn rate(mut self, hertz: u32) -> Self {
        self.settings.rate = hertz;
        self
    }

    /// Sets the clock. The default is [`Clock::Cpu`].
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.is_cpu_time = clock == Clock::Cpu;
        self
    }

    /// Sets what stacks contain. The default is [`Stacks::Mixed`].
    pub fn stacks(mut self, stacks: Stacks) -> Self {
        self.settings.has_native_frames = stacks != Stacks::Labels;
        self.settings.has_labels = stacks != Stacks::Native;
        self
    }

    /// Writes to this path, in which `%PID%`, `%TID%` (of the thread that starts the run) and
    /// `%ADDRESS%` are replaced. A file that exists before the first run is renamed to `PATH.old`.
    ///
    /// With neither a path nor a [file](Self::file), samples go to `syscap record` if that runs the
    /// program, or else to `SYSPROF_TRACE_FD`, or else to `syscap-%PID%.syscap` in the temporary folder.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        // A server may change its working directory between runs.
        let path = path.into();
        self.settings.output = Output::Path(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Writes to an open file, pipe or socket. A file is truncated at the first run.
    pub fn file(mut self, file: impl Into<File>) -> Self {
        self.settings.output = Output::File(file.into());
        self
    }

    /// Sets the text that replaces `%ADDRESS%` in the path, such as a server's host and port. Each
    /// `/` in the text becomes `_`.
    pub fn address(mut self, address: &str) -> Self {
        self.settings.address = address.replace('/', "_");
        self
    }

    /// Samples only the threads that call [`Profiler::add_this_thread`].
    pub fn chosen_threads(mut self, only_chosen: bool) -> Self {
        self.settings.only_chosen_threads = only_chosen;
        self
    }

    /// Makes each SIGUSR2 start or stop the profiler, from [`build`](Self::build) on. Errors then go
    /// to standard error. The child of a `fork` needs a profiler of its own for this.
    pub fn toggle_by_sigusr2(mut self, toggles: bool) -> Self {
        self.settings.toggle_by_sigusr2 = toggles;
        self
    }

    /// Installs no signal handler. The program must then call [`Profiler::chain_signal`] from its
    /// own handlers for [`Profiler::SIGNAL`] and, if it toggles the profiler, for SIGUSR2.
    pub fn host_owns_signals(mut self, host_owns: bool) -> Self {
        self.settings.host_owns_signals = host_owns;
        self
    }

    /// Takes the [path](Self::path) from `SYSCAP_OUTPUT` and the [rate](Self::rate) from
    /// `SYSCAP_RATE`, if they are set. A setuid program does not read them.
    pub fn environment(mut self) -> Self {
        if let Some(text) = secure_variable(RATE_VARIABLE) {
            let rate = text.to_str().and_then(|rate| rate.trim().parse().ok());
            match rate {
                Some(rate @ 1..=MAX_RATE) => self.settings.rate = rate,
                _ => {
                    self.environment_error = Some(format!(
                        "{RATE_VARIABLE} is {text:?}; give a number from 1 to {MAX_RATE}"
                    ));
                }
            }
        }
        match secure_variable(OUTPUT_VARIABLE) {
            Some(path) => self.path(path),
            None => self,
        }
    }

    /// Creates the profiler, without starting it.
    pub fn build(self) -> io::Result<Profiler> {
        if let Some(message) = self.environment_error {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let rate = self.settings.rate;
        if !(1..=MAX_RATE).contains(&rate) {
            let message = format!("the rate is {rate}; give one from 1 to {MAX_RATE}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let profiler = Profiler(Arc::new(self.settings));
        if profiler.0.toggle_by_sigusr2 {
            engine::enable_toggle(&profiler.0)?;
        }
        Ok(profiler)
    }
}
