//! A profiler's settings.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use syscap_rt::agent::SHORTEST_OWN_PERIOD;

use super::{Profiler, engine};

pub const OUTPUT: &str = "SYSCAP_OUTPUT";
const RATE: &str = "SYSCAP_RATE";
const HIGHEST_RATE: u32 = (1_000_000_000 / SHORTEST_OWN_PERIOD) as u32;

/// The time that samples are spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Each thread's CPU time. A thread that waits gets no signal.
    Cpu,
    /// Real time, so waits are sampled too. Calls that a signal always ends, such as `poll` and
    /// `nanosleep`, then fail with `EINTR`.
    Wall,
}

/// What the stacks of samples hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stacks {
    /// Native frames, with the thread's [labels](crate::Label) in their places among them.
    Mixed,
    /// Labels alone, or `[no label]`.
    Labels,
    /// Native frames alone.
    Native,
}

#[derive(Debug)]
pub enum Output {
    Default,
    Path(PathBuf),
    File(File),
}

#[derive(Debug)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_env = "gnu"
    )),
    allow(dead_code)
)]
pub struct Settings {
    pub id: u64,
    /// The process that they were made in.
    pub pid: u32,
    pub rate: u32,
    pub clock: Clock,
    pub stacks: Stacks,
    pub output: Output,
    pub address: String,
    pub chosen_threads: bool,
    pub toggles: bool,
    pub host_owns_signals: bool,
}

/// The settings of a [`Profiler`]. A later call overrides an earlier one.
#[derive(Debug)]
#[must_use]
pub struct ProfilerBuilder {
    settings: Settings,
    /// What was wrong with the environment.
    refusal: Option<String>,
}

impl ProfilerBuilder {
    pub(super) fn new() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let settings = Settings {
            id: LAST_ID.fetch_add(1, Relaxed),
            pid: std::process::id(),
            rate: 1000,
            clock: Clock::Cpu,
            stacks: Stacks::Mixed,
            output: Output::Default,
            address: String::new(),
            chosen_threads: false,
            toggles: false,
            host_owns_signals: false,
        };
        Self { settings, refusal: None }
    }

    /// Samples a second for each thread, from 1 to 10,000. The profiler moves the rate by up to 3%, so
    /// that it cannot lock on to periodic work. Without perf events, CPU time is sampled only at the
    /// kernel's tick, and one stack then counts for all the periods since the last.
    pub fn rate(mut self, hertz: u32) -> Self {
        self.settings.rate = hertz;
        self
    }

    /// By default [`Clock::Cpu`].
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.clock = clock;
        self
    }

    /// By default [`Stacks::Mixed`].
    pub fn stacks(mut self, stacks: Stacks) -> Self {
        self.settings.stacks = stacks;
        self
    }

    /// Writes to this path, in which `%PID%`, `%TID%` (of the thread that starts the run) and
    /// `%ADDRESS%` are replaced. A file that is there before the first run is kept as `PATH.old`.
    ///
    /// With neither a path nor a [file](Self::file), samples go to `syscap record` if that runs the
    /// program, or else to `SYSPROF_TRACE_FD`, or else to `syscap-%PID%.syscap` in the temporary folder.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        // A server may change its folder between runs.
        let path = path.into();
        self.settings.output = Output::Path(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Writes to an open file, pipe or socket. A file is emptied at the first run.
    pub fn file(mut self, file: impl Into<File>) -> Self {
        self.settings.output = Output::File(file.into());
        self
    }

    /// What `%ADDRESS%` stands for, such as a server's host and port. A `/` in it becomes `_`.
    pub fn address(mut self, address: &str) -> Self {
        self.settings.address = address.replace('/', "_");
        self
    }

    /// Samples only the threads that call [`Profiler::add_this_thread`].
    pub fn chosen_threads(mut self, only_chosen: bool) -> Self {
        self.settings.chosen_threads = only_chosen;
        self
    }

    /// Has each SIGUSR2 start or stop the profiler, from [`build`](Self::build) on. Errors then go
    /// to standard error. The child of a `fork` needs a profiler of its own for this.
    pub fn toggle_by_sigusr2(mut self, toggles: bool) -> Self {
        self.settings.toggles = toggles;
        self
    }

    /// Installs no signal handler. The host's own, for [`Profiler::SIGNAL`] and for SIGUSR2 if that
    /// toggles, call [`Profiler::chain_signal`].
    pub fn host_owns_signals(mut self, host_owns: bool) -> Self {
        self.settings.host_owns_signals = host_owns;
        self
    }

    /// Takes the [path](Self::path) from `SYSCAP_OUTPUT` and the [rate](Self::rate) from
    /// `SYSCAP_RATE`, where they are set. A setuid program does not read them.
    pub fn environment(mut self) -> Self {
        if let Some(text) = variable(RATE) {
            let rate = text.to_str().and_then(|rate| rate.trim().parse().ok());
            match rate.filter(|rate| (1..=HIGHEST_RATE).contains(rate)) {
                Some(rate) => self.settings.rate = rate,
                None => {
                    self.refusal =
                        Some(format!("{RATE} is {text:?}; give a number from 1 to {HIGHEST_RATE}"))
                }
            }
        }
        match variable(OUTPUT) {
            Some(path) => self.path(path),
            None => self,
        }
    }

    /// Makes the profiler, which does not run yet.
    pub fn build(self) -> io::Result<Profiler> {
        let rate = self.settings.rate;
        let bad_rate = || {
            let is_bad = !(1..=HIGHEST_RATE).contains(&rate);
            is_bad.then(|| format!("the rate is {rate}; give one from 1 to {HIGHEST_RATE}"))
        };
        if let Some(refusal) = self.refusal.or_else(bad_rate) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, refusal));
        }
        let profiler = Profiler(Arc::new(self.settings));
        if profiler.0.toggles {
            engine::toggle_by_signal(&profiler.0)?;
        }
        Ok(profiler)
    }
}

/// Whoever starts a setuid program must not choose what it writes to.
pub fn variable(name: &str) -> Option<OsString> {
    #[cfg(target_os = "linux")]
    // SAFETY: it only reads what the kernel passed.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    std::env::var_os(name).filter(|value| !value.is_empty())
}
