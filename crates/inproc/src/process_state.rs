//! The state that belongs to one process, and that the child of a `fork` must not inherit.
//!
//! The state fills one page, which the kernel zeroes in the child. That also covers a raw `clone`. On
//! kernels without `MADV_WIPEONFORK`, a fork handler zeroes the fields instead.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::sys::{self, portable_call};

/// The epoch of a process that has not yet looked for a recorder.
pub(crate) const UNKNOWN: u32 = 0;

/// The per-process state, which is all zeros in a new process.
#[repr(C, align(4096))]
pub struct ProcessState {
    /// The [epoch](crate::process) of the process.
    pub(crate) epoch: AtomicU32,
    /// The value for [`Header::program_id`](syscap_rt::ring::Header::program_id), or 0 until it is
    /// first needed.
    program_id: AtomicU64,
    /// The counter of dropped events in a ring that the recorder reads for as long as the process
    /// lives.
    pub(crate) drop_counter: AtomicPtr<AtomicU64>,
    /// The events that were dropped before `drop_counter` existed.
    pub(crate) unreported_drops: AtomicU64,
    pub open_rings: AtomicUsize,
    /// The head of the list of rings that the self-profiler has not taken yet.
    pub(crate) pending_rings: AtomicPtr<()>,
    /// The head of the list of the heap library's streams.
    pub heap_streams: AtomicPtr<()>,
    /// The events that were dropped while the self-profiler was their reader, and that it has not
    /// yet reported.
    pub dropped_locally: AtomicU64,
    /// The bytes of address space that this copy of the runtime has mapped in this process.
    pub(crate) mapped_bytes: AtomicUsize,
}

pub static PROCESS: ProcessState = ProcessState {
    epoch: AtomicU32::new(UNKNOWN),
    program_id: AtomicU64::new(0),
    drop_counter: AtomicPtr::new(core::ptr::null_mut()),
    unreported_drops: AtomicU64::new(0),
    open_rings: AtomicUsize::new(0),
    pending_rings: AtomicPtr::new(core::ptr::null_mut()),
    heap_streams: AtomicPtr::new(core::ptr::null_mut()),
    dropped_locally: AtomicU64::new(0),
    mapped_bytes: AtomicUsize::new(0),
};

/// The id of the running program, which is the time of the first call.
pub fn program_id() -> u64 {
    let _ = PROCESS.program_id.compare_exchange(0, sys::now() as u64, Relaxed, Relaxed);
    PROCESS.program_id.load(Relaxed)
}

/// Makes sure that [`PROCESS`] is all zeros in the child of a `fork`.
pub fn wipe_on_fork() {
    static IS_SET_UP: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        PROCESS.epoch.store(UNKNOWN, Relaxed);
        PROCESS.program_id.store(0, Relaxed);
        PROCESS.drop_counter.store(core::ptr::null_mut(), Relaxed);
        PROCESS.unreported_drops.store(0, Relaxed);
        PROCESS.open_rings.store(0, Relaxed);
        PROCESS.pending_rings.store(core::ptr::null_mut(), Relaxed);
        PROCESS.heap_streams.store(core::ptr::null_mut(), Relaxed);
        PROCESS.dropped_locally.store(0, Relaxed);
        PROCESS.mapped_bytes.store(0, Relaxed);
    }
    if IS_SET_UP.swap(true, Relaxed) {
        return;
    }
    let page = (&raw const PROCESS).cast_mut();
    let size = size_of::<ProcessState>();
    // SAFETY: `PROCESS` fills that page alone, and zeros are a valid state for it. The handler only
    // stores to atomics.
    unsafe {
        // Registering a handler takes a lock, so it is done only if the kernel cannot wipe the
        // page.
        if sys::page_size() != size
            || portable_call!(SYS_madvise, madvise(page, size, libc::MADV_WIPEONFORK)).is_err()
        {
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
}
