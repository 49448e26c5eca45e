//! Whether this process is being recorded, where its events go, and how many of them were dropped.
//!
//! A ring belongs to one thread of one process, but `fork` copies the thread's pointer to it. So
//! each process has a number, its *epoch*, and each ring's owner remembers the epoch in which the
//! ring was created. The child of a `fork` starts with an unknown epoch, so it finds its inherited
//! rings stale.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

pub use crate::process_state::PROCESS;
use crate::process_state::{UNKNOWN, wipe_on_fork};
use crate::{address, link, sys};

/// The epoch of a process that is not being recorded.
const INACTIVE: u32 = 1;

/// The last epoch that was assigned. A `fork` does not wipe it, so a child never reuses an
/// ancestor's epoch. The value is always even; see [`is_local`].
static LAST_EPOCH: AtomicU32 = AtomicU32::new(0);

/// Whether a recorder or the self-profiler takes this process's events.
#[inline(always)]
pub fn is_active() -> bool {
    let epoch = epoch();
    epoch != INACTIVE && (epoch != UNKNOWN || start().is_some())
}

#[inline(always)]
pub fn epoch() -> u32 {
    PROCESS.epoch.load(Relaxed)
}

/// Returns the epoch, after looking for a recorder if the epoch is unknown. Returns `None` if the
/// process is not being recorded.
#[cold]
pub fn start() -> Option<u32> {
    if epoch() == UNKNOWN {
        let new = if address::load() { new_epoch() } else { INACTIVE };
        // If another thread set the epoch first, its value is kept.
        let _ = PROCESS.epoch.compare_exchange(UNKNOWN, new, Relaxed, Relaxed);
    }
    Some(epoch()).filter(|&epoch| epoch > INACTIVE)
}

fn new_epoch() -> u32 {
    wipe_on_fork();
    LAST_EPOCH.fetch_add(2, Relaxed) + 2
}

/// Stops recording because the recorder is gone, unless the epoch is no longer `epoch`.
pub fn stop(epoch: u32) {
    let _ = PROCESS.epoch.compare_exchange(epoch, INACTIVE, Relaxed, Relaxed);
}

/// Whether the events of `epoch` go to the self-profiler, which an odd epoch indicates.
pub fn is_local(epoch: u32) -> bool {
    epoch > INACTIVE && epoch % 2 == 1
}

/// Redirects later events to the self-profiler, or back to the recorder if there is one.
pub fn set_local(is_local: bool) {
    PROCESS.epoch.store(if is_local { new_epoch() + 1 } else { UNKNOWN }, SeqCst);
    PROCESS.open_rings.store(0, Relaxed);
}

/// Counts events that were dropped by a thread that cannot use a ring of its own for that.
#[cold]
pub fn count_dropped(events: u64) {
    if is_local(epoch()) {
        PROCESS.dropped_locally.fetch_add(events, Relaxed);
        return;
    }
    PROCESS.unreported_drops.fetch_add(events, SeqCst);
    // SAFETY: the counter's ring is never unmapped.
    if let Some(drop_counter) = unsafe { PROCESS.drop_counter.load(SeqCst).as_ref() } {
        drop_counter.fetch_add(PROCESS.unreported_drops.swap(0, SeqCst), Relaxed);
    }
}

/// Opens an empty ring whose only purpose is to hold the counter for [`count_dropped`].
pub fn open_drop_counter(tid: i32) {
    if PROCESS.drop_counter.load(SeqCst).is_null()
        && let Ok((ring, _)) = link::open_ring(tid, sys::page_size() as u32)
    {
        PROCESS.drop_counter.store(core::ptr::from_ref(&ring.header().dropped).cast_mut(), SeqCst);
        core::mem::forget(ring);
        count_dropped(0);
    }
}
