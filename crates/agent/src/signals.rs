//! Shares the sampler's two signals with the program.
//!
//! Many programs reset or block every signal, without any interest in these two. In that case the
//! sampler keeps its signals, and only records what the program asked for. A program that installs
//! a handler for one of them, or blocks it explicitly, does want that signal, and gets it. Without
//! SIGURG the sampler continues with its timers alone.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};
use syscap_inproc::preload::{self, Hook};
use syscap_inproc::sampler::{self, ThreadSlot};
use syscap_inproc::{call, export_hooks, sys};
use syscap_rt::agent::{EVENT_SIGNAL, OWN_SIGNAL, TIMER_SIGNAL};
use syscap_rt::ring::Header;

use crate::owner;

/// The number of signals at which a set is taken to mean "all signals", rather than any in
/// particular.
const MIN_BLANKET_SIGNALS: u32 = 16;
/// The signals that systemd's NSS modules block while they look up a name, with no interest in any of them.
const SYSTEMD_NSS_SIGNALS: [c_int; 12] = {
    use libc::{
        SIGALRM, SIGCHLD, SIGHUP, SIGIO, SIGPIPE, SIGPROF, SIGTSTP, SIGURG, SIGUSR1, SIGUSR2,
        SIGVTALRM, SIGWINCH,
    };
    [
        SIGALRM, SIGVTALRM, SIGPIPE, SIGCHLD, SIGTSTP, SIGIO, SIGHUP, SIGUSR1, SIGUSR2, SIGPROF,
        SIGURG, SIGWINCH,
    ]
};

/// The reason that a warning gives when the program takes the timers' signal.
pub const SIGNAL_IN_USE: &str = "it uses the sampler's signal itself, as Go programs do";

/// Whether `mask` blocks `signal` explicitly, rather than as part of a set of all signals.
pub fn blocks_explicitly(mask: u64, signal: c_int) -> bool {
    mask & sys::signal_bit(signal) != 0
        && mask.count_ones() < MIN_BLANKET_SIGNALS
        && mask != SYSTEMD_NSS_SIGNALS.into_iter().map(sys::signal_bit).sum::<u64>()
}

/// A signal that the sampler holds until the program wants it.
pub struct SharedSignal {
    number: c_int,
    is_held: AtomicBool,
    /// The action that the program believes it has: `SIG_DFL` or `SIG_IGN`.
    program_action: AtomicUsize,
}

/// The signal of the sampler's timers.
pub static TIMERS: SharedSignal = SharedSignal::new(TIMER_SIGNAL);
/// The signal of the sampler's perf events.
pub static EVENTS: SharedSignal = SharedSignal::new(EVENT_SIGNAL);

impl SharedSignal {
    const fn new(number: c_int) -> Self {
        Self { number, is_held: AtomicBool::new(false), program_action: AtomicUsize::new(SIG_DFL) }
    }

    /// The signals that the sampler holds in the calling process.
    fn held() -> impl Iterator<Item = &'static Self> {
        crate::start_once();
        let is_own_process = owner::is_this_process();
        [&TIMERS, &EVENTS].into_iter().filter(move |shared| is_own_process && shared.is_held())
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(SeqCst)
    }

    /// The signal as a mask, which is empty unless the sampler holds it.
    pub fn mask(&self) -> u64 {
        if self.is_held() { sys::signal_bit(self.number) } else { 0 }
    }

    pub fn program_action(&self) -> sighandler_t {
        self.program_action.load(SeqCst)
    }

    /// Installs the sampler's handler. Returns false if the program has one already.
    pub fn claim(&self) -> bool {
        let (previous @ (SIG_DFL | SIG_IGN), _) = sys::signal_action(self.number) else {
            return false;
        };
        self.program_action.store(previous, SeqCst);
        self.is_held.store(self.install(&sampler::action(on_signal)), SeqCst);
        self.is_held()
    }

    /// Returns the signal to the program, after `stop` has stopped its sources. Returns false if
    /// the sampler did not hold the signal.
    pub fn release(&self, stop: impl FnOnce()) -> bool {
        if !self.is_held.swap(false, SeqCst) {
            return false;
        }
        stop();
        // Ignoring a signal discards those that are pending, in every thread.
        if self.has_sampler_handler() {
            self.install(&plain_action(SIG_IGN));
            self.install(&plain_action(self.program_action()));
        }
        true
    }

    /// Whether the sampler's handler is still installed. The program can replace it with a direct
    /// system call, which bypasses the hooks.
    fn has_sampler_handler(&self) -> bool {
        sys::signal_action(self.number).0 == on_signal as *const () as usize
    }

    fn give_to_program(&self) {
        match self.number {
            TIMER_SIGNAL => stop_sampling(SIGNAL_IN_USE),
            _ => _ = self.release(sampler::stop_events),
        }
    }

    fn install(&self, action: &libc::sigaction) -> bool {
        // SAFETY: the action is valid, and its handler has the signature that its flags ask for.
        unsafe { real_sigaction(self.number, action, core::ptr::null_mut()) == 0 }
    }
}

/// Permanently stops sampling this process, and gives both signals the actions that the program
/// believes they have.
pub fn stop_sampling(reason: &str) {
    let has_stopped = TIMERS.release(|| {
        for slot in ThreadSlot::all() {
            slot.stop_timer();
        }
    });
    EVENTS.release(sampler::stop_events);
    if has_stopped {
        let problem: &[u8] = if owner::IS_KERNEL_ONLY.load(SeqCst) {
            b" has no further samples of its system calls: "
        } else {
            b" stopped being sampled: "
        };
        preload::warn(Header::SAMPLER, [problem, reason.as_bytes()]);
    }
}

/// The handler of both signals.
pub extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` and context, and the action blocks all signals.
    let is_ours = unsafe { sampler::handle_signal(info, context) };
    // A signal from another sender gets its default action. For SIGURG, that is to do nothing.
    if !is_ours && signal == TIMER_SIGNAL && TIMERS.program_action() == SIG_DFL {
        let default_action = [0usize; 4];
        // SAFETY: the kernel's `struct sigaction` is four words. The signal is delivered, and ends
        // the process, when this handler returns.
        unsafe {
            let _ = call!(SYS_rt_sigaction, TIMER_SIGNAL, &raw const default_action, 0, 8);
            let _ = call!(SYS_tgkill, sys::pid(), sys::tid(), TIMER_SIGNAL);
        }
    }
}

fn plain_action(handler: sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid action.
    libc::sigaction { sa_sigaction: handler, ..unsafe { core::mem::zeroed() } }
}

/// Handles a request to read the action of `signal`, or to set it to `new`. If the sampler keeps
/// the signal, returns the previous action as the program sees it. Otherwise returns `None`, and
/// the request must go to the C library.
fn intercept(signal: c_int, new: Option<sighandler_t>) -> Option<sighandler_t> {
    let shared = SharedSignal::held().find(|shared| shared.number == signal)?;
    match new {
        None => Some(shared.program_action()),
        Some(new @ (SIG_DFL | SIG_IGN)) => Some(shared.program_action.swap(new, SeqCst)),
        Some(_) => {
            shared.give_to_program();
            None
        }
    }
}

/// The part of a set that the kernel uses: bit `n - 1` stands for signal `n`.
fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a `sigset_t` is an array of 64-bit words.
    unsafe { &mut *core::ptr::from_mut(set).cast() }
}

/// Calls the C library's `sigaction`.
///
/// # Safety
///
/// The arguments must be valid for `sigaction`.
unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Sigaction =
        unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: `Sigaction` is the function's signature, and the caller guarantees that the arguments
    // are valid.
    unsafe { real::sigaction.next::<Sigaction>().map_or(-1, |real| real(signal, new, old)) }
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: each pointer is null or valid, as the C library requires of the program.
    unsafe {
        let mut new = new.as_ref().copied();
        if let Some(previous) = intercept(signal, new.map(|new| new.sa_sigaction)) {
            if !old.is_null() {
                old.write(plain_action(previous));
            }
            return 0;
        }
        // If a handler blocked the sampler's signals, its time would be attributed to the code that
        // it interrupted. The self-profiler's handlers are the exception, because they run on a
        // stack that this sampler cannot unwind.
        if let Some(new) = new.as_mut().filter(|_| ![OWN_SIGNAL, EVENT_SIGNAL].contains(&signal)) {
            for shared in SharedSignal::held() {
                *bits(&mut new.sa_mask) &= !shared.mask();
            }
        }
        let result =
            real_sigaction(signal, new.as_ref().map_or(core::ptr::null(), |copy| copy), old);
        if new.is_some() && sampler::GO_RUNTIME_SIGNALS.contains(&signal) && sampler::detect_go() {
            for shared in SharedSignal::held().filter(|shared| shared.has_sampler_handler()) {
                shared.install(&sampler::action(on_signal));
            }
        }
        result
    }
}

/// Implements the hooks on `signal` and its variants.
///
/// # Safety
///
/// `hook` must be on a function with the signature of `signal`, and the other arguments must be
/// valid for it.
unsafe fn set_handler(hook: &Hook, signal: c_int, new: sighandler_t) -> sighandler_t {
    type Signal = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
    // SAFETY: the caller guarantees the function's signature, and that the arguments are valid.
    let real = || unsafe { hook.next::<Signal>().map_or(libc::SIG_ERR, |real| real(signal, new)) };
    intercept(signal, Some(new)).unwrap_or_else(real)
}

/// Implements the hooks on `sigprocmask` and `pthread_sigmask`.
///
/// # Safety
///
/// `hook` must be on a function with the signature of `sigprocmask`, and the other arguments must
/// be valid for it.
unsafe fn set_mask(hook: &Hook, how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    type SetMask = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;
    // SAFETY: the caller guarantees that `set` is null or valid.
    let mut filtered = unsafe { set.as_ref() }.copied().filter(|_| how != libc::SIG_UNBLOCK);
    let held = SharedSignal::held();
    if let Some(bits) = filtered.as_mut().map(bits) {
        for shared in held {
            if blocks_explicitly(*bits, shared.number) {
                shared.give_to_program();
            }
            *bits &= !shared.mask();
        }
    }
    let set = filtered.as_ref().map_or(set, |copy| copy);
    // SAFETY: the caller guarantees the function's signature. The arguments are the caller's,
    // except that the set may be a local copy.
    unsafe { hook.next::<SetMask>().map_or(-1, |real| real(how, set, old)) }
}

macro_rules! hooks {
    (handlers: $($handler:ident),*; masks: $($mask:ident),*;) => {
        $(unsafe extern "C" fn $handler(signal: c_int, new: sighandler_t) -> sighandler_t {
            // SAFETY: the hook is on a function like `signal`, and the program's arguments are
            // passed on unchanged.
            unsafe { set_handler(&real::$handler, signal, new) }
        })*

        $(unsafe extern "C" fn $mask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the hook is on a function like `sigprocmask`, and the program's arguments are
            // passed on unchanged.
            unsafe { set_mask(&real::$mask, how, set, old) }
        })*

        export_hooks!(sigaction, $($handler,)* $($mask,)*);
    };
}

hooks! {
    handlers: signal, bsd_signal, sysv_signal, __sysv_signal, sigset;
    masks: sigprocmask, pthread_sigmask;
}
