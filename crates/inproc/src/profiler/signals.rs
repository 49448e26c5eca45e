//! The self-profiler's handlers for its timers' signal, for its perf events' SIGURG, and for SIGUSR2.
//!
//! Only the handler of SIGURG is ever uninstalled. Either of the other signals would kill the process
//! if it was still pending.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::SystemTime;

use syscap_rt::agent::{EVENT_SIGNAL, OWN_SIGNAL};

use super::background;
use super::settings::Settings;
use crate::client::errno::preserving_errno;
use crate::sampler::{self, PerfEventConfig};
use crate::sys::{mask_signals, signal_action, signal_bit};

/// The signal mask that holds only the sampling signal.
pub const SAMPLING_SIGNAL_MASK: u64 = signal_bit(OWN_SIGNAL);

/// Whether SIGUSR2 starts and stops a profiler.
static IS_TOGGLE_ENABLED: AtomicBool = AtomicBool::new(false);

struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: the semaphore is only passed to the C library's functions, which any thread may call.
unsafe impl Sync for Semaphore {}

/// The number of SIGUSR2 signals that the toggle thread has yet to act on.
static TOGGLE_REQUESTS: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::zeroed()));

/// Makes sure that the sampling signal reaches the profiler.
pub fn enable_sampling(settings: &Settings) -> io::Result<()> {
    ensure_handler(OWN_SIGNAL, &format!("signal {OWN_SIGNAL}"), settings)
}

/// The profiler's handler for SIGURG, which is removed when this is dropped.
pub struct EventHandler(());

impl EventHandler {
    /// Returns `None` if the program, or the preloaded sampler, has a use for SIGURG.
    pub fn install(settings: &Settings) -> Option<Self> {
        let is_free = signal_action(EVENT_SIGNAL).0 == libc::SIG_DFL || Self::is_installed();
        if settings.host_owns_signals || !is_free {
            return None;
        }
        let action = sampler::action(on_signal);
        // SAFETY: the handler has the signature that the action's flags ask for.
        let result = unsafe { libc::sigaction(EVENT_SIGNAL, &action, std::ptr::null_mut()) };
        (result == 0).then_some(Self(()))
    }

    pub fn config(&self) -> PerfEventConfig {
        PerfEventConfig { handler: on_signal, tested_seccomp_filters: 0 }
    }

    fn is_installed() -> bool {
        signal_action(EVENT_SIGNAL).0 == on_signal as sampler::Handler as usize
    }
}

impl Drop for EventHandler {
    fn drop(&mut self) {
        if Self::is_installed() {
            // SAFETY: the default action needs no handler, and ignores any signal that is pending.
            unsafe { libc::signal(EVENT_SIGNAL, libc::SIG_DFL) };
        }
    }
}

/// Makes sure that SIGUSR2 reaches the toggle thread, which must already run.
pub fn enable_toggle(settings: &Settings) -> io::Result<()> {
    ensure_handler(libc::SIGUSR2, "SIGUSR2", settings)?;
    IS_TOGGLE_ENABLED.store(true, SeqCst);
    Ok(())
}

pub fn disable_toggle() {
    IS_TOGGLE_ENABLED.store(false, SeqCst);
}

/// Installs the profiler's handler, or checks that the program has one if it owns the signals.
fn ensure_handler(signal: c_int, name: &str, settings: &Settings) -> io::Result<()> {
    let action = sampler::action(on_signal);
    // SAFETY: all zeros are a valid action, and the call only fills it in.
    let old_handler = unsafe {
        let mut old_action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut old_action);
        old_action.sa_sigaction
    };
    let has_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&old_handler);
    if settings.host_owns_signals {
        if has_handler {
            return Ok(());
        }
        let message = format!(
            "the host owns the signals, but has no handler for {name}; install one that calls \
             chain_signal"
        );
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    if has_handler && old_handler != action.sa_sigaction {
        let message = format!(
            "{name} has another handler; set the host_owns_signals option, and call chain_signal \
             from that handler"
        );
        return Err(io::Error::new(ErrorKind::ResourceBusy, message));
    }
    // SAFETY: the handler has the signature that the action's flags ask for.
    if unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info` and `context`, and the action blocks all signals.
    unsafe { handle(info, context) };
}

/// Handles a signal, and returns whether it was meant for the profiler.
///
/// # Safety
///
/// The requirements of [`sampler::handle_signal`] apply.
unsafe fn handle(info: *const libc::siginfo_t, context: *const c_void) -> bool {
    // SAFETY: the caller guarantees the arguments. The semaphore is initialised before
    // `IS_TOGGLE_ENABLED` is set.
    unsafe {
        match (*info).si_signo {
            OWN_SIGNAL | EVENT_SIGNAL => sampler::handle_signal(info, context),
            libc::SIGUSR2 if IS_TOGGLE_ENABLED.load(SeqCst) => {
                preserving_errno(|| libc::sem_post(TOGGLE_REQUESTS.0.get().cast()) == 0)
            }
            _ => false,
        }
    }
}

/// Handles a signal that the program's own handler received, and returns whether it was meant for
/// the profiler.
///
/// # Safety
///
/// The arguments are null, or are the arguments of a running signal handler.
pub unsafe fn chain_signal(info: *const c_void, context: *const c_void) -> bool {
    // SAFETY: the caller passes a handler's arguments, if they are not null.
    let signal = unsafe { info.cast::<libc::siginfo_t>().as_ref() }.map(|info| info.si_signo);
    // A SIGURG that reaches the program's handler is the program's own.
    if signal.is_none_or(|signal| signal == EVENT_SIGNAL) || context.is_null() {
        return false;
    }
    let old_mask = mask_signals(libc::SIG_BLOCK, u64::MAX);
    // SAFETY: the caller passes a handler's arguments, and all signals are blocked.
    let is_handled = unsafe { handle(info.cast(), context) };
    mask_signals(libc::SIG_SETMASK, old_mask);
    is_handled
}

/// Starts the thread that calls `toggle` for each SIGUSR2. A process must start at most one.
pub fn spawn_toggle_thread(toggle: fn()) -> io::Result<()> {
    disable_toggle();
    // SAFETY: no thread of this process waits on the semaphore yet.
    unsafe { libc::sem_init(TOGGLE_REQUESTS.0.get().cast(), 0, 0) };
    background::spawn(move || {
        // This thread must not keep the process alive after the program's last thread exits.
        while !background::has_outlived_program() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let deadline = libc::timespec { tv_sec: now.as_secs() as i64 + 2, tv_nsec: 0 };
            // SAFETY: the semaphore was initialised above.
            if unsafe { libc::sem_timedwait(TOGGLE_REQUESTS.0.get().cast(), &deadline) } == 0 {
                toggle();
            }
        }
    })?;
    Ok(())
}
