//! What each thread keeps, and its reentrancy guard: while the thread is inside one hook, the others
//! let its calls through, so that what an allocator does within `malloc` is not counted again.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, compiler_fence};

use syscap_inproc::call;
use syscap_inproc::stack::HomeStack;

use crate::pool::SharedStream;
use crate::{INTERVAL, OFF, UNKNOWN, losses};

/// No allocator calls the hooks more often than this within one call of its own.
const MAX_NESTED_CALLS: u32 = 256;
const MAX_ABANDONED_STREAMS: usize = 16;

/// All zeros are a new thread.
pub struct Thread {
    /// The stack pointer of the hook that the thread is inside, or 0.
    hook_sp: AtomicUsize,
    /// The calls that were let through since the thread entered that hook, and are not counted as lost.
    nested_calls: Cell<u32>,
    pub holds_stream: Cell<bool>,
    pub wait_timed_out: Cell<bool>,
    pub bytes_to_sample: Cell<u64>,
    pub random: Cell<u64>,
    /// The epoch of the process in which `tid` and `stream` were set.
    pub epoch: Cell<u32>,
    pub tid: Cell<i32>,
    /// The stream that the thread used last.
    pub stream: Cell<Option<&'static SharedStream>>,
    pub home: UnsafeCell<HomeStack>,
}

// Rust's thread-locals go through `__tls_get_addr`, which may call `malloc` and `free`.
core::arch::global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl syscap_heap_thread",
    ".hidden syscap_heap_thread",
    "syscap_heap_thread: .zero {size}",
    ".text",
    size = const size_of::<Thread>(),
);

impl Thread {
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: the loader gives each thread its own zeroed copy. It is not `Sync`, so no reference
        // leaves the thread.
        unsafe {
            let thread: *const Self;
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                "mrs {0}, tpidr_el0",
                "adrp {1}, :gottprel:syscap_heap_thread",
                "ldr {1}, [{1}, :gottprel_lo12:syscap_heap_thread]",
                "add {0}, {0}, {1}",
                out(reg) thread,
                out(reg) _,
                options(pure, nomem, nostack),
            );
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                "mov {0}, fs:0",
                "add {0}, [rip + syscap_heap_thread@GOTTPOFF]",
                out(reg) thread,
                options(pure, nomem, nostack),
            );
            &*thread
        }
    }

    /// Decides about a call at `sp` that seems to come from inside another hook. Returns true if the
    /// thread has in fact left that hook by `longjmp`, so that this call is to be recorded.
    #[cold]
    fn has_left_hook(&self, sp: usize) -> bool {
        // A nested call is deeper on the stack, unless it is a signal handler's on a stack of its own.
        // Such a handler cannot always be told from a jump, so a stream that the earlier hook holds is
        // left to it. That may be for good, and so is allowed only a few times.
        static ABANDONED_STREAMS: AtomicUsize = AtomicUsize::new(0);
        let may_abandon = || ABANDONED_STREAMS.fetch_add(1, Relaxed) < MAX_ABANDONED_STREAMS;
        if sp >= self.hook_sp.load(Relaxed)
            && !is_on_signal_stack()
            && (!self.holds_stream.get() || may_abandon())
        {
            losses::count(1 + u64::from(self.nested_calls.get()));
            self.holds_stream.set(false);
            return true;
        }
        self.nested_calls.set(self.nested_calls.get() + 1);
        // The library's own code calls no hook, so with a stream in hand this is a signal handler.
        if self.holds_stream.get() || self.nested_calls.get() > MAX_NESTED_CALLS {
            losses::count(self.nested_calls.take().into());
        }
        false
    }
}

fn is_on_signal_stack() -> bool {
    // SAFETY: the description is plain data, which the call only fills in.
    unsafe {
        let mut stack: libc::stack_t = core::mem::zeroed();
        call!(SYS_sigaltstack, 0, &raw mut stack).is_ok() && stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    let sp;
    // SAFETY: this only reads a register.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mov {}, sp", out(reg) sp, options(nomem, preserves_flags));
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags));
    }
    sp
}

/// The thread is inside a hook for as long as this lives.
pub struct Guard {
    pub thread: &'static Thread,
    pub interval: u64,
}

impl Guard {
    /// `None` inside another hook, and when nothing is recorded.
    #[inline(always)]
    pub fn take() -> Option<Self> {
        let mut interval = INTERVAL.load(Relaxed);
        if interval == UNKNOWN {
            interval = crate::start();
        }
        if interval >= OFF {
            return None;
        }
        let (thread, sp) = (Thread::current(), stack_pointer());
        if thread.hook_sp.load(Relaxed) != 0 && !thread.has_left_hook(sp) {
            return None;
        }
        thread.nested_calls.set(0);
        thread.hook_sp.store(sp, Relaxed);
        compiler_fence(SeqCst);
        Some(Self { thread, interval })
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.thread.hook_sp.store(0, Relaxed);
    }
}
