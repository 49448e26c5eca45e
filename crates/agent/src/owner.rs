//! Which process the sampler's state belongs to, and what the sampler is there for.
//!
//! The child of a `vfork` shares all of its parent's memory, but has none of its timers. So code that
//! may run in such a child checks the process id before it touches the state.

use core::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use syscap_inproc::sys;

/// The id of the process that has the sampler's timers.
pub static PID: AtomicI32 = AtomicI32::new(0);

/// Whether the sampler's state belongs to the calling process.
pub fn is_this_process() -> bool {
    PID.load(SeqCst) == sys::pid()
}

/// Whether perf samples this process's own code, so that the library only adds its time in the kernel.
pub static IS_KERNEL_ONLY: AtomicBool = AtomicBool::new(false);
