//! The process's streams, and which thread holds which.
//!
//! A thread holds a stream for one event, and takes the one that it had last if that is free. So there
//! are only as many as threads were inside a hook at once, and none has to be closed.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, compiler_fence};

use syscap_inproc::link::{self, Failure};
use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_inproc::process::{self, PROCESS};
use syscap_inproc::sys;
use syscap_rt::ring::Header;

use crate::losses;
use crate::stream::{self, Stream};
use crate::thread::{Guard, Thread};

/// A ring holds some tens of milliseconds of a thread that does nothing but allocate.
const RING_SIZE: u32 = 8 << 20;
/// How soon a process tries again for a stream, after it lacked the means and after it found no recorder.
const RETRY_NS: i64 = 10_000_000;
const RETRY_ABSENT_NS: i64 = 1_000_000_000;

/// No stream is added before `RETRY_AT`, in the process that has `RETRY_EPOCH`.
static RETRY_AT: AtomicI64 = AtomicI64::new(0);
static RETRY_EPOCH: AtomicU32 = AtomicU32::new(0);

pub struct SharedStream {
    next: *const SharedStream,
    is_held: AtomicBool,
    stream: UnsafeCell<Stream>,
}

/// Lets `work` send one event, or else counts it as lost.
#[inline(always)]
pub fn with_stream(guard: &Guard, work: impl FnOnce(&mut Stream)) {
    let thread = guard.thread;
    let last = thread.stream.get().filter(|_| thread.epoch.get() == process::epoch());
    let Some(shared) = last.filter(|shared| shared.hold()).or_else(|| hold_another(thread)) else {
        return losses::count(1);
    };
    thread.holds_stream.set(true);
    compiler_fence(SeqCst);
    // SAFETY: the stream is held.
    unsafe { &mut *shared.stream.get() }.send_event(thread.tid.get(), work);
    compiler_fence(SeqCst);
    thread.holds_stream.set(false);
    shared.is_held.store(false, Release);
}

/// Whether the process has just one stream, which then orders all its events.
#[inline(always)]
pub fn has_one_stream() -> bool {
    all().next().is_some_and(|newest| newest.next.is_null())
}

/// The streams, newest first.
#[inline(always)]
fn all() -> impl Iterator<Item = &'static SharedStream> {
    // SAFETY: a stream is whole before it is listed, and is never freed.
    let at = |pointer: *const SharedStream| unsafe { pointer.as_ref() };
    core::iter::successors(at(PROCESS.heap.load(Acquire).cast()), move |it| at(it.next))
}

#[cold]
fn hold_another(thread: &Thread) -> Option<&'static SharedStream> {
    let epoch = process::start()?;
    if thread.epoch.replace(epoch) != epoch {
        thread.tid.set(sys::tid());
        thread.stream.set(None);
    }
    let hold_any = || all().find(|shared| !shared.is_held.load(Relaxed) && shared.hold());
    let mut held = hold_any().or_else(|| add(epoch));
    // A process that can make no more streams shares those that it has. A holder may never come
    // back, so a thread that has waited in vain does not wait again.
    if held.is_none() && all().next().is_some() && !thread.wait_timed_out.get() {
        held = (0..2 * stream::MAX_PAUSES).find_map(|_| {
            sys::sleep(stream::PAUSE_NS);
            hold_any()
        });
    }
    thread.wait_timed_out.set(held.is_none() && all().next().is_some());
    thread.stream.set(held);
    held
}

/// Makes a stream, and returns it held.
fn add(epoch: u32) -> Option<&'static SharedStream> {
    if RETRY_EPOCH.load(Relaxed) == epoch && sys::now() < RETRY_AT.load(Relaxed) {
        return None;
    }
    let room = Mapping::anonymous(size_of::<SharedStream>(), READ_WRITE).ok_or(Failure::ForNow);
    let made = room.and_then(|room| Ok((room, link::offer(0, RING_SIZE, Header::HEAP)?)));
    let (room, ring) = match made {
        Ok(made) => made,
        Err(failure) => {
            // A recorder that cannot be reached from this network namespace still reads the losses.
            if failure == Failure::Absent && !losses::are_being_read() {
                crate::switch_off();
            }
            let pause = if failure == Failure::Absent { RETRY_ABSENT_NS } else { RETRY_NS };
            RETRY_AT.store(sys::now() + pause, Relaxed);
            RETRY_EPOCH.store(epoch, Relaxed);
            return None;
        }
    };
    losses::connect();
    ring.mapping().keep_from_children();
    let shared = room.leak().cast::<SharedStream>();
    // SAFETY: the mapping is new, zeroed and stays for good. No other thread sees it until the
    // exchange succeeds.
    unsafe {
        Stream::init(UnsafeCell::raw_get(&raw const (*shared).stream), ring);
        (*shared).is_held.store(true, Relaxed);
        let _ = PROCESS.heap.fetch_update(Release, Relaxed, |newest| {
            (*shared).next = newest.cast();
            Some(shared.cast())
        });
        Some(&*shared)
    }
}

impl SharedStream {
    #[inline(always)]
    fn hold(&self) -> bool {
        !self.is_held.swap(true, Acquire)
    }

    /// In the child of a `fork`, lets an event that is under way end in memory that no one reads.
    pub fn detach(&self) {
        // SAFETY: the stream is whole, and its holder is the interrupted code of this thread.
        unsafe { Stream::detach(self.stream.get()) };
    }
}
