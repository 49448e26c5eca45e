//! Shares the sampler's two signals with the program.
//!
//! Many programs reset or block every signal without meaning these, so the sampler keeps them and
//! only remembers what the program asked. A program that installs a handler for one, or blocks it by
//! name, does mean it, and gets it. Without SIGURG the sampler goes on with its timers alone.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};
use syscap_inproc::preload::Hook;
use syscap_inproc::{export_hooks, sampler, sys};
use syscap_rt::agent::{EVENT_SIGNAL, OWN_SIGNAL, SIGNAL};

use crate::sampling;

/// A set with at least this many signals is taken to mean all of them, and none in particular.
const BLANKET_SET: u32 = 16;

/// Whether a program that blocks the signals in `mask` means `signal` in particular.
pub fn blocks_by_name(mask: u64, signal: c_int) -> bool {
    mask & sys::signal_bit(signal) != 0 && mask.count_ones() < BLANKET_SET
}

/// A signal that the sampler holds until the program wants it.
pub struct SharedSignal {
    number: c_int,
    is_held: AtomicBool,
    /// The action that the program believes it has: `SIG_DFL` or `SIG_IGN`.
    programs_action: AtomicUsize,
}

pub static TIMERS: SharedSignal = SharedSignal::new(SIGNAL);
pub static EVENTS: SharedSignal = SharedSignal::new(EVENT_SIGNAL);

impl SharedSignal {
    const fn new(number: c_int) -> Self {
        Self { number, is_held: AtomicBool::new(false), programs_action: AtomicUsize::new(SIG_DFL) }
    }

    /// The signals that the sampler holds in the calling process.
    fn held() -> impl Iterator<Item = &'static Self> {
        crate::start_once();
        let is_own_process = sampling::is_own_process();
        [&TIMERS, &EVENTS].into_iter().filter(move |it| is_own_process && it.is_held())
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(SeqCst)
    }

    /// The signal as a mask, which is empty unless the sampler holds it.
    pub fn mask(&self) -> u64 {
        if self.is_held() { sys::signal_bit(self.number) } else { 0 }
    }

    pub fn programs_action(&self) -> sighandler_t {
        self.programs_action.load(SeqCst)
    }

    /// Installs the sampler's handler. Returns false if the program has one already.
    pub fn claim(&self) -> bool {
        let (before @ (SIG_DFL | SIG_IGN), _) = sys::signal_action(self.number) else {
            return false;
        };
        self.programs_action.store(before, SeqCst);
        self.is_held.store(self.install(&sampler::action(sampling::on_signal)), SeqCst);
        self.is_held()
    }

    /// Gives the signal back, after `stop` has ended its sources. Returns false if it was not held.
    pub fn release(&self, stop: impl FnOnce()) -> bool {
        if !self.is_held.swap(false, SeqCst) {
            return false;
        }
        stop();
        // Ignoring a signal discards those that are pending, in every thread.
        if self.has_samplers_handler() {
            self.install(&plain_action(SIG_IGN));
            self.install(&plain_action(self.programs_action()));
        }
        true
    }

    /// The program can replace the handler past the hooks, by a direct system call.
    fn has_samplers_handler(&self) -> bool {
        sys::signal_action(self.number).0 == sampling::on_signal as *const () as usize
    }

    fn give_to_program(&self) {
        match self.number {
            SIGNAL => sampling::stop(sampling::SIGNAL_IN_USE),
            _ => _ = self.release(sampler::stop_events),
        }
    }

    fn install(&self, action: &libc::sigaction) -> bool {
        // SAFETY: the action is valid, and its handler has the signature that its flags ask for.
        unsafe { real_sigaction(self.number, action, core::ptr::null_mut()) == 0 }
    }
}

fn plain_action(handler: sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid action.
    libc::sigaction { sa_sigaction: handler, ..unsafe { core::mem::zeroed() } }
}

/// If the sampler keeps `signal`, returns the action that the program believes it had before `new`.
fn intercept(signal: c_int, new: Option<sighandler_t>) -> Option<sighandler_t> {
    let shared = SharedSignal::held().find(|it| it.number == signal)?;
    match new {
        None => Some(shared.programs_action()),
        Some(new @ (SIG_DFL | SIG_IGN)) => Some(shared.programs_action.swap(new, SeqCst)),
        Some(_) => {
            shared.give_to_program();
            None
        }
    }
}

/// The kernel's part of a set: bit `n - 1` stands for signal `n`.
fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of words.
    unsafe { &mut *core::ptr::from_mut(set).cast() }
}

/// # Safety
///
/// As for `sigaction`.
unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Sigaction =
        unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: that is its signature, and the caller vouches for the arguments.
    unsafe { real::sigaction.next::<Sigaction>().map_or(-1, |real| real(signal, new, old)) }
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: each pointer is null or valid, as the C library asks.
    unsafe {
        let mut new = new.as_ref().copied();
        if let Some(before) = intercept(signal, new.map(|new| new.sa_sigaction)) {
            if !old.is_null() {
                old.write(plain_action(before));
            }
            return 0;
        }
        // A handler that blocks every signal would have its time credited to the code that it
        // interrupted. Those of the program's own profiler run on a stack that the sampler cannot follow.
        if let Some(new) = new.as_mut().filter(|_| ![OWN_SIGNAL, EVENT_SIGNAL].contains(&signal)) {
            for shared in SharedSignal::held() {
                *bits(&mut new.sa_mask) &= !shared.mask();
            }
        }
        let result = real_sigaction(signal, new.as_ref().map_or(core::ptr::null(), |it| it), old);
        if new.is_some() && sampler::GO_RUNTIME_SIGNALS.contains(&signal) && sampler::notice_go() {
            for shared in SharedSignal::held().filter(|it| it.has_samplers_handler()) {
                shared.install(&sampler::action(sampling::on_signal));
            }
        }
        result
    }
}

/// # Safety
///
/// `hook` is on a function like `signal`, and the other arguments suit that.
unsafe fn set_handler(hook: &Hook, signal: c_int, new: sighandler_t) -> sighandler_t {
    type Signal = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
    // SAFETY: the caller's promise.
    let real = || unsafe { hook.next::<Signal>().map_or(libc::SIG_ERR, |real| real(signal, new)) };
    intercept(signal, Some(new)).unwrap_or_else(real)
}

/// # Safety
///
/// `hook` is on a function like `sigprocmask`, and the other arguments suit that.
unsafe fn set_mask(hook: &Hook, how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    type SetMask = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;
    // SAFETY: the caller's promise.
    let mut filtered = unsafe { set.as_ref() }.copied().filter(|_| how != libc::SIG_UNBLOCK);
    let held = SharedSignal::held();
    if let Some(bits) = filtered.as_mut().map(bits) {
        for shared in held {
            if blocks_by_name(*bits, shared.number) {
                shared.give_to_program();
            }
            *bits &= !shared.mask();
        }
    }
    let set = filtered.as_ref().map_or(set, |it| it);
    // SAFETY: the arguments are the caller's, or a copy of its set.
    unsafe { hook.next::<SetMask>().map_or(-1, |real| real(how, set, old)) }
}

macro_rules! hooks {
    (handlers: $($handler:ident),*; masks: $($mask:ident),*;) => {
        $(unsafe extern "C" fn $handler(signal: c_int, new: sighandler_t) -> sighandler_t {
            // SAFETY: the arguments are the caller's.
            unsafe { set_handler(&real::$handler, signal, new) }
        })*

        $(unsafe extern "C" fn $mask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the arguments are the caller's.
            unsafe { set_mask(&real::$mask, how, set, old) }
        })*

        export_hooks!(sigaction, $($handler,)* $($mask,)*);
    };
}

hooks! {
    handlers: signal, bsd_signal, sysv_signal, __sysv_signal, sigset;
    masks: sigprocmask, pthread_sigmask;
}
