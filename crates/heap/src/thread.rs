//! Each thread's state, and its reentrancy guard. While a thread is inside one hook, the other
//! hooks pass its calls through, so that what an allocator does within `malloc` is not counted
//! again.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, compiler_fence};

use syscap_inproc::call;
use syscap_inproc::stack::StackBounds;
use syscap_rt::unwind::Memory;

use crate::stream::SharedStream;
use crate::{INTERVAL, OFF, UNKNOWN, losses};

/// The most calls that an allocator is assumed to make to the hooks, within one call to it.
const MAX_NESTED_CALLS: u32 = 256;
/// The most streams that a process leaves locked on behalf of hooks that may never return.
const MAX_ABANDONED_STREAMS: usize = 16;

/// The state of one thread, which is all zeros in a new thread.
pub struct ThreadState {
    /// The stack pointer of the hook that the thread is inside, or 0.
    hook_sp: AtomicUsize,
    /// The calls that were passed through since the thread entered that hook, and have not been
    /// counted as lost.
    nested_calls: Cell<u32>,
    pub has_locked_stream: Cell<bool>,
    /// Whether the thread's last wait for a free stream timed out.
    pub wait_timed_out: Cell<bool>,
    /// The bytes that the thread may allocate before its next sample point.
    pub bytes_to_sample: Cell<u64>,
    /// The state of the random number generator, or 0 until it is seeded.
    pub random: Cell<u64>,
    /// The epoch of the process in which `tid` and `stream` were set.
    pub epoch: Cell<u32>,
    pub tid: Cell<i32>,
    /// The stream that the thread used last.
    pub stream: Cell<Option<&'static SharedStream>>,
    stack_bounds: UnsafeCell<StackBounds>,
}

// Rust's thread-locals go through `__tls_get_addr`, which may call `malloc` and `free`.
core::arch::global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl syscap_heap_thread",
    ".hidden syscap_heap_thread",
    "syscap_heap_thread: .zero {size}",
    ".text",
    size = const size_of::<ThreadState>(),
);

impl ThreadState {
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: the loader gives each thread its own zeroed copy. The type is not `Sync`, so no
        // reference leaves the thread.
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

    /// Classifies a call at `sp` that seems to come from inside another hook. Returns true if the
    /// thread has in fact left that hook by `longjmp`, so that this call must be recorded.
    #[cold]
    fn has_left_hook(&self, sp: usize) -> bool {
        // A nested call is deeper on the stack, unless it comes from a signal handler on its own
        // stack. Such a handler cannot always be distinguished from a jump, so a stream that the
        // earlier hook has locked stays locked. It may never be unlocked, so this is allowed only a
        // few times.
        static ABANDONED_STREAMS: AtomicUsize = AtomicUsize::new(0);
        let may_abandon = || ABANDONED_STREAMS.fetch_add(1, Relaxed) < MAX_ABANDONED_STREAMS;
        if sp >= self.hook_sp.load(Relaxed)
            && !is_on_signal_stack()
            && (!self.has_locked_stream.get() || may_abandon())
        {
            losses::count(1 + u64::from(self.nested_calls.get()));
            self.has_locked_stream.set(false);
            return true;
        }
        self.nested_calls.set(self.nested_calls.get() + 1);
        // The library's own code calls no hook, so a call while a stream is locked comes from a
        // signal handler.
        if self.has_locked_stream.get() || self.nested_calls.get() > MAX_NESTED_CALLS {
            losses::count(self.nested_calls.take().into());
        }
        false
    }
}

fn is_on_signal_stack() -> bool {
    // SAFETY: zeros are a valid `stack_t`, which the call only fills in.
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

/// Marks the thread as being inside a hook, until the guard is dropped.
pub struct ReentrancyGuard {
    pub thread: &'static ThreadState,
    pub interval: u64,
}

impl ReentrancyGuard {
    /// Enters a hook. Returns `None` if the thread is inside another hook, or if nothing is
    /// recorded.
    #[inline(always)]
    pub fn enter() -> Option<Self> {
        let mut interval = INTERVAL.load(Relaxed);
        if interval == UNKNOWN {
            interval = crate::start();
        }
        if interval >= OFF {
            return None;
        }
        let thread = ThreadState::current();
        let sp = stack_pointer();
        if thread.hook_sp.load(Relaxed) != 0 && !thread.has_left_hook(sp) {
            return None;
        }
        thread.nested_calls.set(0);
        thread.hook_sp.store(sp, Relaxed);
        compiler_fence(SeqCst);
        Some(Self { thread, interval })
    }

    /// The thread's stack from `sp` upwards, for one walk.
    #[inline(always)]
    pub fn stack_memory(&self, sp: u64) -> impl Memory {
        // SAFETY: only this thread uses its bounds, and the guard keeps its other hooks out.
        unsafe { &mut *self.thread.stack_bounds.get() }.memory_above(sp)
    }
}

impl Drop for ReentrancyGuard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.thread.hook_sp.store(0, Relaxed);
    }
}
