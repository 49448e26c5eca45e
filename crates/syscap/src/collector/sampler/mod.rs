//! Samples threads from inside their process, by a timer on each one's CPU time.
//!
//! A timer's signal carries a pointer to its thread's `Slot`, so the handler needs no thread-local.
//! It moves to the slot's own stack at once, and takes no lock and allocates nothing.

mod slot;
mod stream;
mod timer;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use libc::{SIG_DFL, SIG_IGN, sighandler_t};
use slot::Slot;
use stream::Stream;
pub use syscap_rt::agent::SIGNAL;
use syscap_rt::agent::{PERIOD, note};

use syscap_rt::unwind::Registers;

use super::address::{self, variable};
use super::process::unnoticed;
use super::stack;

/// The C library's, since the caller may stand in front of it.
pub type Sigaction = unsafe fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Copied at the start, because a program may change its environment.
struct Settings {
    period: u64,
    sigaction: Sigaction,
    /// Its value is the thread's slot.
    key: libc::pthread_key_t,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static PROGRAMS_ACTION: AtomicUsize = AtomicUsize::new(SIG_DFL);
/// The process that the timers are in. The child of a `vfork` shares all this memory, and has none.
static PID: AtomicI32 = AtomicI32::new(0);

/// Whether the timers' signal is the sampler's in this process.
pub fn is_running() -> bool {
    // SAFETY: `getpid` cannot fail.
    IS_RUNNING.load(SeqCst) && PID.load(SeqCst) == unsafe { libc::getpid() }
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
        // SAFETY: `getpid` cannot fail, and the handler does only what a child of `fork` may.
        unsafe {
            PID.store(libc::getpid(), SeqCst);
            libc::pthread_atfork(None, None, Some(after_fork));
        }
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
            stream.introduce(note::EXEC, arguments);
            refusal.into_iter().for_each(|reason| stream.stopped(reason));
        });
    });
}

const OWN_HANDLER: &str = "it handles the sampler's signal itself, as Go programs do";

fn read_settings(sigaction: Sigaction) -> Option<Settings> {
    extern "C" fn at_thread_exit(slot: *mut c_void) {
        // SAFETY: the key's value is a slot, and slots are never freed; `getpid` cannot fail.
        let (slot, pid) = unsafe { (&*slot.cast::<Slot>(), libc::getpid()) };
        // After a bare `clone`, which runs no fork handler, it is the parent's.
        if pid == PID.load(SeqCst) {
            slot.release();
        }
    }
    let period =
        str::from_utf8(variable(PERIOD)?).ok()?.parse().ok().filter(|&period| period > 0)?;
    let mut key = 0;
    address::learn().then_some(())?;
    // SAFETY: `key` is valid for the call.
    (unsafe { libc::pthread_key_create(&mut key, Some(at_thread_exit)) } == 0).then_some(())?;
    Some(Settings { period, sigaction, key })
}

/// Starts sampling a thread that has just begun.
pub fn add_this_thread() {
    SETTINGS.get().into_iter().for_each(|settings| unnoticed(|| add_thread(settings, |_| {})));
}

fn add_thread(settings: &Settings, first: impl FnOnce(&mut Stream)) {
    let Some(slot) = Slot::take() else { return };
    // SAFETY: the key is valid, and no timer points to the slot yet.
    unsafe {
        libc::pthread_setspecific(settings.key, std::ptr::from_ref(slot).cast());
        first(slot.stream());
    }
    if IS_RUNNING.load(SeqCst) {
        slot.timer.create(std::ptr::from_ref(slot).cast());
        // Either this sees that the sampler gave way, or that sees this timer.
        if IS_RUNNING.load(SeqCst) {
            slot.timer.arm(settings.period);
        }
    }
}

/// A child has no timers, and its rings are its parent's.
extern "C" fn after_fork() {
    let Some(settings) = SETTINGS.get() else { return };
    unnoticed(|| {
        Slot::all().for_each(Slot::disown);
        // SAFETY: `getpid` cannot fail.
        PID.store(unsafe { libc::getpid() }, SeqCst);
        add_thread(settings, |stream| stream.introduce(note::FORK, std::iter::empty()));
    });
}

/// The action that the program believes the timers' signal has, `SIG_DFL` or `SIG_IGN`, before `new` replaces it.
pub fn programs_action(new: Option<sighandler_t>) -> sighandler_t {
    new.map_or_else(|| PROGRAMS_ACTION.load(SeqCst), |new| PROGRAMS_ACTION.swap(new, SeqCst))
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
        Stream::new().stopped(OWN_HANDLER);
    });
}

/// Returns the handler that the timers' signal had.
fn set_action(handler: Option<sighandler_t>) -> sighandler_t {
    let Some(settings) = SETTINGS.get() else { return SIG_DFL };
    // SAFETY: zeros are a valid action, and the one handler given has the signature of SA_SIGINFO.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        new.sa_sigaction = handler.unwrap_or(SIG_DFL);
        if ![SIG_DFL, SIG_IGN].contains(&new.sa_sigaction) {
            // Not SA_ONSTACK: a program's alternate stack may be too small, or long since freed.
            new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            // No other handler may run on the slot's stack, or jump out of this one. The set is
            // filled by hand, to include the signal by which glibc cancels a thread.
            (&raw mut new.sa_mask).write_bytes(0xFF, 1);
        }
        (settings.sigaction)(
            SIGNAL,
            handler.map_or(std::ptr::null(), |_| &raw const new),
            &mut old,
        );
        old.sa_sigaction
    }
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid description and context.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    let expiry = timer::Expiry::of(info);
    match expiry.and_then(|expiry| Slot::of(&expiry).zip(Some(expiry))) {
        Some((slot, expiry)) => slot.on_own_stack(&expiry, &mut |stream| {
            unnoticed(|| stream.sample(registers(context), expiry.periods));
        }),
        // Someone else sent it, so it does what it would have done.
        None if programs_action(None) == SIG_DFL => {
            set_action(Some(SIG_DFL));
            // SAFETY: it is delivered, and ends the process, when this handler returns.
            unsafe { libc::raise(SIGNAL) };
        }
        None => {}
    }
}

fn registers(context: &libc::ucontext_t) -> Registers {
    use libc::{
        REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
    };
    let first = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
    let mut places = first.into_iter().chain(REG_R8..REG_R8 + 8).chain([REG_RIP]);
    Registers(std::array::from_fn(|_| {
        places.next().map_or(0, |place| context.uc_mcontext.gregs[place as usize] as u64)
    }))
}
