//! Records a capture.
//!
//! A [`session`] runs one loop on one thread: it waits, lets each [`Source`] hand what it has to the
//! [`Recording`], and flushes. A second thread finds [names](naming) meanwhile.

mod agent;
pub mod cgroup;
mod child;
mod collector;
mod counters;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod helper;
mod inherited;
mod modules;
mod naming;
pub mod perf;
mod preload;
mod process;
mod processes;
mod procfs;
mod recording;
mod runtimes;
mod session;
mod signals;
mod sink;
mod sources;
mod status;
mod traces;
mod waits;
mod words;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
pub use child::LaunchError;
pub use procfs::process_of;
use recording::Recording;
use rustix::event::{PollFd, PollFlags, Timespec};
pub use session::Session;
pub use sink::Series;
use syscap_format::{Nanos, Pid};

pub struct Options {
    pub target: Target,
    /// Run while recording. It is what is recorded only if the target says so.
    pub command: Vec<OsString>,
    /// Added to the command's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Variables that each give the command a descriptor to write a capture of its own to.
    pub trace_variables: Vec<&'static str>,
    pub output: PathBuf,
    /// `None` for one capture of it all.
    pub series: Option<Series>,
    pub labels: BTreeMap<String, String>,
    /// Whether a file that has the output's name is kept under another.
    pub keeps_old: bool,
    /// Whether to record counters about the machine.
    pub counters: bool,
    pub duration: Option<Duration>,
    /// `None` records processes but takes no samples.
    pub sampling: Option<perf::Sampling>,
    pub sampler: Sampler,
    /// How many times the command is run, unless it fails.
    pub runs: u32,
    /// Whether to switch on a runtime's support for perf.
    pub names_scripts: bool,
    pub waits: bool,
    /// The mean number of bytes between the allocations to record, or 0 for all.
    pub heap_interval: Option<u64>,
    pub quiet: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command, with all its threads and children.
    Command,
    /// Running processes, with the threads and children that they start from now on.
    Processes(Vec<Pid>),
    /// All that runs in the control group with this folder, or in one below it.
    Cgroup(PathBuf),
    System,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sampler {
    /// As perf, or as signal where perf events are not allowed
    Auto,
    /// The kernel's perf events
    Perf,
    /// Timers and signals inside the program, through a preloaded library
    Signal,
    /// Take no samples
    None,
}

/// Something that yields frames. Its methods come in the order of its life.
trait Source {
    /// Begins, before the command is launched.
    fn start(&mut self, _: &mut Recording) -> Result<()> {
        Ok(())
    }

    /// Gives the command what it needs to reach this source.
    fn prepare(&mut self, _: &mut Command) -> Result<()> {
        Ok(())
    }

    /// Descriptors that become readable when [`drain`](Self::drain) is urgent.
    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// How soon it wants to be drained without a wakeup. It is at least twice a second anyway.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// Hands over what is ready, without waiting for more.
    fn drain(&mut self, _: &mut Recording) -> Result<()> {
        Ok(())
    }

    /// Hands over what it holds back to compress, since the capture is about to go to disk.
    fn flush(&mut self, _: &mut Recording) -> Result<()> {
        Ok(())
    }

    /// Hands over all that belongs in the piece of a series that is about to end.
    fn end_piece(&mut self, recording: &mut Recording) -> Result<()> {
        self.flush(recording)
    }

    /// The capture is a new one, which has the processes but nothing else that was written before.
    fn begin_piece(&mut self, _: &mut Recording) -> Result<()> {
        Ok(())
    }

    /// Stops, and hands over the rest.
    fn finish(&mut self, recording: &mut Recording) -> Result<()>;
}

/// The time on the clock that captures use.
fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Nanos(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// What to add to [`now`] for nanoseconds since 1970.
fn clock_offset() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64 - now().0
}

/// Waits until a descriptor is readable. Returns false only if none was in that time.
fn wait_for(descriptors: &[BorrowedFd<'_>], patience: Duration) -> bool {
    let mut polled: Vec<_> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    rustix::event::poll(&mut polled, Timespec::try_from(patience).ok().as_ref()) != Ok(0)
}
