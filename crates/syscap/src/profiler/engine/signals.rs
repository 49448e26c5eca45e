//! The profiler's handlers, and its threads that no signal reaches.
//!
//! A handler is never taken away again, since a signal that was still on its way would end the process.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::SystemTime;

use syscap_inproc::sampler;
use syscap_inproc::sys::{mask_signals, signal_bit};
use syscap_rt::agent::OWN_SIGNAL;

use super::Settings;
use crate::collector::preserving_errno;

/// The timers' signal, as a mask.
pub const TIMERS: u64 = signal_bit(OWN_SIGNAL);
/// The name of the profiler's own threads.
pub const THREAD_NAME: &str = "syscap-profiler";

/// Whether SIGUSR2 is the profiler's.
pub static TOGGLES: AtomicBool = AtomicBool::new(false);

struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: it is only given to the C library's functions, which any thread may call.
unsafe impl Sync for Semaphore {}

/// Counts each SIGUSR2 that has not been acted on.
static REQUESTS: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::zeroed()));

pub fn prepare_for_timers(settings: &Settings) -> io::Result<()> {
    claim(OWN_SIGNAL, &format!("signal {OWN_SIGNAL}"), settings)
}

pub fn prepare_for_toggles(settings: &Settings) -> io::Result<()> {
    claim(libc::SIGUSR2, "SIGUSR2", settings).inspect(|()| TOGGLES.store(true, SeqCst))
}

fn claim(signal: c_int, name: &str, settings: &Settings) -> io::Result<()> {
    let ours = sampler::action(on_signal);
    // SAFETY: zeros are a valid action.
    let before = unsafe {
        let mut before: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut before);
        before.sa_sigaction
    };
    let is_handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&before);
    match (settings.host_owns_signals, is_handled) {
        (true, true) => Ok(()),
        (true, false) => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("the host owns the signals, but has no handler for {name}"),
        )),
        (false, true) if before != ours.sa_sigaction => Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            format!(
                "{name} has another handler; let the host own the signals, and chain them from there"
            ),
        )),
        // SAFETY: the handler has the signature that the action's flags ask for.
        (false, _) => match unsafe { libc::sigaction(signal, &ours, std::ptr::null_mut()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        },
    }
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid description and context, and the action blocks all signals.
    unsafe { handle(info, context) };
}

/// # Safety
///
/// As for [`sampler::handle_signal`].
unsafe fn handle(info: *const libc::siginfo_t, context: *const c_void) -> bool {
    // SAFETY: the caller's promise. The semaphore is ready before `TOGGLES` is set.
    unsafe {
        match (*info).si_signo {
            OWN_SIGNAL => sampler::handle_signal(info, context),
            libc::SIGUSR2 if TOGGLES.load(SeqCst) => {
                preserving_errno(|| libc::sem_post(REQUESTS.0.get().cast()) == 0)
            }
            _ => false,
        }
    }
}

/// # Safety
///
/// The arguments are null, or those of a running handler.
pub unsafe fn chain_signal(info: *const c_void, context: *const c_void) -> bool {
    if info.is_null() || context.is_null() {
        return false;
    }
    let before = mask_signals(libc::SIG_BLOCK, u64::MAX);
    // SAFETY: the caller passes a handler's arguments, and all signals are blocked.
    let is_ours = unsafe { handle(info.cast(), context) };
    mask_signals(libc::SIG_SETMASK, before);
    is_ours
}

/// Starts a thread that calls `toggle` for each SIGUSR2. There is one in a process at most.
pub fn start_toggler(toggle: fn()) -> io::Result<()> {
    TOGGLES.store(false, SeqCst);
    // SAFETY: no thread of this process waits on it yet.
    unsafe { libc::sem_init(REQUESTS.0.get().cast(), 0, 0) };
    let toggler = spawn(move || {
        // It must not keep the process alive after the program's last thread.
        while !super::threads::only_ours_are_left() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let until = libc::timespec { tv_sec: now.as_secs() as i64 + 2, tv_nsec: 0 };
            // SAFETY: it is ready.
            if unsafe { libc::sem_timedwait(REQUESTS.0.get().cast(), &until) } == 0 {
                toggle();
            }
        }
    });
    toggler.map(drop)
}

/// The program's signals are not for it. A closed pipe or a file size limit then gives it an error,
/// where it would have ended the process.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // glibc needs these two in every thread, to cancel one and to change user ids.
    const GLIBCS_OWN: u64 = 0b11 << 31;
    let before = mask_signals(libc::SIG_BLOCK, !GLIBCS_OWN);
    let thread = std::thread::Builder::new().name(THREAD_NAME.into()).spawn(work);
    mask_signals(libc::SIG_SETMASK, before);
    thread.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot start the profiler's thread: {error}"))
    })
}

pub fn is_own_thread() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}
