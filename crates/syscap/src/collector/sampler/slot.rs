//! What the sampler keeps for one thread. Slots are reused and never freed, so a signal that comes
//! late still points to one.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use super::stream::{Plan, Stream};
use super::timer::{Expiry, Timer};
use crate::collector::memory::{Mapping, page_size};

/// The handler's stack. The thread's own may have only enough left for the kernel's signal frame.
const STACK: usize = 128 << 10;
const MOST_SLOTS: usize = 1 << 16;
/// A timer's signal carries a tag, which tells it from one of the program's own, then a serial
/// number, which tells it from the slot's earlier timers, and then the slot's index.
const TAG: usize = 0x73_7963 << 40;
const SERIALS: usize = 1 << 24;

/// It lies just above its stack, in one mapping with a guard page at the bottom.
#[repr(align(16))]
pub struct Slot {
    index: usize,
    is_taken: AtomicBool,
    /// How many handlers are looking at it.
    users: AtomicU32,
    pub timer: Timer,
    timers_made: AtomicUsize,
    /// The handler's while the timer exists, and otherwise that of whoever took the slot.
    stream: UnsafeCell<Stream>,
}

// SAFETY: all but the stream is atomic, and the stream has one user at a time.
unsafe impl Sync for Slot {}

static SLOTS: [AtomicPtr<Slot>; MOST_SLOTS] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; MOST_SLOTS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl Slot {
    fn at(index: usize) -> Option<&'static Self> {
        // SAFETY: a slot is whole before it is listed, and is never freed.
        unsafe { SLOTS.get(index)?.load(SeqCst).as_ref() }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        (0..COUNT.load(SeqCst).min(MOST_SLOTS)).filter_map(Self::at)
    }

    /// `None` if the timer is one of the program's own.
    pub(super) fn of(expiry: &Expiry) -> Option<&'static Self> {
        (expiry.value >> 40 == TAG >> 40).then(|| Self::at(expiry.value % MOST_SLOTS))?
    }

    pub fn take(plan: Plan) -> Option<&'static Self> {
        let slot = Self::all()
            .find(|slot| !slot.is_taken.load(SeqCst) && !slot.is_taken.swap(true, SeqCst))
            .or_else(Self::add)?;
        // SAFETY: it was free, and so has no timer.
        unsafe { slot.stream() }.plan = plan;
        Some(slot)
    }

    fn add() -> Option<&'static Self> {
        let below = page_size() + STACK;
        let mapping =
            Mapping::anonymous(below + size_of::<Self>(), libc::PROT_READ | libc::PROT_WRITE)?;
        let index = Some(COUNT.fetch_add(1, SeqCst)).filter(|&index| index < MOST_SLOTS)?;
        let start = std::mem::ManuallyDrop::new(mapping).start();
        let (is_taken, users) = (AtomicBool::new(true), AtomicU32::new(0));
        let stream = UnsafeCell::new(Stream::new(Plan::AGENT));
        // SAFETY: the mapping is new, holds the slot at `below`, and stays for good.
        unsafe {
            libc::mprotect(start.cast(), page_size(), libc::PROT_NONE);
            let slot = start.add(below).cast::<Self>();
            slot.write(Self {
                index,
                is_taken,
                users,
                timer: Timer::none(),
                timers_made: AtomicUsize::new(0),
                stream,
            });
            SLOTS[index].store(slot, SeqCst);
            Some(&*slot)
        }
    }

    /// False if the kernel refuses.
    pub fn create_timer(&self, clock: libc::clockid_t, tid: i32, signal: c_int) -> bool {
        let serial = self.timers_made.fetch_add(1, SeqCst) % SERIALS;
        self.timer.create(clock, tid, signal, TAG + serial * MOST_SLOTS + self.index)
    }

    /// Whether a handler is running.
    pub fn is_in_use(&self) -> bool {
        self.users.load(SeqCst) > 0
    }

    /// # Safety
    ///
    /// The caller took the slot, and no handler uses it.
    #[expect(clippy::mut_from_ref, reason = "the caller promises to be alone")]
    pub(super) unsafe fn stream(&self) -> &mut Stream {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.stream.get() }
    }

    /// Called by whoever took it.
    pub fn release(&self) {
        self.timer.delete();
        // A handler that comes after this sees that the timer is gone.
        while self.is_in_use() {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
        // SAFETY: no handler uses it any more.
        unsafe { self.stream() }.close();
        self.is_taken.store(false, SeqCst);
    }

    /// Called in the child of a `fork`. Another thread may have been half way through changing the
    /// stream, and its ring is not mapped here, so it is replaced without a look.
    pub fn disown(&self) {
        self.timer.forget();
        // SAFETY: the child has one thread, and no timer.
        unsafe { self.stream.get().write(Stream::new(Plan::AGENT)) };
        self.users.store(0, SeqCst);
        self.is_taken.store(false, SeqCst);
    }

    /// Runs `work` on the slot's stack, unless the timer that expired is no longer the slot's.
    pub(super) fn on_own_stack(&self, expiry: &Expiry, mut work: &mut dyn FnMut(&mut Stream)) {
        extern "C" fn call(work: &mut &mut dyn FnMut(&mut Stream), stream: &mut Stream) {
            work(stream);
        }
        self.users.fetch_add(1, SeqCst);
        if !self.timer.sent(expiry) {
            self.users.fetch_sub(1, SeqCst);
            return;
        }
        // SAFETY: only the slot's thread gets this timer's signals, one at a time and with all others
        // blocked, so the stream and the stack below the slot are this call's. The register
        // that keeps the thread's own stack pointer survives the call.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "mov x20, sp",
                "mov sp, x2",
                "bl {call}",
                "mov sp, x20",
                call = sym call,
                in("x0") &raw mut work,
                in("x1") self.stream.get(),
                in("x2") std::ptr::from_ref(self),
                out("x20") _,
                clobber_abi("C"),
            );
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "mov r12, rsp",
                "mov rsp, {top}",
                "call {call}",
                "mov rsp, r12",
                top = in(reg) std::ptr::from_ref(self),
                call = sym call,
                in("rdi") &raw mut work,
                in("rsi") self.stream.get(),
                out("r12") _,
                clobber_abi("C"),
            );
        }
        self.users.fetch_sub(1, SeqCst);
    }
}
