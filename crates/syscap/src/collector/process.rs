//! Whether this process is recorded, and which process it is.
//!
//! A ring belongs to one thread of one process, but `fork` copies the thread's pointer to it. So each
//! process has an *epoch*, each ring remembers the one that it was made in, and a child's starts as
//! unknown. The kernel sees to that by wiping the page, which covers a raw `clone` too; a fork
//! handler does the same for old kernels.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use syscap_rt::ring::{CONTROL_FD, RECORDER};

const UNKNOWN: u32 = 0;
const INACTIVE: u32 = 1;

/// All zeros in a new process.
#[repr(C, align(4096))]
pub struct Process {
    epoch: AtomicU32,
    /// See [`Header::program`](syscap_rt::ring::Header::program).
    program: AtomicU64,
    /// Events that were dropped by a thread with no ring to count them in.
    pub uncounted: AtomicU64,
    pub open_rings: AtomicUsize,
}

pub static PROCESS: Process = Process {
    epoch: AtomicU32::new(UNKNOWN),
    program: AtomicU64::new(0),
    uncounted: AtomicU64::new(0),
    open_rings: AtomicUsize::new(0),
};

#[inline(always)]
pub fn is_active() -> bool {
    let epoch = epoch();
    epoch != INACTIVE && (epoch != UNKNOWN || start().is_some())
}

#[inline(always)]
pub fn epoch() -> u32 {
    PROCESS.epoch.load(Relaxed)
}

/// The epoch, which it works out if it is unknown. `None` if no one records.
#[cold]
pub fn start() -> Option<u32> {
    /// Not wiped, so that a child never repeats an ancestor's.
    static LAST_EPOCH: AtomicU32 = AtomicU32::new(INACTIVE);
    if epoch() == UNKNOWN {
        let is_recorded = variable(RECORDER).or_else(|| variable(CONTROL_FD)).is_some();
        let new = if is_recorded {
            keeping_errno(watch_forks);
            LAST_EPOCH.fetch_add(1, Relaxed) + 1
        } else {
            INACTIVE
        };
        // If another thread came first, its answer stands.
        let _ = PROCESS.epoch.compare_exchange(UNKNOWN, new, Relaxed, Relaxed);
    }
    Some(epoch()).filter(|&epoch| epoch != INACTIVE)
}

/// The recorder is gone.
pub fn stop() {
    PROCESS.epoch.store(INACTIVE, Relaxed);
}

pub fn program() -> u64 {
    let _ = PROCESS.program.compare_exchange(0, super::now() as u64, Relaxed, Relaxed);
    PROCESS.program.load(Relaxed)
}

fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        PROCESS.epoch.store(UNKNOWN, Relaxed);
        PROCESS.program.store(0, Relaxed);
        PROCESS.uncounted.store(0, Relaxed);
        PROCESS.open_rings.store(0, Relaxed);
    }
    if IS_WATCHING.swap(true, Relaxed) {
        return;
    }
    let (page, size) = ((&raw const PROCESS).cast_mut().cast(), size_of::<Process>());
    // SAFETY: `PROCESS` fills that page alone, and zeros are a valid state for it. The handler only
    // stores to atomics.
    unsafe {
        // Registering a handler takes a lock, so it is left for where the kernel cannot help.
        if super::memory::page_size() != size
            || libc::madvise(page, size, libc::MADV_WIPEONFORK) != 0
        {
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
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

/// An event may come between a failed call and the look at its `errno`.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and always valid.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}
