//! Records a capture.
//!
//! A [`session`] runs one loop on one thread: it waits, lets each [`Source`] hand what it has to the
//! [`Recording`], and flushes. A second thread finds [names](naming) meanwhile.

mod child;
mod inherited;
mod modules;
mod naming;
pub mod perf;
mod process;
mod processes;
mod procfs;
mod recording;
mod session;
mod signals;
mod status;

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
pub use child::LaunchError;
pub use procfs::process_of;
use recording::Recording;
pub use session::Session;
use syscap_format::{Nanos, Pid};

pub struct Options {
    pub target: Target,
    /// Run while recording. It is what is recorded only if the target says so.
    pub command: Vec<OsString>,
    pub output: PathBuf,
    pub duration: Option<Duration>,
    /// `None` records processes but takes no samples.
    pub sampling: Option<perf::Sampling>,
    pub quiet: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command, with all its threads and children.
    Command,
    /// Running processes, with the threads and children that they start from now on.
    Processes(Vec<Pid>),
    System,
}

/// Something that yields frames.
trait Source {
    /// Begins, before the command is launched.
    fn start(&mut self, recording: &mut Recording) -> Result<()>;

    /// Descriptors that become readable when [`drain`](Self::drain) is urgent. It is also called
    /// several times a second without that.
    fn wakeups(&self) -> Vec<BorrowedFd<'_>>;

    /// How soon it wants to be drained again, with or without a wakeup.
    fn patience(&self) -> Option<Duration>;

    /// Hands over what is ready, without waiting for more.
    fn drain(&mut self, recording: &mut Recording) -> Result<()>;

    /// Stops, and hands over the rest.
    fn finish(&mut self, recording: &mut Recording) -> Result<()>;
}

/// The time on the clock that captures use.
fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Nanos(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}
