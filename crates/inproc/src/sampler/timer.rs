//! A POSIX timer that signals one thread. A timer on the thread's CPU time does not fire while the
//! thread sleeps.

use core::ffi::c_int;
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use crate::{call, sys};

const NONE: i32 = -1;
/// The tag in the value of each timer signal, which distinguishes it from the program's own
/// signals. The low bits of the value are a serial number, which distinguishes it from the signals
/// of earlier timers.
const TAG: usize = 0x73_7963;
const SERIAL_BITS: u32 = 40;

pub struct Timer {
    /// The kernel's id for the timer.
    id: AtomicI32,
    /// The value that the timer's signals carry, or 0 if there is no timer. Signals carry the
    /// timer's id too, but an emulator reports a different id there.
    value: AtomicUsize,
}

impl Timer {
    pub const fn none() -> Self {
        Self { id: AtomicI32::new(NONE), value: AtomicUsize::new(0) }
    }

    /// Creates a timer that signals the thread `tid`. Returns false if the kernel refuses.
    pub fn create(&self, clock: libc::clockid_t, tid: i32, signal: c_int) -> bool {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let value = TAG << SERIAL_BITS | (SERIAL.fetch_add(1, SeqCst) % (1 << SERIAL_BITS));
        let mut id = NONE;
        // SAFETY: zeros are a valid event, and each pointer is valid for the call.
        unsafe {
            let mut event: libc::sigevent = core::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = tid;
            event.sigev_value.sival_ptr = core::ptr::without_provenance_mut(value);
            if call!(SYS_timer_create, clock, &raw const event, &raw mut id).is_err() {
                return false;
            }
        }
        self.id.store(id, SeqCst);
        self.value.store(value, SeqCst);
        true
    }

    /// Starts the timer. The first expiry is at a random time, so that a thread that runs for less
    /// than an interval has a proportional chance of being sampled.
    pub fn arm(&self, interval: u64) {
        let times = libc::itimerspec {
            it_interval: sys::timespec(interval),
            it_value: sys::timespec(1 + super::random() % interval.max(1)),
        };
        // SAFETY: `times` is valid for the call, which fails if the timer was deleted meanwhile.
        let _ = unsafe { call!(SYS_timer_settime, self.id.load(SeqCst), 0, &raw const times, 0) };
    }

    pub fn delete(&self) {
        if let id @ 0.. = self.forget() {
            // SAFETY: the call takes an integer.
            let _ = unsafe { call!(SYS_timer_delete, id) };
        }
    }

    /// Detaches the timer without deleting it, as the child of a `fork` must, and returns its id.
    pub fn forget(&self) -> i32 {
        self.value.store(0, SeqCst);
        self.id.swap(NONE, SeqCst)
    }

    pub fn exists(&self) -> bool {
        self.value.load(SeqCst) != 0
    }

    /// Whether `expiry` came from this timer.
    pub fn sent(&self, expiry: &Expiry) -> bool {
        self.value.load(SeqCst) == expiry.value
    }
}

/// The contents of a timer's signal.
#[derive(Clone, Copy)]
pub struct Expiry {
    value: usize,
    /// The number of intervals that have passed. There may be several, because the kernel checks
    /// CPU timers only at its tick.
    pub intervals: u32,
}

impl Expiry {
    /// Decodes a signal, or returns `None` if it is not from one of the sampler's timers.
    pub fn of(info: &libc::siginfo_t) -> Option<Self> {
        #[repr(C)]
        struct TimerInfo {
            head: [i32; 4],
            timer: i32,
            overrun: i32,
            value: usize,
        }
        // SAFETY: `TimerInfo` is the start of the kernel's layout for a timer's signal, and any
        // bytes are valid for it.
        let &TimerInfo { overrun, value, .. } = unsafe { &*core::ptr::from_ref(info).cast() };
        (info.si_code == libc::SI_TIMER && value >> SERIAL_BITS == TAG)
            .then_some(Self { value, intervals: overrun.max(0) as u32 + 1 })
    }
}
