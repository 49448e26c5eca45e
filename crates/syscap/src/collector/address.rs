//! Where the recorder is. It is copied from the environment once, since a program may change or
//! clear that, also while another thread makes its ring.

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8};

use syscap_rt::ring;

const LONGEST: usize = 96;

static RECORDER: [AtomicU8; LONGEST] = [const { AtomicU8::new(0) }; LONGEST];
static CONTROL_FD: AtomicI32 = AtomicI32::new(-1);
static IS_KNOWN: AtomicBool = AtomicBool::new(false);

/// Whether the environment names a recorder, or did so in the parent of a `fork`. Threads that come
/// here at once all store the same.
pub fn learn() -> bool {
    if !IS_KNOWN.load(Acquire) {
        let recorder = variable(ring::RECORDER).filter(|recorder| recorder.len() <= LONGEST);
        let fd = variable(ring::CONTROL_FD).and_then(|fd| str::from_utf8(fd).ok()?.parse().ok());
        if recorder.is_none() && fd.is_none() {
            return false;
        }
        RECORDER
            .iter()
            .zip(recorder.unwrap_or_default())
            .for_each(|(slot, &byte)| slot.store(byte, Relaxed));
        CONTROL_FD.store(fd.unwrap_or(-1), Relaxed);
        IS_KNOWN.store(true, Release);
    }
    true
}

/// The value of [`ring::RECORDER`], padded with NULs.
pub fn recorder() -> [u8; LONGEST] {
    let is_known = IS_KNOWN.load(Acquire);
    RECORDER.each_ref().map(|byte| if is_known { byte.load(Relaxed) } else { 0 })
}

pub fn control_fd() -> Option<RawFd> {
    IS_KNOWN.load(Acquire).then(|| CONTROL_FD.load(Relaxed)).filter(|&fd| fd >= 0)
}

/// Reads the environment without the standard library's lock, which a forked child may find taken.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: a program may not change its environment while another thread reads it.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null())
            .then(|| CStr::from_ptr(value).to_bytes())
            .filter(|value| !value.is_empty())
    }
}
