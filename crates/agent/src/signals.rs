//! Shares the timers' signal with the program.
//!
//! Many programs reset or block every signal without meaning this one, so the sampler keeps it and
//! only remembers what they asked. One that installs a handler does mean it, and the sampler gives way.

use std::ffi::c_int;

use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};
use syscap::__private::inside::next::Next;
use syscap::__private::inside::sampler::preloaded::{self as sampler, SIGNAL};

static SIGACTION: Next = Next::new(c"sigaction");

/// # Safety
///
/// As for `sigaction`.
pub unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    type Sigaction =
        unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    // SAFETY: the caller's promise.
    unsafe { SIGACTION.get::<Sigaction>()(signal, new, old) }
}

/// What the program believes the timers' signal's action was, if the sampler keeps the signal.
fn intercept(signal: c_int, new: Option<sighandler_t>) -> Option<sighandler_t> {
    if signal != SIGNAL || !sampler::is_running() {
        return None;
    }
    match new {
        None => Some(sampler::programs_action(None)),
        Some(SIG_DFL | SIG_IGN) => Some(sampler::programs_action(new)),
        Some(_) => {
            sampler::give_way();
            None
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: each pointer is null or valid, as the C library asks, and zeros are a valid action.
    unsafe {
        let Some(before) = intercept(signal, new.as_ref().map(|new| new.sa_sigaction)) else {
            // A handler that blocks every signal would have its time credited to the code that it interrupted.
            // That of the program's own profiler runs on a stack that the sampler cannot follow.
            let mut spared = new
                .as_ref()
                .copied()
                .filter(|_| sampler::is_running() && signal != sampler::OWN_SIGNAL);
            spared.iter_mut().for_each(|action| _ = libc::sigdelset(&mut action.sa_mask, SIGNAL));
            let result =
                real_sigaction(signal, spared.as_ref().map_or(new, std::ptr::from_ref), old);
            if sampler::SIGNS_OF_GO.contains(&signal) && !new.is_null() {
                sampler::renew_action();
            }
            return result;
        };
        if !old.is_null() {
            old.write(libc::sigaction { sa_sigaction: before, ..std::mem::zeroed() });
        }
        0
    }
}

macro_rules! hooks {
    (handlers: $($handler:ident $handler_name:literal),*; masks: $($mask:ident $mask_name:literal),*;) => {
        #[allow(non_upper_case_globals, reason = "each has the name of its function")]
        mod real {
            use super::Next;
            $(pub static $handler: Next = Next::new($handler_name);)*
            $(pub static $mask: Next = Next::new($mask_name);)*
        }

        /// Signal handlers call these, so none may be looked up only then.
        pub fn look_up_all() {
            for next in [&SIGACTION, $(&real::$handler,)* $(&real::$mask,)*] {
                next.address();
            }
        }

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $handler(signal: c_int, new: sighandler_t) -> sighandler_t {
            type Real = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
            // SAFETY: the arguments are the caller's.
            intercept(signal, Some(new)).unwrap_or_else(|| unsafe { real::$handler.get::<Real>()(signal, new) })
        })*

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $mask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
            type Real = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;
            // SAFETY: the arguments are the caller's, or a copy of its set.
            unsafe {
                let Some(mut spared) = set.as_ref().copied().filter(|_| how != libc::SIG_UNBLOCK && sampler::is_running())
                else {
                    return real::$mask.get::<Real>()(how, set, old);
                };
                libc::sigdelset(&mut spared, SIGNAL);
                real::$mask.get::<Real>()(how, &spared, old)
            }
        })*
    };
}

hooks! {
    handlers: signal c"signal", bsd_signal c"bsd_signal", sysv_signal c"sysv_signal",
        __sysv_signal c"__sysv_signal", sigset c"sigset";
    masks: sigprocmask c"sigprocmask", pthread_sigmask c"pthread_sigmask";
}
