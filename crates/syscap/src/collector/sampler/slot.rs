//! What the sampler keeps for one thread. Slots are reused and never freed, so a signal that comes
//! late still points to one.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::stream::Stream;
use super::timer::{Expiry, Timer};
use crate::collector::memory::{Mapping, page_size};

/// The handler's stack. The thread's own may have only enough left for the kernel's signal frame.
const STACK: usize = 64 << 10;

/// It lies just above its stack, in one mapping with a guard page at the bottom.
#[repr(align(16))]
pub struct Slot {
    next: *const Slot,
    is_taken: AtomicBool,
    pub timer: Timer,
    /// The handler's while the timer exists, and otherwise the thread's.
    stream: UnsafeCell<Stream>,
}

static FIRST: AtomicPtr<Slot> = AtomicPtr::new(std::ptr::null_mut());

impl Slot {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: a slot is whole before it is listed, and is never freed.
        unsafe { std::iter::successors(FIRST.load(SeqCst).as_ref(), |slot| slot.next.as_ref()) }
    }

    /// `None` if the timer is one of the program's own.
    pub fn of(expiry: &Expiry) -> Option<&'static Self> {
        Self::all().find(|&slot| std::ptr::eq(slot, expiry.value.cast()))
    }

    pub fn take() -> Option<&'static Self> {
        Self::all()
            .find(|slot| !slot.is_taken.load(SeqCst) && !slot.is_taken.swap(true, SeqCst))
            .or_else(Self::add)
    }

    fn add() -> Option<&'static Self> {
        let below = page_size() + STACK;
        let mapping =
            Mapping::anonymous(below + size_of::<Self>(), libc::PROT_READ | libc::PROT_WRITE)?;
        let start = std::mem::ManuallyDrop::new(mapping).start();
        let (is_taken, stream) = (AtomicBool::new(true), UnsafeCell::new(Stream::new()));
        // SAFETY: the mapping is new, holds the slot at `below`, and stays for good.
        unsafe {
            libc::mprotect(start.cast(), page_size(), libc::PROT_NONE);
            let slot = start.add(below).cast::<Self>();
            slot.write(Self { next: FIRST.load(SeqCst), is_taken, timer: Timer::none(), stream });
            while let Err(first) =
                FIRST.compare_exchange((*slot).next.cast_mut(), slot, SeqCst, SeqCst)
            {
                (*slot).next = first;
            }
            Some(&*slot)
        }
    }

    /// # Safety
    ///
    /// The slot is the calling thread's, and its timer does not exist.
    #[expect(clippy::mut_from_ref, reason = "the caller promises to be alone")]
    pub unsafe fn stream(&self) -> &mut Stream {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.stream.get() }
    }

    /// Called by its thread as that ends.
    pub fn release(&self) {
        self.timer.delete();
        // SAFETY: the timer is gone, and the handler passes over a late signal of it.
        unsafe { self.stream() }.close();
        self.is_taken.store(false, SeqCst);
    }

    /// Called in the child of a `fork`. Another thread may have been half way through changing the
    /// stream, and its ring is not mapped here, so it is replaced without a look.
    pub fn disown(&self) {
        self.timer.forget();
        // SAFETY: the child has one thread, and no timer.
        unsafe { self.stream.get().write(Stream::new()) };
        self.is_taken.store(false, SeqCst);
    }

    /// Runs `work` on the slot's stack, unless the timer that expired is no longer the slot's.
    pub fn on_own_stack(&self, expiry: &Expiry, mut work: &mut dyn FnMut(&mut Stream)) {
        extern "C" fn call(work: &mut &mut dyn FnMut(&mut Stream), stream: &mut Stream) {
            work(stream);
        }
        if !self.timer.sent(expiry) {
            return;
        }
        // SAFETY: only the slot's thread gets this timer's signals, one at a time and with all others
        // blocked, so the stream and the stack below the slot are this call's. `r12` survives the call.
        unsafe {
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
    }
}
