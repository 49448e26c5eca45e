//! Stubs for `syscap_inproc::profiler`, on systems that the self-profiler does not support. The
//! profiler never starts.

#![allow(dead_code, reason = "each item mirrors an item of the real profiler")]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Debug)]
pub enum Output {
    Default,
    Path(PathBuf),
    File(File),
}

#[derive(Debug)]
pub struct Settings {
    pub id: u64,
    pub pid: u32,
    pub rate: u32,
    pub is_cpu_time: bool,
    pub has_native_frames: bool,
    pub has_labels: bool,
    pub output: Output,
    pub address: String,
    pub only_chosen_threads: bool,
    pub toggle_by_sigusr2: bool,
    pub host_owns_signals: bool,
}

pub fn start(_: &Arc<Settings>) -> io::Result<()> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "the profiler needs Linux with glibc, on x86-64 or AArch64",
    ))
}

pub fn enable_toggle(settings: &Arc<Settings>) -> io::Result<()> {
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

pub fn unregister(_: &Settings) {}

pub unsafe fn chain_signal(_info: *const c_void, _context: *const c_void) -> bool {
    false
}
