//! Each thread's ring: made at its first event, and closed when the thread ends.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use syscap_inproc::link::{self, Failure};
use syscap_inproc::process::{self, PROCESS};
use syscap_inproc::ring::Ring;
use syscap_inproc::stack::Walker;
use syscap_inproc::{local, sys};
use syscap_rt::event::{self, Origin};
use syscap_rt::ring::{Header, body_size};

use super::{key, preserving_errno};

/// After a ring could not be made, a thread drops its events for this long before it tries again.
const RETRY_NS: i64 = 100_000_000;

thread_local! {
    /// It has no destructor, so it is there for every other thread-local's.
    static THREAD: Thread = const {
        Thread {
            is_busy: AtomicBool::new(false),

            state: UnsafeCell::new(ManuallyDrop::new(State { open: None, walker: Walker::new(), retry_at: 0 })),
        }
    };
}

struct Thread {
    /// Whoever sets this has `state` to itself. It is atomic for the thread's signal handlers.
    is_busy: AtomicBool,

    state: UnsafeCell<ManuallyDrop<State>>,
}

struct State {
    open: Option<(Ring, Sender)>,
    walker: Walker,
    retry_at: i64,
}

/// Whose ring it is.
#[derive(Clone, Copy)]
pub struct Sender {
    pub epoch: u32,
    pub pid: i32,
    tid: i32,
    /// Whether the recorder is known to be syscap.
    pub is_syscap: bool,
}

impl Sender {
    #[inline(always)]
    pub fn at(self, time: i64) -> Origin {
        Origin { time, pid: self.pid, tid: self.tid }
    }
}

/// What it takes to write one event.
pub struct Event<'a> {
    pub room: &'a mut [u8],
    pub sender: Sender,
    pub walker: &'a mut Walker,
}

/// Lets `write` fill up to `most` bytes of this thread's ring, or else counts one event as dropped.
#[inline(always)]
pub fn send(most: usize, write: impl FnOnce(Event<'_>) -> usize) {
    let Some(mut turn) = Turn::take() else { return process::count_dropped(1) };
    turn.is_pending = true;
    let state = turn.state();
    if state.open.as_ref().is_none_or(|(_, sender)| sender.epoch != process::epoch()) {
        state.reopen();
    }
    let State { open: Some((ring, sender)), walker, .. } = state else { return };
    let is_sent = ring.send(most, |room| {
        let len = write(Event { room, sender: *sender, walker });
        // A message's `Display` or a signal handler may have forked; the ring is then the parent's.
        (sender.epoch == process::epoch()).then_some(len)
    });
    turn.is_pending = !is_sent;
}

/// The sole use of this thread's state. Giving it up counts what was dropped, also in a panic.
struct Turn {
    thread: *const Thread,
    /// Whether an event is under way that has not been sent.
    is_pending: bool,
}

impl Turn {
    #[inline(always)]
    fn take() -> Option<Self> {
        THREAD.with(|thread| {
            // A handler that runs between the load and the store is over before the store.
            if thread.is_busy.load(Relaxed) {
                return None;
            }
            thread.is_busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            Some(Self { thread, is_pending: false })
        })
    }

    #[inline(always)]
    fn thread(&self) -> &Thread {
        // SAFETY: a turn stays on its thread, whose `THREAD` is never destroyed.
        unsafe { &*self.thread }
    }

    #[inline(always)]
    fn state(&mut self) -> &mut State {
        // SAFETY: there is one turn at a time.
        unsafe { &mut *self.thread().state.get() }
    }

    #[cold]
    fn count_drop(&mut self) {
        match &self.state().open {
            Some((ring, sender)) if sender.epoch == process::epoch() => {
                ring.header().dropped.fetch_add(1, Relaxed);
            }
            _ => process::count_dropped(1),
        }
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_pending {
            self.count_drop();
        }
        compiler_fence(SeqCst);
        self.thread().is_busy.store(false, Relaxed);
    }
}

impl State {
    /// Replaces a ring that is missing or is the parent process's.
    #[cold]
    #[inline(never)]
    fn reopen(&mut self) {
        preserving_errno(|| {
            self.open = None;
            let Some(epoch) = process::start().filter(|_| super::now() >= self.retry_at) else {
                return;
            };
            let (pid, tid, is_local) = (sys::pid(), sys::tid(), process::is_local(epoch));
            let opened = if is_local {
                local::post(tid, body_size(usize::MAX), Header::SYSCAP).map(|ring| (ring, true))
            } else {
                process::open_drop_counter(tid);
                link::open(tid, body_size(PROCESS.open_rings.load(Relaxed)))
            };
            match opened {
                Ok((ring, is_syscap)) => {
                    PROCESS.open_rings.fetch_add(1, Relaxed);
                    self.open = Some((ring, Sender { epoch, pid, tid, is_syscap }));
                    key::RING.set(std::ptr::dangling(), at_thread_exit);
                }
                // Threads that have a ring keep it; this one will find the recorder gone next time too.
                Err(Failure::Absent) if !is_local && PROCESS.open_rings.load(Relaxed) == 0 => {
                    process::stop(epoch)
                }
                Err(_) => self.retry_at = super::now() + RETRY_NS,
            }
        });
    }

    fn close(&mut self) {
        self.walker = Walker::new();
        if let Some((mut ring, sender)) =
            self.open.take().filter(|(_, it)| it.epoch == process::epoch())
        {
            // If it does not fit, the recorder still sees that the ring is no longer mapped.
            ring.send(event::HEADER, |room| Some(event::end(room, sender.at(super::now()))));
            PROCESS.open_rings.fetch_sub(1, Relaxed);
        }
    }
}

/// An event from a later destructor opens a new ring, and that has this run again.
extern "C" fn at_thread_exit(_: *mut c_void) {
    // A thread that ends inside an event leaves its ring mapped.
    if let Some(mut turn) = Turn::take() {
        turn.state().close();
    }
}
