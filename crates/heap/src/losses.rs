//! Counts the events that never reach the recorder.
//!
//! The count is in a page that is shared with the recorder, and that the child of a `fork`
//! inherits. So losses are counted even in a child that cannot reach the recorder, or has no
//! descriptor left to try.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use syscap_inproc::{link, sys};
use syscap_rt::ring::Header;

static SHARED: AtomicPtr<Header> = AtomicPtr::new(core::ptr::null_mut());
/// The events that were lost while there was no shared page.
static UNREPORTED: AtomicU64 = AtomicU64::new(0);

fn shared() -> Option<&'static Header> {
    // SAFETY: the page is never unmapped.
    unsafe { SHARED.load(Acquire).as_ref() }
}

/// Creates the shared page and sends it to the recorder, unless that has been done.
pub fn connect() {
    if shared().is_none()
        && let Ok(ring) = link::offer_ring(0, sys::page_size() as u32, Header::HEAP_LOSSES)
    {
        SHARED.store(core::ptr::from_ref(ring.header()).cast_mut(), Release);
        core::mem::forget(ring);
        count(UNREPORTED.swap(0, Relaxed));
    }
}

#[cold]
pub fn count(events: u64) {
    shared().map_or(&UNREPORTED, |header| &header.dropped).fetch_add(events, Relaxed);
}

/// Whether the recorder has shown that it is running since the last call.
pub fn is_recorder_alive() -> bool {
    static LAST_HEARTBEAT: AtomicU32 = AtomicU32::new(u32::MAX);
    shared().is_some_and(|header| {
        let heartbeat = header.heartbeat.load(Relaxed);
        header.is_closed.load(Relaxed) == 0 && LAST_HEARTBEAT.swap(heartbeat, Relaxed) != heartbeat
    })
}
