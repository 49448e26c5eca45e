//! The sampler as the agent runs it: on every thread's CPU time, for as long as the process lives.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use libc::SIG_DFL;
use syscap_inproc::sampler::{self, Event, EventPlan, Plan, Route, Slot};
use syscap_inproc::{address, call, preload, sys};
use syscap_rt::agent::{self, EVENT_SIGNAL, SIGNAL, note};
use syscap_rt::ring::Header;

use crate::signals::{self, EVENTS, TIMERS};
use crate::threads;

/// A sampled thread takes seven mappings, and the kernel allows a process about 65,000.
const MAX_THREADS: usize = 4096;

/// The settings are copied at the start, because a program may change its environment.
static PERIOD: AtomicU64 = AtomicU64::new(0);
static TRIED_FILTERS: AtomicU32 = AtomicU32::new(0);
/// The process that the timers are in. The child of a `vfork` shares all this memory, and has none.
static PID: AtomicI32 = AtomicI32::new(0);
/// When the latest `fork` began. A daemon's parent may be gone by the time that the child first runs.
static FORKED_AT: AtomicI64 = AtomicI64::new(0);

pub const SIGNAL_IN_USE: &str = "it uses the sampler's signal itself, as Go programs do";

/// Whether the calling process is the one that the sampler's state describes.
pub fn is_own_process() -> bool {
    PID.load(SeqCst) == sys::pid()
}

pub fn is_running() -> bool {
    TIMERS.is_held() && is_own_process()
}

/// Starts sampling the calling thread, if a recorder asks for that and nothing is in the way.
pub fn start() -> bool {
    let Some(period @ 1..) = address::number(agent::PERIOD) else { return false };
    if !preload::start(agent::RECORDER) {
        return false;
    }
    PERIOD.store(period, SeqCst);
    PID.store(sys::pid(), SeqCst);
    if let Some(reason) = preload::conflict().or_else(|| (!TIMERS.claim()).then_some(SIGNAL_IN_USE))
    {
        preload::warn(Header::SAMPLER, [b" was not sampled: ", reason.as_bytes()]);
        return false;
    }
    let is_inherited_blocked =
        signals::blocks_by_name(sys::mask_signals(libc::SIG_BLOCK, 0), EVENT_SIGNAL);
    if let Some(filters) = address::number(agent::EVENTS).filter(|_| !is_inherited_blocked) {
        TRIED_FILTERS.store(filters, SeqCst);
        EVENTS.claim();
    }
    // SAFETY: the handlers do only what a child of `fork` may, and no thread has started.
    unsafe { preload::register_fork_handlers(Some(before_fork), Some(in_parent), Some(in_child)) };
    threads::prepare_exit_hook();
    // SAFETY: the call takes no argument.
    let parent = unsafe { call!(SYS_getppid) }.unwrap_or(0) as i32;
    add_first_thread(note::EXEC, parent, sys::now(), preload::arguments());
    true
}

/// A slot for a thread that is about to start. The report is told if there is none.
pub fn take_slot() -> Option<&'static Slot> {
    let events = EventPlan {
        signal: EVENT_SIGNAL,
        handler: Some(on_signal),
        tried_filters: TRIED_FILTERS.load(SeqCst),
    };
    let slot = Slot::take(
        Plan {
            route: Route::Agent,
            period: PERIOD.load(SeqCst),
            is_cpu_time: true,
            events: EVENTS.is_held().then_some(events),
            has_native: true,
            has_labels: false,
            label_stack: || None,
        },
        MAX_THREADS,
    );
    if slot.is_none() {
        warn_of_thread(
            "it has over 4,096 threads, or its limit on address space leaves too little room",
        );
    }
    slot
}

/// Warns once in each process, since the warning costs a connection.
fn warn_of_thread(reason: &str) {
    static WARNED_IN: AtomicI32 = AtomicI32::new(0);
    if WARNED_IN.swap(sys::pid(), SeqCst) != sys::pid() {
        preload::warn(
            Header::SAMPLER,
            [b" has threads that were not sampled: ", reason.as_bytes()],
        );
    }
}

fn add_first_thread(
    kind: u8,
    parent: i32,
    time: i64,
    arguments: impl Iterator<Item = &'static [u8]>,
) {
    let Some(slot) = take_slot() else { return };
    // SAFETY: the slot has just been taken.
    unsafe {
        slot.stream().introduce(kind, parent, time, arguments);
        add_this_thread(slot);
    }
}

/// Starts sampling the calling thread.
///
/// # Safety
///
/// `slot` comes from [`take_slot`], and is used for no other thread.
pub unsafe fn add_this_thread(slot: &'static Slot) {
    threads::release_at_exit(slot);
    if !TIMERS.is_held() {
        return;
    }
    sys::mask_signals(libc::SIG_UNBLOCK, TIMERS.mask() | EVENTS.mask());
    // Either this thread sees that the sampler has stopped, or the one that stops it sees this timer.
    // SAFETY: the caller's promise.
    if !unsafe { slot.start(sys::tid(), SIGNAL, || TIMERS.is_held()) } {
        warn_of_thread("it could get no more timers; see `ulimit -i`");
    }
}

extern "C" fn before_fork() {
    Event::before_fork();
    FORKED_AT.store(sys::now(), SeqCst);
}

extern "C" fn in_parent() {
    Event::after_fork(false);
}

/// A child has no timers and no events, and its rings are its parent's.
extern "C" fn in_child() {
    Event::after_fork(true);
    Slot::all().for_each(Slot::disown);
    let parent = PID.swap(sys::pid(), SeqCst);
    add_first_thread(note::FORK, parent, FORKED_AT.load(SeqCst), core::iter::empty());
}

/// Stops for good in this process, and leaves both signals as the program believes they are.
pub fn stop(reason: &str) {
    let has_stopped = TIMERS.release(|| Slot::all().for_each(Slot::stop_timer));
    EVENTS.release(sampler::stop_events);
    if has_stopped {
        preload::warn(Header::SAMPLER, [b" was sampled no further: ", reason.as_bytes()]);
    }
}

pub extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid description and context, and the action blocks all signals.
    let is_ours = unsafe { sampler::handle_signal(info, context) };
    // If someone else sent it, it takes its default action, which for SIGURG is to do nothing.
    if !is_ours && signal == SIGNAL && TIMERS.programs_action() == SIG_DFL {
        let default_action = [0usize; 4];
        // SAFETY: the kernel's `struct sigaction` is four words. The signal is delivered, and ends
        // the process, when this handler returns.
        unsafe {
            let _ = call!(SYS_rt_sigaction, SIGNAL, &raw const default_action, 0, 8);
            let _ = call!(SYS_tgkill, sys::pid(), sys::tid(), SIGNAL);
        }
    }
}
