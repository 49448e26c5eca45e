//! Runs the signal sampler on the CPU time of every thread, from the start of the program and
//! across `fork`.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU8, AtomicU32, AtomicU64};

use syscap_inproc::sampler::{
    KernelTime, PerfEvent, PerfEventConfig, Route, SamplerConfig, ThreadSlot,
};
use syscap_inproc::{call, env, preload, script, sys};
use syscap_rt::agent::{self, EVENT_SIGNAL, TIMER_SIGNAL, note};
use syscap_rt::ring::Header;

use crate::signals::{self, EVENTS, SIGNAL_IN_USE, TIMERS};
use crate::{owner, thread_exit};

/// The maximum number of sampled threads. Each takes seven mappings, and the kernel allows a
/// process about 65,000.
const MAX_THREADS: usize = 4096;

/// The settings, which are copied at the start because a program may change its environment.
static PERIOD: AtomicU64 = AtomicU64::new(0);
static KERNEL_MODE: AtomicU8 = AtomicU8::new(0);
static TESTED_SECCOMP_FILTERS: AtomicU32 = AtomicU32::new(0);
/// When the latest `fork` began. The parent takes this time, because a daemon's parent may have
/// exited before the child first runs.
static FORKED_AT: AtomicI64 = AtomicI64::new(0);

fn kernel_time() -> KernelTime {
    match KERNEL_MODE.load(SeqCst) {
        agent::KERNEL_TOO => KernelTime::Labelled,
        agent::KERNEL_ONLY => KernelTime::Only,
        _ => KernelTime::Unlabelled,
    }
}

pub fn is_kernel_only() -> bool {
    owner::IS_KERNEL_ONLY.load(SeqCst)
}

pub fn is_running() -> bool {
    TIMERS.is_held() && owner::is_this_process()
}

/// Starts sampling the calling thread, if a recorder asks for that and nothing conflicts with it.
/// Returns whether sampling started.
pub fn start() -> bool {
    let Some(period @ 1..) = env::parse(agent::PERIOD_VARIABLE) else { return false };
    if !preload::start(agent::RECORDER_VARIABLE) {
        return false;
    }
    PERIOD.store(period, SeqCst);
    KERNEL_MODE.store(env::parse(agent::KERNEL_VARIABLE).unwrap_or(0), SeqCst);
    owner::IS_KERNEL_ONLY.store(kernel_time() == KernelTime::Only, SeqCst);
    // Even a warning needs system calls that the filter may forbid.
    if is_kernel_only() && sys::started_with_own_filter() {
        return false;
    }
    owner::PID.store(sys::pid(), SeqCst);
    if let Some(reason) = preload::conflict().or_else(|| (!TIMERS.claim()).then_some(SIGNAL_IN_USE))
    {
        let problem: &[u8] = match kernel_time() {
            KernelTime::Only => b" has no samples of its system calls: ",
            _ => b" was not sampled: ",
        };
        preload::warn(Header::SAMPLER, [problem, reason.as_bytes()]);
        return false;
    }
    let is_inherited_blocked =
        signals::blocks_explicitly(sys::mask_signals(libc::SIG_BLOCK, 0), EVENT_SIGNAL);
    if let Some(filters) = env::parse(agent::PERF_EVENTS_VARIABLE).filter(|_| !is_inherited_blocked)
    {
        TESTED_SECCOMP_FILTERS.store(filters, SeqCst);
        EVENTS.claim();
    }
    // SAFETY: the handlers do only what is allowed in the child of a `fork`, and no other thread
    // has started.
    unsafe { preload::register_fork_handlers(Some(before_fork), Some(in_parent), Some(in_child)) };
    // SAFETY: the library starts only once, and no other thread has started.
    unsafe { script::find_interpreter() };
    thread_exit::create_key();
    // SAFETY: the call takes no argument.
    let parent = unsafe { call!(SYS_getppid) }.unwrap_or(0) as i32;
    add_first_thread(note::EXEC, parent, sys::now(), preload::arguments());
    true
}

/// Acquires a slot for a thread that is about to start. Sends a warning if there is none.
pub fn acquire_slot() -> Option<&'static ThreadSlot> {
    let events = PerfEventConfig {
        handler: signals::on_signal,
        tested_seccomp_filters: TESTED_SECCOMP_FILTERS.load(SeqCst),
    };
    let slot = ThreadSlot::acquire(
        SamplerConfig {
            route: Route::Agent,
            period: PERIOD.load(SeqCst),
            is_cpu_time: true,
            events: EVENTS.is_held().then_some(events),
            kernel_time: kernel_time(),
            has_native: true,
            has_labels: false,
            label_stack: || None,
        },
        MAX_THREADS,
    );
    if slot.is_none() {
        warn_unsampled_thread(
            "it has over 4,096 threads, or its limit on address space (`ulimit -v`) is too low",
        );
    }
    slot
}

/// Warns that a thread is not sampled. Each process warns only once, because a warning costs a
/// connection.
fn warn_unsampled_thread(reason: &str) {
    static WARNED_PID: AtomicI32 = AtomicI32::new(0);
    if WARNED_PID.swap(sys::pid(), SeqCst) != sys::pid() {
        preload::warn(
            Header::SAMPLER,
            [b" has threads that were not sampled: ", reason.as_bytes()],
        );
    }
}

/// Announces a new process or program to the recorder, and starts sampling its only thread.
fn add_first_thread(
    kind: u8,
    parent: i32,
    time: i64,
    arguments: impl Iterator<Item = &'static [u8]>,
) {
    let Some(slot) = acquire_slot() else { return };
    // SAFETY: this thread has just acquired the slot, and has not started it.
    unsafe {
        slot.stream().announce_process(kind, parent, time, arguments);
        add_this_thread(slot);
    }
}

/// Starts sampling the calling thread.
///
/// # Safety
///
/// `slot` must come from [`acquire_slot`], and must be used for no other thread.
pub unsafe fn add_this_thread(slot: &'static ThreadSlot) {
    thread_exit::release_at_exit(slot);
    if !TIMERS.is_held() {
        return;
    }
    sys::mask_signals(libc::SIG_UNBLOCK, TIMERS.mask() | EVENTS.mask());
    // Either this thread sees that the sampler has stopped, or the one that stops it sees this timer.
    // SAFETY: the caller guarantees that the slot was acquired for this thread alone.
    if !unsafe { slot.start(sys::tid(), TIMER_SIGNAL, || TIMERS.is_held()) } {
        warn_unsampled_thread("the kernel refused to create more timers; raise `ulimit -i`");
    }
}

extern "C" fn before_fork() {
    PerfEvent::before_fork();
    FORKED_AT.store(sys::now(), SeqCst);
}

extern "C" fn in_parent() {
    PerfEvent::after_fork(false);
}

/// Restarts sampling in the child of a `fork`, which inherits no timers and no perf events, and
/// must not use its parent's rings.
extern "C" fn in_child() {
    PerfEvent::after_fork(true);
    for slot in ThreadSlot::all() {
        slot.reset_after_fork();
    }
    let parent = owner::PID.swap(sys::pid(), SeqCst);
    if is_kernel_only() && !TIMERS.is_held() {
        return;
    }
    add_first_thread(note::FORK, parent, FORKED_AT.load(SeqCst), core::iter::empty());
}
