//! The signal sampler, which samples threads from inside their process. The agent starts it in
//! every program that the agent is preloaded into, and a program starts it for itself through the
//! self-profiler.
//!
//! Each thread has a [`ThreadSlot`] with a `timer` and, where that is allowed, a perf `event`. The
//! handler of their signals switches to the slot's own stack at once. There the `pacer` decides
//! whether a sample is due, and the [`SampleStream`] walks the stack and sends the sample.

mod event;
mod kernel_call;
mod pacer;
mod slot;
mod stream;
mod timer;

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub use event::PerfEvent;
use kernel_call::FinishedCall;
use pacer::{Interruption, Weight};
use slot::State;
pub use slot::ThreadSlot;
pub use stream::{PAUSED_PERIODS, SampleStream};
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
    /// The recorder of a program that runs the self-profiler. That recorder also has a sampler of
    /// its own.
    Recorder,
    /// A thread of this process.
    Local,
}

/// What the sampler does about time in the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KernelTime {
    /// That time counts for the code that entered the kernel.
    Unlabelled,
    /// Its samples also get a label for the system call.
    Labelled,
    /// Its samples get that label, and no other time is sampled.
    Only,
}

/// How a thread is sampled, what its stacks hold, and where they go.
#[derive(Clone, Copy)]
pub struct SamplerConfig {
    pub route: Route,
    /// The nanoseconds that one sample stands for.
    pub period: u64,
    /// Whether the period is in the thread's CPU time, and not in real time.
    pub is_cpu_time: bool,
    /// The configuration of the thread's perf event, or `None` if the thread gets only its timer.
    pub events: Option<PerfEventConfig>,
    pub kernel_time: KernelTime,
    /// Whether samples include native frames.
    pub has_native: bool,
    /// Whether samples include labels.
    pub has_labels: bool,
    /// Finds the calling thread's label stack, which also counts its pauses. The function is called
    /// in a signal handler.
    pub label_stack: fn() -> Option<&'static label::Stack>,
}

/// The conditions under which a thread gets a perf event.
#[derive(Clone, Copy)]
pub struct PerfEventConfig {
    /// The handler that SIGURG must still have. The program may take that signal over at any time.
    pub handler: Handler,
    /// The number of seccomp filters under which perf events are known to be allowed.
    pub tested_seccomp_filters: u32,
}

impl SamplerConfig {
    /// The interval of the thread's timer. Alongside a perf event, the timer must fire at every
    /// tick, to find the thread in the kernel.
    fn timer_interval(&self) -> u64 {
        const MIN_TICK_NS: u64 = 1_000_000;
        if self.events.is_some() { self.period.min(MIN_TICK_NS) } else { self.period }
    }
}

static MAY_USE_EVENTS: AtomicBool = AtomicBool::new(true);

fn may_use_events() -> bool {
    MAY_USE_EVENTS.load(SeqCst)
}

/// Permanently stops the perf events of all threads. Their timers keep running.
pub fn stop_events() {
    MAY_USE_EVENTS.store(false, SeqCst);
    for slot in ThreadSlot::all() {
        slot.stop_event();
    }
}

/// A pseudo-random number that is derived from the clock.
fn random() -> u64 {
    (sys::now() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16
}

/// The signals that Go's runtime handles on an alternate stack, even when it is only a library.
pub const GO_RUNTIME_SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGURG];
/// Whether Go's runtime has been detected. The flag stays set, because the host program may replace
/// Go's handlers.
static HAS_GO: AtomicBool = AtomicBool::new(false);

/// Looks for Go's runtime, and returns true only the first time that it is found.
pub fn detect_go() -> bool {
    const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let is_go_handler = |(handler, flags)| flags & FLAGS == FLAGS && handler > libc::SIG_IGN;
    GO_RUNTIME_SIGNALS.into_iter().map(sys::signal_action).any(is_go_handler)
        && !HAS_GO.swap(true, SeqCst)
}

/// The `sigaction` with which the sampler's signals must be handled.
pub fn action(handler: Handler) -> libc::sigaction {
    // A program's alternate stack may be too small or already freed, so it is normally avoided. But
    // Go's is valid, and a goroutine's own stack has no space for the kernel's signal frame.
    let stack = if detect_go() || HAS_GO.load(SeqCst) { libc::SA_ONSTACK } else { 0 };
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
/// The arguments must be those of a running signal handler, and all signals must be blocked.
pub unsafe fn handle_signal(info: *const libc::siginfo_t, context: *const c_void) -> bool {
    // SAFETY: the caller passes the arguments that the kernel gave to its handler.
    let info = unsafe { &*info };
    // SAFETY: the kernel gives a handler a `ucontext_t` as its last argument.
    let context = unsafe { &*context.cast::<libc::ucontext_t>() };
    let expiry = Expiry::of(info);
    if expiry.is_none() && info.si_code != event::POLL_IN {
        return false;
    }
    let tid = sys::tid();
    let Some(slot) = ThreadSlot::of_thread(tid) else { return true };
    let mut work = |State { pacer, stream }: &mut State| {
        let registers = registers(context);
        let config = stream.config;
        // SAFETY: the kernel's mask is the first word of the C library's.
        let blocked_signals = unsafe { *(&raw const context.uc_sigmask).cast::<u64>() };
        let is_labelled = config.kernel_time != KernelTime::Unlabelled;
        let call =
            (is_labelled && expiry.is_some()).then(|| FinishedCall::find(&registers)).flatten();
        let interruption = Interruption {
            address: registers.pc(),
            blocked_signals,
            follows_syscall: call.is_some(),
        };
        let sample = |Weight { periods, is_in_kernel }| {
            let is_at_tick = config.is_cpu_time && !slot.event.is_running();
            if is_labelled && is_in_kernel {
                stream.label_next_sample(call.as_ref());
            }
            stream.sample(registers, periods, is_at_tick);
        };
        match expiry {
            Some(expiry) if slot.timer.sent(&expiry) => {
                pacer.timer_fired(&config, &slot.event, expiry.intervals, interruption, sample)
            }
            None if slot.event.is_running() => pacer.event_fired(interruption, sample),
            _ => {}
        }
    };
    // SAFETY: the caller is a signal handler in thread `tid`, with all signals blocked.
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
    let mut indices = first.into_iter().chain(REG_R8..REG_R8 + 8).chain([REG_RIP]);
    Registers(core::array::from_fn(|_| {
        indices.next().map_or(0, |index| context.uc_mcontext.gregs[index as usize] as u64)
    }))
}
