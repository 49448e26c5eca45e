//! Samples threads from inside their process, by a timer for each. The agent starts it
//! [`preloaded`], and a program starts it for itself through its profiler.
//!
//! A timer's signal names its thread's `Slot`, so the handler needs no thread-local. It moves to the
//! slot's own stack at once, and takes no lock and allocates nothing.

pub mod preloaded;
mod slot;
mod stream;
mod timer;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) use slot::Slot;
#[cfg_attr(not(feature = "profiler"), allow(unused_imports))]
pub(crate) use stream::{PAUSED_PERIODS, Plan, Route};
use syscap_rt::unwind::Registers;

use super::process::unnoticed;

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Go's runtime handles these on an alternate stack, even where it is only a library.
pub const SIGNS_OF_GO: [c_int; 2] = [libc::SIGPIPE, libc::SIGURG];
/// It stays set, since the host may replace those handlers.
static HAS_GO: AtomicBool = AtomicBool::new(false);

/// Returns whether Go's runtime is there and had not been seen before.
fn notice_go() -> bool {
    const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let is_gos = |signal| {
        // SAFETY: zeros are a valid action, and the call only fills it in.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action
        };
        action.sa_flags & FLAGS == FLAGS && action.sa_sigaction > libc::SIG_IGN
    };
    SIGNS_OF_GO.into_iter().any(is_gos) && !HAS_GO.swap(true, SeqCst)
}

/// How a timer's signal must be handled.
pub(crate) fn action(handler: Handler) -> libc::sigaction {
    // A program's alternate stack may be too small, or long since freed. But Go's is sound, and a
    // goroutine's own stack has no room for the kernel's signal frame.
    let stack = if notice_go() || HAS_GO.load(SeqCst) { libc::SA_ONSTACK } else { 0 };
    // SAFETY: zeros are a valid action, and any bits a valid set.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | stack;
        // No other handler may run on the slot's stack, or jump out of this one. The set is
        // filled by hand, to include the signal by which glibc cancels a thread.
        (&raw mut action.sa_mask).write_bytes(0xFF, 1);
        action
    }
}

/// Changes the calling thread's mask as `sigprocmask` does, but past the C library and any agent.
/// Bit `n - 1` stands for signal `n`. Returns the mask before.
pub(crate) fn mask_signals(how: c_int, signals: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: both sets have the size that is given.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &signals, &mut before, 8usize) };
    before
}

/// Takes a sample, if one of the sampler's timers sent the signal.
///
/// # Safety
///
/// The arguments are a running handler's, and all signals are blocked.
pub(crate) unsafe fn sample(info: *const libc::siginfo_t, context: *const c_void) -> bool {
    // SAFETY: the caller's promise.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    let Some(expiry) = timer::Expiry::of(info) else { return false };
    let Some(slot) = Slot::of(&expiry) else { return false };
    slot.on_own_stack(&expiry, &mut |stream| {
        unnoticed(|| stream.sample(registers(context), expiry.periods));
    });
    true
}

#[cfg(target_arch = "aarch64")]
fn registers(context: &libc::ucontext_t) -> Registers {
    let saved = &context.uc_mcontext;
    let mut values = saved.regs.into_iter().chain([saved.sp, saved.pc]);
    Registers(std::array::from_fn(|_| values.next().unwrap_or(0)))
}

#[cfg(target_arch = "x86_64")]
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
