//! Lends the process's streams to its threads, and creates more when they are all in use.
//!
//! A thread locks a stream for one event, and prefers the stream that it used last. So there are
//! only as many streams as there have been threads inside a hook at once, and none has to be
//! closed.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU32, compiler_fence};

use syscap_inproc::link::{self, Failure};
use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_inproc::process::{self, PROCESS};
use syscap_inproc::sys;
use syscap_rt::ring::Header;

use crate::stream::{SharedStream, Stream, all_streams};
use crate::thread::{ReentrancyGuard, ThreadState};
use crate::{losses, writer};

/// The size of a ring, which holds some tens of milliseconds of events from a thread that does
/// nothing but allocate.
const RING_SIZE: u32 = 8 << 20;
/// The delay before a process tries again to create a stream, after it ran out of resources.
const RETRY_NS: i64 = 10_000_000;
/// The delay before a process tries again to create a stream, after it found no recorder.
const RETRY_ABSENT_NS: i64 = 1_000_000_000;

/// The time before which no stream is created, in the process whose epoch is `RETRY_EPOCH`.
static RETRY_AT: AtomicI64 = AtomicI64::new(0);
static RETRY_EPOCH: AtomicU32 = AtomicU32::new(0);

/// Lets `work` send one event, or else counts it as lost.
#[inline(always)]
pub fn with_stream(guard: &ReentrancyGuard, work: impl FnOnce(&mut Stream)) {
    let thread = guard.thread;
    let last = thread.stream.get().filter(|_| thread.epoch.get() == process::epoch());
    let Some(shared) = last.filter(|shared| shared.try_lock()).or_else(|| lock_another(thread))
    else {
        return losses::count(1);
    };
    thread.has_locked_stream.set(true);
    compiler_fence(SeqCst);
    // SAFETY: this thread has locked the stream, so it has exclusive access.
    unsafe { &mut *shared.stream.get() }.send_event(thread.tid.get(), work);
    compiler_fence(SeqCst);
    thread.has_locked_stream.set(false);
    shared.is_locked.store(false, Release);
}

/// Locks any free stream, or a new one, for a thread that cannot use the stream that it used last.
#[cold]
fn lock_another(thread: &ThreadState) -> Option<&'static SharedStream> {
    let epoch = process::start()?;
    if thread.epoch.replace(epoch) != epoch {
        thread.tid.set(sys::tid());
        thread.stream.set(None);
    }
    let lock_any =
        || all_streams().find(|shared| !shared.is_locked.load(Relaxed) && shared.try_lock());
    let mut locked = lock_any().or_else(|| create_stream(epoch));
    // A process that cannot create more streams shares those that it has. A stream may never be
    // unlocked, so a thread whose wait has timed out does not wait again.
    if locked.is_none() && all_streams().next().is_some() && !thread.wait_timed_out.get() {
        locked = (0..2 * writer::MAX_PAUSES).find_map(|_| {
            sys::sleep(writer::PAUSE_NS);
            lock_any()
        });
    }
    thread.wait_timed_out.set(locked.is_none() && all_streams().next().is_some());
    thread.stream.set(locked);
    locked
}

/// Creates a stream, and returns it locked.
fn create_stream(epoch: u32) -> Option<&'static SharedStream> {
    if RETRY_EPOCH.load(Relaxed) == epoch && sys::now() < RETRY_AT.load(Relaxed) {
        return None;
    }
    let memory =
        Mapping::anonymous(size_of::<SharedStream>(), READ_WRITE).ok_or(Failure::Temporary);
    let created =
        memory.and_then(|memory| Ok((memory, link::offer_ring(0, RING_SIZE, Header::HEAP)?)));
    let (memory, ring) = match created {
        Ok(created) => created,
        Err(failure) => {
            // A recorder that cannot be reached from this network namespace still reads the losses.
            if failure == Failure::NoRecorder && !losses::is_recorder_alive() {
                crate::disable();
            }
            let delay = if failure == Failure::NoRecorder { RETRY_ABSENT_NS } else { RETRY_NS };
            RETRY_AT.store(sys::now() + delay, Relaxed);
            RETRY_EPOCH.store(epoch, Relaxed);
            return None;
        }
    };
    losses::connect();
    ring.mapping().exclude_from_fork();
    let shared = memory.leak().cast::<SharedStream>();
    // SAFETY: the mapping is new and zeroed, and is never unmapped. No other thread sees it until
    // the exchange succeeds.
    unsafe {
        Stream::init(UnsafeCell::raw_get(&raw const (*shared).stream), ring);
        (*shared).is_locked.store(true, Relaxed);
        let _ = PROCESS.heap_streams.fetch_update(Release, Relaxed, |newest| {
            (*shared).next = newest.cast();
            Some(shared.cast())
        });
        Some(&*shared)
    }
}
