//! Where the recorder is. It is copied from the environment once, since a program may change or
//! clear that, also while another thread makes its ring.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8};

use syscap_rt::ring;

const MAX_LEN: usize = 96;

static RECORDER: [AtomicU8; MAX_LEN] = [const { AtomicU8::new(0) }; MAX_LEN];
static CONTROL_FD: AtomicI32 = AtomicI32::new(-1);
static IS_KNOWN: AtomicBool = AtomicBool::new(false);

/// Whether the environment names a recorder, or did so in the parent of a `fork`.
pub fn learn() -> bool {
    IS_KNOWN.load(Acquire) || store(variable(ring::RECORDER), number(ring::CONTROL_FD))
}

/// As [`learn`], for a preloaded library. Each has a variable of its own, so that it still reaches
/// the recorder that preloaded it when the program runs another recorder.
pub fn learn_from(name: &CStr) -> bool {
    store(variable(name), None)
}

/// Threads that come here at once all store the same values.
fn store(recorder: Option<&[u8]>, control_fd: Option<c_int>) -> bool {
    let recorder = recorder.filter(|recorder| recorder.len() <= MAX_LEN);
    if recorder.is_none() && control_fd.is_none() {
        return false;
    }
    for (slot, &byte) in RECORDER.iter().zip(recorder.unwrap_or_default()) {
        slot.store(byte, Relaxed);
    }
    CONTROL_FD.store(control_fd.unwrap_or(-1), Relaxed);
    IS_KNOWN.store(true, Release);
    true
}

/// The recorder's `NAME:SECRET`, padded with NULs.
pub fn recorder() -> [u8; MAX_LEN] {
    let is_known = IS_KNOWN.load(Acquire);
    RECORDER.each_ref().map(|byte| if is_known { byte.load(Relaxed) } else { 0 })
}

pub fn control_fd() -> Option<c_int> {
    IS_KNOWN.load(Acquire).then(|| CONTROL_FD.load(Relaxed)).filter(|&fd| fd >= 0)
}

/// The C library's list of variables. It is null until the C library has started.
pub fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: a program may not change its environment while another thread reads it.
    unsafe { environ }
}

/// Reads a variable without `getenv`, which shells replace, and without the standard library's
/// lock, which a forked child may find taken.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    let list = Some(environment()).filter(|list| !list.is_null())?;
    // SAFETY: the list holds C strings up to a null pointer, and no thread changes it meanwhile.
    let entries = (0..).map_while(|index| unsafe {
        let entry = *list.add(index);
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    });
    let mut values = entries.filter_map(|it| it.strip_prefix(name.to_bytes())?.strip_prefix(b"="));
    values.next().filter(|value| !value.is_empty())
}

/// The value of a variable that holds a number.
pub fn number<T: core::str::FromStr>(name: &CStr) -> Option<T> {
    str::from_utf8(variable(name)?).ok()?.parse().ok()
}
