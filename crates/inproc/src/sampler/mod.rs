//! Samples threads from inside their process. The agent starts this sampler in every program that it
//! is preloaded into, and a program starts it for itself through its profiler.
//!
//! Each thread has a [`Slot`] with a `timer`, and a perf `event` where it may. The handler of their
//! signals moves to the slot's own stack at once. There the `pacer` decides whether a sample is due,
//! and the [`Stream`] walks the stack and sends it.

mod event;
mod pacer;
mod slot;
mod stream;
mod timer;

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub use event::Event;
use pacer::Interruption;
pub use slot::Slot;
use slot::State;
pub use stream::{PAUSED_PERIODS, Stream};
use syscap_rt::label;
use syscap_rt::unwind::Registers;
use timer::Expiry;

use crate::sys;

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Who reads the samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The recorder that preloaded the sampler.
    Agent,
    /// The recorder, which has a sampler of its own.
    Recorder,
    /// A thread of this process.
    Local,
}

/// How a thread is sampled, what its stacks hold, and where they go.
#[derive(Clone, Copy)]
pub struct Plan {
    pub route: Route,
    /// The nanoseconds that one sample stands for.
    pub period: u64,
    /// Whether the period is in the thread's CPU time, and not in real time.
    pub is_cpu_time: bool,
    /// `None` if the thread gets only its timer.
    pub events: Option<EventPlan>,
    pub has_native: bool,
    pub has_labels: bool,
    /// Finds the calling thread's labels and pauses, in a signal handler.
    pub label_stack: fn() -> Option<&'static label::Stack>,
}

/// The conditions under which a thread gets a perf event.
#[derive(Clone, Copy)]
pub struct EventPlan {
    pub signal: c_int,
    /// The handler that the signal must still have, if the program may take the signal over.
    pub handler: Option<Handler>,
    /// The number of seccomp filters under which perf events are known to be allowed.
    pub tried_filters: u32,
}

impl Plan {
    /// Beside an event, the timer must fire at every tick, to find the thread in the kernel.
    fn timer_interval(&self) -> u64 {
        const SHORTEST_TICK: u64 = 1_000_000;
        if self.events.is_some() { self.period.min(SHORTEST_TICK) } else { self.period }
    }
}

static MAY_USE_EVENTS: AtomicBool = AtomicBool::new(true);

fn may_use_events() -> bool {
    MAY_USE_EVENTS.load(SeqCst)
}

/// Stops the perf events of all threads for good. Their timers go on.
pub fn stop_events() {
    MAY_USE_EVENTS.store(false, SeqCst);
    for slot in Slot::all() {
        slot.stop_event();
    }
}

fn random() -> u64 {
    (sys::now() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16
}

/// Go's runtime handles these on an alternate stack, even where it is only a library.
pub const GO_RUNTIME_SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGURG];
/// It stays set, since the host may replace those handlers.
static HAS_GO: AtomicBool = AtomicBool::new(false);

/// Returns whether Go's runtime is there and had not been seen before.
pub fn notice_go() -> bool {
    const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let is_gos = |(handler, flags)| flags & FLAGS == FLAGS && handler > libc::SIG_IGN;
    GO_RUNTIME_SIGNALS.into_iter().map(sys::signal_action).any(is_gos) && !HAS_GO.swap(true, SeqCst)
}

/// How the sampler's signals must be handled.
pub fn action(handler: Handler) -> libc::sigaction {
    // A program's alternate stack may be too small, or long since freed. But Go's is sound, and a
    // goroutine's own stack has no room for the kernel's signal frame.
    let stack = if notice_go() || HAS_GO.load(SeqCst) { libc::SA_ONSTACK } else { 0 };
    // SAFETY: zeros are a valid action, and any bits a valid set.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | stack;
        // No other handler may run on the slot's stack, or jump out of this one. The set is
        // filled by hand, to include the signal by which the C library cancels a thread.
        (&raw mut action.sa_mask).write_bytes(0xFF, 1);
        action
    }
}

/// Handles a signal, and returns whether it came from one of the sampler's timers or events.
///
/// # Safety
///
/// The arguments are a running handler's, and all signals are blocked.
pub unsafe fn handle_signal(info: *const libc::siginfo_t, context: *const c_void) -> bool {
    // SAFETY: the caller's promise.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    let expiry = Expiry::of(info);
    if expiry.is_none() && ![event::POLL_IN, event::POLL_HUP].contains(&info.si_code) {
        return false;
    }
    let tid = sys::tid();
    let Some(slot) = Slot::of_thread(tid) else { return true };
    let mut work = |State { pacer, stream }: &mut State| {
        let (registers, plan) = (registers(context), stream.plan);
        // SAFETY: the kernel's mask is the first word of the C library's.
        let blocked_signals = unsafe { *(&raw const context.uc_sigmask).cast::<u64>() };
        let at = Interruption { address: registers.pc(), blocked_signals };
        let sample = |periods| {
            let is_at_tick = plan.is_cpu_time && !slot.event.is_running();
            stream.sample(registers, periods, is_at_tick);
        };
        match expiry {
            Some(expiry) if slot.timer.sent(&expiry) => {
                pacer.timer_fired(&plan, &slot.event, expiry.intervals, at, sample)
            }
            None if slot.event.is_running() => {
                pacer.event_fired(&plan, &slot.event, info.si_code == event::POLL_HUP, at, sample)
            }
            _ => {}
        }
    };
    // SAFETY: the caller's promise.
    unsafe { slot.on_own_stack(tid, &mut work) };
    true
}

#[cfg(target_arch = "aarch64")]
fn registers(context: &libc::ucontext_t) -> Registers {
    let saved = &context.uc_mcontext;
    let mut values = saved.regs.into_iter().chain([saved.sp, saved.pc]);
    Registers(core::array::from_fn(|_| values.next().unwrap_or(0)))
}

#[cfg(target_arch = "x86_64")]
fn registers(context: &libc::ucontext_t) -> Registers {
    use libc::{
        REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
    };
    let first = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
    let mut places = first.into_iter().chain(REG_R8..REG_R8 + 8).chain([REG_RIP]);
    Registers(core::array::from_fn(|_| {
        places.next().map_or(0, |place| context.uc_mcontext.gregs[place as usize] as u64)
    }))
}
