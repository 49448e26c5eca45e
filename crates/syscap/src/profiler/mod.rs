//! The public API of the self-profiler.

mod builder;
#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu"
)))]
#[path = "unsupported.rs"]
mod engine;

use std::ffi::{c_int, c_void};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use builder::{Clock, ProfilerBuilder, Stacks};
#[cfg(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu"
))]
use syscap_inproc::profiler as engine;

use crate::client::secure_variable;

/// Samples the program from inside, and writes a capture. It needs no recorder and no privilege.
///
/// ```no_run
/// let profiler = syscap::Profiler::builder().path("server-%PID%.syscap").build()?;
/// profiler.start()?;
/// // Do the work to be profiled.
/// profiler.stop()?;
/// # std::io::Result::Ok(())
/// ```
///
/// While the profiler runs, the program's marks, logs and counters go into the same capture. The file
/// is updated twice a second. Dropping the profiler stops it, and so does `exit`.
///
/// Only one profiler runs at a time in a process. In the child of a `fork`, no profiler is running,
/// and any may be started. A library that has started a profiler must not be unloaded.
///
/// The profiler needs Linux with glibc, on x86-64 or AArch64. Elsewhere, [`start`](Self::start) fails
/// with [`io::ErrorKind::Unsupported`].
#[derive(Debug)]
pub struct Profiler(Arc<engine::Settings>);

impl Profiler {
    /// The signal of the profiler's timers and perf events. It is a real-time signal, so the program
    /// can still use SIGPROF.
    pub const SIGNAL: c_int = syscap_rt::agent::OWN_SIGNAL;

    /// Returns the default settings: every thread is sampled 1,000 times per second of its CPU time.
    pub fn builder() -> ProfilerBuilder {
        ProfilerBuilder::new()
    }

    /// Starts a profiler if `SYSCAP_OUTPUT` is set; see [`ProfilerBuilder::environment`].
    pub fn start_from_env() -> io::Result<Option<Self>> {
        if secure_variable(builder::OUTPUT_VARIABLE).is_none() {
            return Ok(None);
        }
        let profiler = Self::builder().environment().build()?;
        profiler.start()?;
        Ok(Some(profiler))
    }

    /// Starts a run, unless this profiler is already running. An earlier run's capture is kept: a
    /// later run writes a numbered file, or appends to the same descriptor.
    pub fn start(&self) -> io::Result<()> {
        engine::start(&self.0)
    }

    /// Stops the run and completes the capture, if this profiler is running. Returns the run's first
    /// error.
    pub fn stop(&self) -> io::Result<()> {
        engine::stop(&self.0)
    }

    /// Returns whether this profiler is running. A run also ends if its capture cannot be written.
    pub fn is_running(&self) -> bool {
        engine::is_running(&self.0)
    }

    /// Returns the file of the latest run, or `None` before the first run and if the capture goes to
    /// a descriptor or a recorder.
    pub fn path(&self) -> Option<PathBuf> {
        engine::path(&self.0)
    }

    /// Samples the calling thread from now on, including in later runs, and unblocks
    /// [`SIGNAL`](Self::SIGNAL) on it. Without this call, a new thread is found within about 10 ms.
    pub fn add_this_thread(&self) {
        engine::add_this_thread(&self.0);
    }

    /// Passes a signal to the profiler, and returns whether the signal was meant for it. This is for
    /// a program that [installs its own handlers](ProfilerBuilder::host_owns_signals). It preserves
    /// `errno`.
    ///
    /// # Safety
    ///
    /// The caller must be a handler that was installed with `SA_SIGINFO`, and must pass its own
    /// second and third arguments.
    pub unsafe fn chain_signal(info: *const c_void, context: *const c_void) -> bool {
        // SAFETY: the caller passes the arguments of a running handler.
        unsafe { engine::chain_signal(info, context) }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        engine::unregister(&self.0);
    }
}
