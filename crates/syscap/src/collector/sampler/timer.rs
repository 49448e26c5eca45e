//! A timer that signals one thread alone. If it is on that thread's CPU time, a sleeping one hears nothing.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

const NONE: i32 = -1;

/// These are the bare system calls, since the C library's may allocate.
pub struct Timer {
    /// The kernel's.
    id: AtomicI32,
    /// What its signals carry, or 0. They have the id too, but an emulator gives another there.
    value: AtomicUsize,
}

impl Timer {
    pub const fn none() -> Self {
        Self { id: AtomicI32::new(NONE), value: AtomicUsize::new(0) }
    }

    /// Makes it for the thread `tid`, whose signals will carry `value`. False if the kernel refuses.
    pub fn create(&self, clock: libc::clockid_t, tid: i32, signal: c_int, value: usize) -> bool {
        let mut id = NONE;
        // SAFETY: zeros are a valid event, and each pointer is valid for the call.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = tid;
            event.sigev_value.sival_ptr = std::ptr::without_provenance_mut(value);
            if libc::syscall(libc::SYS_timer_create, clock, &event, &mut id) != 0 {
                return false;
            }
        }
        self.id.store(id, SeqCst);
        self.value.store(value, SeqCst);
        true
    }

    /// The first expiry is at random, so that a thread that is shorter than a period gets its share.
    pub fn arm(&self, period: u64) {
        let time = |nanos: u64| libc::timespec {
            tv_sec: (nanos / 1_000_000_000) as _,
            tv_nsec: (nanos % 1_000_000_000) as _,
        };
        let random = (crate::collector::now() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16;
        let times =
            libc::itimerspec { it_interval: time(period), it_value: time(1 + random % period) };
        // SAFETY: `times` is valid for the call, which fails if the timer was deleted meanwhile.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.id.load(SeqCst), 0, &times, 0usize) };
    }

    pub fn delete(&self) {
        if let id @ 0.. = self.forget() {
            // SAFETY: it takes an integer.
            unsafe { libc::syscall(libc::SYS_timer_delete, id) };
        }
    }

    /// For one that did not survive a `fork`.
    pub fn forget(&self) -> i32 {
        self.value.store(0, SeqCst);
        self.id.swap(NONE, SeqCst)
    }

    pub fn sent(&self, expiry: &Expiry) -> bool {
        self.value.load(SeqCst) == expiry.value
    }
}

/// What a timer's signal says.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub value: usize,
    /// The kernel looks at these timers only at its tick, so several periods may have passed.
    pub periods: u32,
}

impl Expiry {
    pub fn of(info: &libc::siginfo_t) -> Option<Self> {
        #[repr(C)]
        struct TimerInfo {
            head: [i32; 4],
            timer: i32,
            overrun: i32,
            value: usize,
        }
        // SAFETY: this is the start of the kernel's layout for a timer's signal, and any bytes suit it.
        let &TimerInfo { overrun, value, .. } = unsafe { &*std::ptr::from_ref(info).cast() };
        (info.si_code == libc::SI_TIMER)
            .then_some(Self { value, periods: overrun.max(0) as u32 + 1 })
    }
}
