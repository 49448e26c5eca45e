//! The sampler as the agent runs it: on every thread's CPU time, for as long as the process lives.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicUsize};

use libc::{SIG_DFL, SIG_IGN, sighandler_t};
pub use syscap_rt::agent::{OWN_SIGNAL, SIGNAL};
use syscap_rt::agent::{PERIOD, note};

pub use super::SIGNS_OF_GO;
use super::slot::Slot;
use super::stream::{Plan, Stream};
use crate::collector::address::{self, variable};
use crate::collector::process::{pid, tid, unnoticed};
use crate::collector::{key, now, stack};

/// The C library's, since the caller may stand in front of it.
pub type Sigaction = unsafe fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Copied at the start, because a program may change its environment.
struct Settings {
    period: u64,
    sigaction: Sigaction,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static PROGRAMS_ACTION: AtomicUsize = AtomicUsize::new(SIG_DFL);
/// The process that the timers are in. The child of a `vfork` shares all this memory, and has none.
static PID: AtomicI32 = AtomicI32::new(0);
/// When the latest `fork` began. A daemon's parent may be gone by the time that the child first runs.
static FORKED_AT: AtomicI64 = AtomicI64::new(0);

/// Whether the timers' signal is the sampler's in this process.
pub fn is_running() -> bool {
    IS_RUNNING.load(SeqCst) && PID.load(SeqCst) == pid()
}

/// Starts sampling the calling thread, if a recorder asks for that in the environment. Only the
/// first call counts.
pub fn start<'a>(arguments: impl Iterator<Item = &'a [u8]>, sigaction: Sigaction) {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, SeqCst) {
        return;
    }
    unnoticed(|| {
        let Some(settings) = read_settings(sigaction).map(|read| SETTINGS.get_or_init(|| read))
        else {
            return;
        };
        PID.store(pid(), SeqCst);
        // SAFETY: the handlers do only what a child of `fork` may.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(after_fork)) };
        let refusal = match set_action(None) {
            _ if !stack::is_signal_safe() => Some("its C library is older than glibc 2.35"),
            before @ (SIG_DFL | SIG_IGN) => {
                PROGRAMS_ACTION.store(before, SeqCst);
                set_action(Some(on_signal as *const () as usize));
                None
            }
            _ => Some(OWN_HANDLER),
        };
        IS_RUNNING.store(refusal.is_none(), SeqCst);
        add_thread(settings, |stream| {
            // SAFETY: `getppid` cannot fail.
            stream.introduce(note::EXEC, unsafe { libc::getppid() }, now(), arguments);
            refusal.into_iter().for_each(|reason| stream.stopped(reason));
        });
    });
}

const OWN_HANDLER: &str = "it handles the sampler's signal itself, as Go programs do";

fn read_settings(sigaction: Sigaction) -> Option<Settings> {
    let period =
        str::from_utf8(variable(PERIOD)?).ok()?.parse().ok().filter(|&period| period > 0)?;
    address::learn().then_some(Settings { period, sigaction })
}

/// Starts sampling a thread that has just begun.
pub fn add_this_thread() {
    SETTINGS.get().into_iter().for_each(|settings| unnoticed(|| add_thread(settings, |_| {})));
}

fn add_thread(settings: &Settings, first: impl FnOnce(&mut Stream)) {
    extern "C" fn at_thread_exit(slot: *mut c_void) {
        // After a bare `clone`, which runs no fork handler, it is the parent's.
        if pid() == PID.load(SeqCst) {
            // SAFETY: the key's value is a slot, and slots are never freed.
            unsafe { &*slot.cast::<Slot>() }.release();
        }
    }
    let Some(slot) = Slot::take(Plan::AGENT) else { return };
    key::SLOT.set(std::ptr::from_ref(slot).cast(), at_thread_exit);
    // SAFETY: no timer points to the slot yet.
    first(unsafe { slot.stream() });
    if IS_RUNNING.load(SeqCst) {
        slot.create_timer(libc::CLOCK_THREAD_CPUTIME_ID, tid(), SIGNAL);
        super::mask_signals(libc::SIG_UNBLOCK, 1 << (SIGNAL - 1));
        // Either this sees that the sampler gave way, or that sees this timer.
        if IS_RUNNING.load(SeqCst) {
            slot.timer.arm(settings.period);
        }
    }
}

extern "C" fn before_fork() {
    FORKED_AT.store(now(), SeqCst);
}

/// A child has no timers, and its rings are its parent's.
extern "C" fn after_fork() {
    let Some(settings) = SETTINGS.get() else { return };
    unnoticed(|| {
        Slot::all().for_each(Slot::disown);
        let (parent, time) = (PID.swap(pid(), SeqCst), FORKED_AT.load(SeqCst));
        add_thread(settings, |stream| {
            stream.introduce(note::FORK, parent, time, std::iter::empty())
        });
    });
}

/// The action that the program believes the timers' signal has, `SIG_DFL` or `SIG_IGN`, before `new` replaces it.
pub fn programs_action(new: Option<sighandler_t>) -> sighandler_t {
    new.map_or_else(|| PROGRAMS_ACTION.load(SeqCst), |new| PROGRAMS_ACTION.swap(new, SeqCst))
}

/// Call this when the action of one of [`SIGNS_OF_GO`] has changed.
pub fn renew_action() {
    if is_running() && super::notice_go() {
        unnoticed(|| set_action(Some(on_signal as *const () as usize)));
    }
}

/// Stops for good in this process, and leaves the timers' signal as the program believes it is.
pub fn give_way() {
    if !IS_RUNNING.swap(false, SeqCst) {
        return;
    }
    unnoticed(|| {
        Slot::all().for_each(|slot| slot.timer.delete());
        // Ignoring a signal discards those that are pending, in every thread.
        set_action(Some(SIG_IGN));
        set_action(Some(programs_action(None)));
        // The thread's own stream may be in use, if this is a signal handler's call.
        Stream::new(Plan::AGENT).stopped(OWN_HANDLER);
    });
}

/// Returns the handler that the timers' signal had.
fn set_action(handler: Option<sighandler_t>) -> sighandler_t {
    let Some(settings) = SETTINGS.get() else { return SIG_DFL };
    // SAFETY: zeros are a valid action, and the one handler given has the signature of SA_SIGINFO.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        let new = handler.map(|handler| match handler {
            SIG_DFL | SIG_IGN => libc::sigaction { sa_sigaction: handler, ..old },
            _ => super::action(on_signal),
        });
        (settings.sigaction)(
            SIGNAL,
            new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref),
            &mut old,
        );
        old.sa_sigaction
    }
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid description and context, and the action blocks all signals.
    let is_ours = unsafe { super::sample(info, context) };
    // If someone else sent it, it does what it would have done.
    if !is_ours && programs_action(None) == SIG_DFL {
        set_action(Some(SIG_DFL));
        // SAFETY: it is delivered, and ends the process, when this handler returns.
        unsafe { libc::raise(SIGNAL) };
    }
}
