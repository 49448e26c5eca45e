//! The profiler of systems that the sampler does not know: it never starts.

use std::ffi::c_void;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Settings;

pub fn start(_: &Arc<Settings>) -> io::Result<()> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "the profiler needs Linux with glibc, on x86-64 or AArch64",
    ))
}

pub fn toggle_by_signal(settings: &Arc<Settings>) -> io::Result<()> {
    start(settings)
}

pub fn stop(_: &Settings) -> io::Result<()> {
    Ok(())
}

pub fn is_running(_: &Settings) -> bool {
    false
}

pub fn path(_: &Settings) -> Option<PathBuf> {
    None
}

pub fn add_this_thread(_: &Settings) {}

pub fn forget(_: &Settings) {}

pub unsafe fn chain_signal(_info: *const c_void, _context: *const c_void) -> bool {
    false
}
