//! Manages each thread's ring, which is opened at the thread's first event and closed at its exit.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use syscap_rt::event::{self, Origin};
use syscap_rt::ring::{Header, body_size};

use super::clock::now;
use super::errno::preserving_errno;
use super::thread_key;
use crate::link::{self, Failure};
use crate::process::{self, PROCESS};
use crate::ring::Ring;
use crate::stack::Walker;
use crate::{local, sys};

/// How long a thread drops its events after it failed to open a ring, before it tries again.
const RETRY_DELAY_NS: i64 = 100_000_000;

thread_local! {
    /// This value has no destructor, so the destructors of other thread-locals can send events.
    static THREAD: GuardedState = const {
        GuardedState {
            is_busy: AtomicBool::new(false),
            state: UnsafeCell::new(ManuallyDrop::new(ThreadState::new())),
        }
    };
}

struct GuardedState {
    /// Whether a [`ReentrancyGuard`] holds `state`. It is atomic because signal handlers read it.
    is_busy: AtomicBool,
    state: UnsafeCell<ManuallyDrop<ThreadState>>,
}

struct ThreadState {
    ring: Option<(Ring, RingOwner)>,
    walker: Walker,
    /// The earliest time for the next attempt to open a ring.
    retry_at: i64,
}

/// The thread that opened a ring, and what it knows of the ring's reader.
#[derive(Clone, Copy)]
pub struct RingOwner {
    /// The process epoch in which the ring was opened.
    pub epoch: u32,
    pub pid: i32,
    tid: i32,
    /// Whether the recorder is known to be syscap, and not Sysprof.
    pub recorder_is_syscap: bool,
}

impl RingOwner {
    #[inline(always)]
    pub fn origin(self, time: i64) -> Origin {
        Origin { time, pid: self.pid, tid: self.tid }
    }
}

/// The space in the ring for one event, and what is needed to fill it.
pub struct Reservation<'a> {
    pub buffer: &'a mut [u8],
    pub owner: RingOwner,
    pub walker: &'a mut Walker,
}

/// Lets `write` fill up to `max_size` bytes of this thread's ring, and sends as many as it returns.
/// If that is not possible, one event is counted as dropped.
#[inline(always)]
pub fn send(max_size: usize, write: impl FnOnce(Reservation<'_>) -> usize) {
    let Some(mut guard) = ReentrancyGuard::acquire() else { return process::count_dropped(1) };
    guard.has_unsent_event = true;
    let state = guard.state();
    if state.ring.as_ref().is_none_or(|(_, owner)| owner.epoch != process::epoch()) {
        state.reopen();
    }
    let ThreadState { ring: Some((ring, owner)), walker, .. } = state else { return };
    let is_sent = ring.send(max_size, |buffer| {
        let len = write(Reservation { buffer, owner: *owner, walker });
        // A message's `Display` or a signal handler may have forked. The ring is then the parent's.
        (owner.epoch == process::epoch()).then_some(len)
    });
    guard.has_unsent_event = !is_sent;
}

/// Exclusive access to this thread's state. Dropping the guard counts an event that was not sent,
/// even during a panic.
struct ReentrancyGuard {
    thread: *const GuardedState,
    has_unsent_event: bool,
}

impl ReentrancyGuard {
    /// Returns `None` if this call interrupted another event on the same thread.
    #[inline(always)]
    fn acquire() -> Option<Self> {
        THREAD.with(|thread| {
            // A signal handler that runs between the load and the store finishes before the store.
            if thread.is_busy.load(Relaxed) {
                return None;
            }
            thread.is_busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            Some(Self { thread, has_unsent_event: false })
        })
    }

    #[inline(always)]
    fn thread(&self) -> &GuardedState {
        // SAFETY: a guard stays on its thread, whose `THREAD` is never destroyed.
        unsafe { &*self.thread }
    }

    #[inline(always)]
    fn state(&mut self) -> &mut ThreadState {
        // SAFETY: a thread has at most one guard at a time.
        unsafe { &mut *self.thread().state.get() }
    }

    #[cold]
    fn count_dropped_event(&mut self) {
        match &self.state().ring {
            Some((ring, owner)) if owner.epoch == process::epoch() => {
                ring.header().dropped.fetch_add(1, Relaxed);
            }
            _ => process::count_dropped(1),
        }
    }
}

impl Drop for ReentrancyGuard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_unsent_event {
            self.count_dropped_event();
        }
        compiler_fence(SeqCst);
        self.thread().is_busy.store(false, Relaxed);
    }
}

impl ThreadState {
    const fn new() -> Self {
        Self { ring: None, walker: Walker::new(), retry_at: 0 }
    }

    /// Opens a ring in place of one that is missing or belongs to an earlier epoch.
    #[cold]
    #[inline(never)]
    fn reopen(&mut self) {
        preserving_errno(|| {
            self.ring = None;
            let Some(epoch) = process::start().filter(|_| now() >= self.retry_at) else {
                return;
            };
            let pid = sys::pid();
            let tid = sys::tid();
            let is_local = process::is_local(epoch);
            let opened = if is_local {
                local::open_ring(tid, body_size(usize::MAX), Header::SYSCAP)
                    .map(|ring| (ring, true))
            } else {
                process::open_drop_counter(tid);
                link::open_ring(tid, body_size(PROCESS.open_rings.load(Relaxed)))
            };
            match opened {
                Ok((ring, recorder_is_syscap)) => {
                    PROCESS.open_rings.fetch_add(1, Relaxed);
                    self.ring = Some((ring, RingOwner { epoch, pid, tid, recorder_is_syscap }));
                    thread_key::RING.set(std::ptr::dangling(), at_thread_exit);
                }
                // The recorder is gone. The process stays active while other threads have rings,
                // and this thread then finds the recorder missing again at its next attempt.
                Err(Failure::NoRecorder) if !is_local && PROCESS.open_rings.load(Relaxed) == 0 => {
                    process::stop(epoch)
                }
                Err(_) => self.retry_at = now() + RETRY_DELAY_NS,
            }
        });
    }

    fn close(&mut self) {
        self.walker = Walker::new();
        if let Some((mut ring, owner)) = self.ring.take()
            && owner.epoch == process::epoch()
        {
            // If the end frame does not fit, the recorder still sees that the ring is unmapped.
            ring.send(event::HEADER_LEN, |buffer| {
                Some(event::encode_end(buffer, owner.origin(now())))
            });
            PROCESS.open_rings.fetch_sub(1, Relaxed);
        }
    }
}

/// Closes the thread's ring. An event from a later destructor opens a new ring, which makes this
/// function run again.
extern "C" fn at_thread_exit(_: *mut c_void) {
    // A thread that exits in the middle of an event leaves its ring mapped.
    if let Some(mut guard) = ReentrancyGuard::acquire() {
        guard.state().close();
    }
}
