//! What each thread keeps, and its turn: while it is inside one hook, the others let calls through.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use syscap::__private::inside::stack::HomeStack;
use syscap::__private::inside::{address, process};

use crate::stream::Stream;

const UNKNOWN: u64 = u64::MAX;
const OFF: u64 = u64::MAX - 1;

/// See [`syscap_rt::heap::INTERVAL`].
static INTERVAL: AtomicU64 = AtomicU64::new(UNKNOWN);

/// All zeros are a new one.
pub struct Thread {
    is_busy: AtomicBool,
    pub is_looking_up: Cell<bool>,
    pub bytes_to_sample: Cell<u64>,
    pub random: Cell<u64>,
    /// That of the process in which `tid` and `stream` were set.
    pub epoch: Cell<u32>,
    pub tid: Cell<i32>,
    /// The one that it used last.
    pub stream: Cell<Option<&'static Stream>>,
    pub home: UnsafeCell<HomeStack>,
}

// Rust's thread-locals go through `__tls_get_addr`, which may call `malloc` and `free`.
std::arch::global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl syscap_heap_thread",
    ".hidden syscap_heap_thread",
    "syscap_heap_thread: .zero {size}",
    ".text",
    size = const size_of::<Thread>(),
);

impl Thread {
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: the loader gives each thread its own zeroed copy. It is not `Sync`, so no reference
        // leaves the thread.
        unsafe {
            let thread: *const Self;
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "mrs {0}, tpidr_el0",
                "adrp {1}, :gottprel:syscap_heap_thread",
                "ldr {1}, [{1}, :gottprel_lo12:syscap_heap_thread]",
                "add {0}, {0}, {1}",
                out(reg) thread,
                out(reg) _,
                options(pure, nomem, nostack),
            );
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "mov {0}, fs:0",
                "add {0}, [rip + syscap_heap_thread@GOTTPOFF]",
                out(reg) thread,
                options(pure, nomem, nostack),
            );
            &*thread
        }
    }
}

pub struct Turn {
    pub thread: &'static Thread,
    pub interval: u64,
}

impl Turn {
    /// `None` inside another hook, and when nothing is recorded.
    #[inline(always)]
    pub fn take() -> Option<Self> {
        let (thread, mut interval) = (Thread::current(), INTERVAL.load(Relaxed));
        if interval == UNKNOWN {
            interval = read_interval();
        }
        if interval >= OFF || thread.is_busy.load(Relaxed) {
            return None;
        }
        thread.is_busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        Some(Self { thread, interval })
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.thread.is_busy.store(false, Relaxed);
    }
}

#[cold]
fn read_interval() -> u64 {
    unsafe extern "C" {
        static environ: *const u8;
    }
    // SAFETY: it is only compared. The loader may allocate before the C library has set it.
    if unsafe { environ }.is_null() {
        return UNKNOWN;
    }
    let given = address::variable(syscap_rt::heap::INTERVAL)
        .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    let interval = given.filter(|_| address::learn()).unwrap_or(OFF);
    INTERVAL.store(interval, Relaxed);
    interval
}

#[inline(always)]
pub fn may_record_all() -> bool {
    INTERVAL.load(Relaxed) == 0
}

/// The recorder is gone.
pub fn switch_off() {
    INTERVAL.store(OFF, Relaxed);
    process::stop(process::epoch());
}
