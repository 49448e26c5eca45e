//! The recorder's address. It is copied from the environment once, because a program may change or
//! clear its environment, even while another thread is creating its ring.

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8};

use syscap_rt::ring;

use crate::env::{self, variable};

const MAX_LEN: usize = 96;

static RECORDER: [AtomicU8; MAX_LEN] = [const { AtomicU8::new(0) }; MAX_LEN];
static CONTROL_FD: AtomicI32 = AtomicI32::new(-1);
static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// Copies the recorder's address from the environment, unless this process or the parent that
/// forked it already has. Returns whether there is a recorder.
pub fn load() -> bool {
    IS_LOADED.load(Acquire)
        || store(variable(ring::RECORDER_VARIABLE), env::parse(ring::CONTROL_FD_VARIABLE))
}

/// Like [`load`], for a preloaded library. Each library has its own variable `name`, so that it
/// still reaches the recorder that preloaded it when the program runs another recorder.
pub fn load_from(name: &CStr) -> bool {
    store(variable(name), None)
}

/// Stores the address, and returns whether there is one. Threads that race here all store the same
/// values.
fn store(recorder: Option<&[u8]>, control_fd: Option<c_int>) -> bool {
    let recorder = recorder.filter(|recorder| recorder.len() <= MAX_LEN);
    if recorder.is_none() && control_fd.is_none() {
        return false;
    }
    for (slot, &byte) in RECORDER.iter().zip(recorder.unwrap_or_default()) {
        slot.store(byte, Relaxed);
    }
    CONTROL_FD.store(control_fd.unwrap_or(-1), Relaxed);
    IS_LOADED.store(true, Release);
    true
}

/// The recorder's `NAME:SECRET`, padded with NULs.
pub fn recorder() -> [u8; MAX_LEN] {
    let is_loaded = IS_LOADED.load(Acquire);
    RECORDER.each_ref().map(|byte| if is_loaded { byte.load(Relaxed) } else { 0 })
}

/// The descriptor of the socket to Sysprof's recorder, if there is one.
pub fn control_fd() -> Option<c_int> {
    IS_LOADED.load(Acquire).then(|| CONTROL_FD.load(Relaxed)).filter(|&fd| fd >= 0)
}
