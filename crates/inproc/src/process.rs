//! Whether this process is recorded, and which process it is.
//!
//! A ring belongs to one thread of one process, but `fork` copies the thread's pointer to it. So each
//! process has an *epoch*, each ring remembers the one that it was made in, and a child's starts as
//! unknown. The kernel sees to that by wiping the page, which covers a raw `clone` too; a fork
//! handler does the same for old kernels.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::local::Posted;
use crate::sys::{self, portable_call};

const UNKNOWN: u32 = 0;
const INACTIVE: u32 = 1;

/// Not wiped, so that a child never repeats an ancestor's. It is even; see [`is_local`].
static LAST_EPOCH: AtomicU32 = AtomicU32::new(0);

/// All zeros in a new process.
#[repr(C, align(4096))]
pub struct Process {
    epoch: AtomicU32,
    /// See [`Header::program`](syscap_rt::ring::Header::program).
    program: AtomicU64,
    /// The count of drops in a ring that the recorder reads for as long as the process lives.
    drop_counter: AtomicPtr<AtomicU64>,
    /// Drops from before there was one.
    uncounted: AtomicU64,
    pub open_rings: AtomicUsize,
    /// Rings for the process's own profiler that it has not yet taken.
    pub posted: AtomicPtr<Posted>,
    /// The first of the heap library's streams.
    pub heap: AtomicPtr<()>,
    /// As `uncounted`, for that profiler to take.
    pub dropped_locally: AtomicU64,
    /// The address space that this copy of the runtime has taken in this process.
    pub(crate) mapped_bytes: AtomicUsize,
}

pub static PROCESS: Process = Process {
    epoch: AtomicU32::new(UNKNOWN),
    program: AtomicU64::new(0),
    drop_counter: AtomicPtr::new(core::ptr::null_mut()),
    uncounted: AtomicU64::new(0),
    open_rings: AtomicUsize::new(0),
    posted: AtomicPtr::new(core::ptr::null_mut()),
    heap: AtomicPtr::new(core::ptr::null_mut()),
    dropped_locally: AtomicU64::new(0),
    mapped_bytes: AtomicUsize::new(0),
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
    if epoch() == UNKNOWN {
        let new = if crate::address::learn() { new_epoch() } else { INACTIVE };
        // If another thread came first, its answer stands.
        let _ = PROCESS.epoch.compare_exchange(UNKNOWN, new, Relaxed, Relaxed);
    }
    Some(epoch()).filter(|&epoch| epoch > INACTIVE)
}

fn new_epoch() -> u32 {
    watch_forks();
    LAST_EPOCH.fetch_add(2, Relaxed) + 2
}

/// The recorder of `epoch` is gone.
pub fn stop(epoch: u32) {
    let _ = PROCESS.epoch.compare_exchange(epoch, INACTIVE, Relaxed, Relaxed);
}

/// Whether the events of `epoch` go to a profiler within the process.
pub fn is_local(epoch: u32) -> bool {
    epoch > INACTIVE && epoch % 2 == 1
}

/// Sends events to a profiler within the process from now on, or again to whoever else takes them.
pub fn set_local(is_local: bool) {
    PROCESS.epoch.store(if is_local { new_epoch() + 1 } else { UNKNOWN }, SeqCst);
    PROCESS.open_rings.store(0, Relaxed);
}

pub fn program() -> u64 {
    let _ = PROCESS.program.compare_exchange(0, sys::now() as u64, Relaxed, Relaxed);
    PROCESS.program.load(Relaxed)
}

/// Makes sure that [`PROCESS`] is all zeros in the child of a `fork`.
pub fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        PROCESS.epoch.store(UNKNOWN, Relaxed);
        PROCESS.program.store(0, Relaxed);
        PROCESS.drop_counter.store(core::ptr::null_mut(), Relaxed);
        PROCESS.uncounted.store(0, Relaxed);
        PROCESS.open_rings.store(0, Relaxed);
        PROCESS.posted.store(core::ptr::null_mut(), Relaxed);
        PROCESS.heap.store(core::ptr::null_mut(), Relaxed);
        PROCESS.dropped_locally.store(0, Relaxed);
        PROCESS.mapped_bytes.store(0, Relaxed);
    }
    if IS_WATCHING.swap(true, Relaxed) {
        return;
    }
    let (page, size) = ((&raw const PROCESS).cast_mut(), size_of::<Process>());
    // SAFETY: `PROCESS` fills that page alone, and zeros are a valid state for it. The handler only
    // stores to atomics.
    unsafe {
        // Registering a handler takes a lock, so it is left for where the kernel cannot help.
        if sys::page_size() != size
            || portable_call!(SYS_madvise, madvise(page, size, libc::MADV_WIPEONFORK)).is_err()
        {
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
}

/// Counts events that were dropped by a thread that cannot use a ring of its own for that.
#[cold]
pub fn count_dropped(events: u64) {
    if is_local(epoch()) {
        PROCESS.dropped_locally.fetch_add(events, Relaxed);
        return;
    }
    PROCESS.uncounted.fetch_add(events, SeqCst);
    // SAFETY: the counter's ring is never unmapped.
    if let Some(drop_counter) = unsafe { PROCESS.drop_counter.load(SeqCst).as_ref() } {
        drop_counter.fetch_add(PROCESS.uncounted.swap(0, SeqCst), Relaxed);
    }
}

/// Gives the process a ring that holds no frames, for [`count_dropped`].
pub fn open_drop_counter(tid: i32) {
    if PROCESS.drop_counter.load(SeqCst).is_null()
        && let Ok((ring, _)) = crate::link::open(tid, sys::page_size() as u32)
    {
        PROCESS.drop_counter.store(core::ptr::from_ref(&ring.header().dropped).cast_mut(), SeqCst);
        core::mem::forget(ring);
        count_dropped(0);
    }
}
