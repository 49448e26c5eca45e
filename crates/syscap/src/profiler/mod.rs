//! The profiler that a program runs on itself.

mod builder;
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_env = "gnu"
    )),
    path = "no_engine.rs"
)]
mod engine;

use std::ffi::{c_int, c_void};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use builder::Settings;
pub use builder::{Clock, ProfilerBuilder, Stacks};

/// Samples the program from inside, and writes a capture. It needs no recorder and no privilege.
///
/// ```no_run
/// let profiler = syscap::Profiler::builder().path("server-%PID%.syscap").build()?;
/// profiler.start()?;
/// // The work.
/// profiler.stop()?;
/// # std::io::Result::Ok(())
/// ```
///
/// While it runs, the program's marks, logs and counters go into the same capture. The file is
/// brought up to date twice a second. Dropping the profiler stops it, and so does `exit`.
///
/// One profiler runs at a time in a process. In the child of a `fork` none runs, and any may be
/// started. A library that has started one must not be unloaded. It samples on x86-64 and AArch64 Linux with
/// glibc; elsewhere [`start`](Self::start) fails with [`io::ErrorKind::Unsupported`].
#[derive(Debug)]
pub struct Profiler(Arc<Settings>);

impl Profiler {
    /// The signal of the profiler's timers and perf events: a real-time one, so SIGPROF stays the
    /// program's.
    pub const SIGNAL: c_int = syscap_rt::agent::OWN_SIGNAL;

    /// Settings for all threads, at 1,000 samples for each second of their CPU time.
    pub fn builder() -> ProfilerBuilder {
        ProfilerBuilder::new()
    }

    /// Starts one if `SYSCAP_OUTPUT` is set; see [`ProfilerBuilder::environment`].
    pub fn start_from_env() -> io::Result<Option<Self>> {
        if builder::variable(builder::OUTPUT).is_none() {
            return Ok(None);
        }
        let profiler = Self::builder().environment().build()?;
        profiler.start().map(|()| Some(profiler))
    }

    /// Starts a run, unless this one is running. An earlier run's capture is kept: a later run gets
    /// a numbered file, or is added to what a descriptor holds.
    pub fn start(&self) -> io::Result<()> {
        engine::start(&self.0)
    }

    /// Completes the capture, if this one is running. The error is the first that the run met.
    pub fn stop(&self) -> io::Result<()> {
        engine::stop(&self.0)
    }

    /// It is false, too, once the capture could not be written.
    pub fn is_running(&self) -> bool {
        engine::is_running(&self.0)
    }

    /// The file of the latest run. `None` before the first, and where it went to no path.
    pub fn path(&self) -> Option<PathBuf> {
        engine::path(&self.0)
    }

    /// Has the calling thread sampled from now on and in later runs, and unblocks [`SIGNAL`](Self::SIGNAL)
    /// for it. Without this, a new thread is found within about 10 ms.
    pub fn add_this_thread(&self) {
        engine::add_this_thread(&self.0);
    }

    /// For a host that [keeps its signals](ProfilerBuilder::host_owns_signals): lets the profiler
    /// see one, and returns whether it was the profiler's. It keeps `errno`.
    ///
    /// # Safety
    ///
    /// It is called by a handler that was installed with `SA_SIGINFO`, with that handler's second
    /// and third arguments.
    pub unsafe fn chain_signal(info: *const c_void, context: *const c_void) -> bool {
        // SAFETY: the caller's promise.
        unsafe { engine::chain_signal(info, context) }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        engine::forget(&self.0);
    }
}
