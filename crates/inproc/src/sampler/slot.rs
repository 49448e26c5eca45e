//! What the sampler keeps for one thread. Slots are reused and never freed, so a signal that comes
//! late still finds one.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};

use super::Plan;
use super::event::Event;
use super::pacer::Pacer;
use super::stream::Stream;
use super::timer::Timer;
use crate::memory::{Mapping, READ_WRITE};
use crate::sys;

/// The handler's stack. The thread's own may have only enough left for the kernel's signal frame.
const STACK: usize = 128 << 10;

/// A slot lies just above its stack, in one mapping with a guard page at the bottom.
#[repr(align(16))]
pub struct Slot {
    next: Option<&'static Slot>,
    is_taken: AtomicBool,
    /// The thread that it samples, or 0.
    tid: AtomicI32,
    /// How many handlers are looking at it.
    users: AtomicU32,
    pub(super) timer: Timer,
    pub(super) event: Event,
    /// Room for whoever takes the slot to pass two words to its thread.
    pub message: [AtomicUsize; 2],
    /// The handler's while the timer exists, and otherwise that of whoever took the slot.
    state: UnsafeCell<State>,
}

pub(super) struct State {
    pub pacer: Pacer,
    pub stream: Stream,
}

impl State {
    fn new(plan: Plan) -> Self {
        Self { pacer: Pacer::new(plan.period), stream: Stream::new(plan) }
    }
}

// SAFETY: all but the state is atomic or constant, and the state has one user at a time.
unsafe impl Sync for Slot {}

static NEWEST: AtomicPtr<Slot> = AtomicPtr::new(core::ptr::null_mut());
/// The slot that was last found for each thread id, modulo the length. A handler can use no
/// thread-local, since the first use of one in a thread may allocate.
static BY_TID: [AtomicPtr<Slot>; 1024] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 1024];

fn load(pointer: &AtomicPtr<Slot>) -> Option<&'static Slot> {
    // SAFETY: a slot is whole before it is listed, and is never freed.
    unsafe { pointer.load(SeqCst).as_ref() }
}

impl Slot {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        core::iter::successors(load(&NEWEST), |slot| slot.next)
    }

    pub(super) fn of_thread(tid: i32) -> Option<&'static Self> {
        let (hint, is_its) =
            (&BY_TID[tid as usize % BY_TID.len()], |slot: &&Self| slot.tid.load(SeqCst) == tid);
        load(hint).filter(is_its).or_else(|| {
            let slot = Self::all().find(is_its)?;
            hint.store(core::ptr::from_ref(slot).cast_mut(), SeqCst);
            Some(slot)
        })
    }

    /// `None` if `max_slots` are taken, or there is no memory for another.
    pub fn take(plan: Plan, max_slots: usize) -> Option<&'static Self> {
        let is_free =
            |slot: &&Self| !slot.is_taken.load(SeqCst) && !slot.is_taken.swap(true, SeqCst);
        let Some(slot) = Self::all().find(is_free) else {
            return Self::all().nth(max_slots - 1).is_none().then(|| Self::add(plan))?;
        };
        // SAFETY: the slot was free, so no handler uses its state, which holds nothing to drop.
        unsafe { slot.state.get().write(State::new(plan)) };
        Some(slot)
    }

    fn add(plan: Plan) -> Option<&'static Self> {
        let below = sys::page_size() + STACK;
        let mut mapping = Mapping::anonymous(below + size_of::<Self>(), READ_WRITE)?;
        mapping.protect(0, sys::page_size(), libc::PROT_NONE)?;
        let slot = mapping.leak().wrapping_add(below).cast::<Self>();
        // SAFETY: the mapping is new, holds the slot at `below`, and stays for good. No other thread
        // sees the slot until the exchange succeeds.
        unsafe {
            slot.write(Self {
                next: None,
                is_taken: AtomicBool::new(true),
                tid: AtomicI32::new(0),
                users: AtomicU32::new(0),
                timer: Timer::none(),
                event: Event::none(),
                message: [const { AtomicUsize::new(0) }; 2],
                state: UnsafeCell::new(State::new(plan)),
            });
            let _ = NEWEST.fetch_update(SeqCst, SeqCst, |newest| {
                (*slot).next = newest.as_ref();
                Some(slot)
            });
            Some(&*slot)
        }
    }

    /// The stream, for notes before sampling starts.
    ///
    /// # Safety
    ///
    /// The caller took the slot, and has not started it.
    #[expect(clippy::mut_from_ref, reason = "the caller promises to be alone")]
    pub unsafe fn stream(&self) -> &mut Stream {
        // SAFETY: the caller's promise.
        unsafe { &mut (*self.state.get()).stream }
    }

    /// Starts sampling the thread `tid`, by a timer that sends `signal`, unless `may_start` has
    /// turned false by the time that the timer exists. Returns false if the kernel refuses a timer.
    ///
    /// # Safety
    ///
    /// The caller took the slot, and has not started it.
    pub unsafe fn start(&self, tid: i32, signal: c_int, may_start: impl FnOnce() -> bool) -> bool {
        // SAFETY: the caller's promise.
        let plan = unsafe { self.stream() }.plan;
        // This is the kernel's number for one thread's CPU time, as `pthread_getcpuclockid` gives it.
        let clock = if plan.is_cpu_time { !tid << 3 | 6 } else { libc::CLOCK_MONOTONIC };
        self.tid.store(tid, SeqCst);
        let is_created = self.timer.create(clock, tid, signal);
        if is_created && may_start() {
            self.timer.arm(plan.timer_interval());
        }
        is_created
    }

    /// Whether a handler is running.
    pub fn is_in_use(&self) -> bool {
        self.users.load(SeqCst) > 0
    }

    /// No timer's signal is handled after this.
    pub fn stop_timer(&self) {
        self.timer.delete();
    }

    /// Stops the event once no handler can be starting it. The caller has made sure that later
    /// handlers start none.
    pub(super) fn stop_event(&self) {
        while self.is_in_use() {
            sys::sleep(20_000);
        }
        self.event.stop();
    }

    /// Stops sampling, and frees the slot for another thread. Only whoever took it may call this.
    pub fn release(&self) {
        // A handler that comes after this sees that the timer is gone.
        self.stop_timer();
        self.stop_event();
        self.tid.store(0, SeqCst);
        // SAFETY: no handler uses the state any more.
        unsafe { self.stream() }.close();
        self.is_taken.store(false, SeqCst);
    }

    /// Frees the slot in the child of a `fork`. Another thread may have been half way through
    /// changing the state, and its ring is not mapped here, so the state is never looked at again.
    pub fn disown(&self) {
        self.timer.forget();
        self.event.forget();
        self.tid.store(0, SeqCst);
        self.users.store(0, SeqCst);
        self.is_taken.store(false, SeqCst);
    }

    /// Runs `work` on the slot's own stack, unless the slot has been stopped.
    ///
    /// # Safety
    ///
    /// The caller is a handler with all signals blocked, in the thread `tid`.
    pub(super) unsafe fn on_own_stack(&self, tid: i32, mut work: &mut dyn FnMut(&mut State)) {
        extern "C" fn call(work: &mut &mut dyn FnMut(&mut State), state: &mut State) {
            work(state);
        }
        self.users.fetch_add(1, SeqCst);
        if self.timer.exists() && self.tid.load(SeqCst) == tid {
            // SAFETY: only the slot's thread comes here, for one signal at a time, so the state and
            // the stack below the slot are this call's. The register that keeps the thread's own
            // stack pointer survives the call.
            unsafe {
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!(
                    "mov x20, sp",
                    "mov sp, x2",
                    "bl {call}",
                    "mov sp, x20",
                    call = sym call,
                    in("x0") &raw mut work,
                    in("x1") self.state.get(),
                    in("x2") core::ptr::from_ref(self),
                    out("x20") _,
                    clobber_abi("C"),
                );
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!(
                    "mov r12, rsp",
                    "mov rsp, {top}",
                    "call {call}",
                    "mov rsp, r12",
                    top = in(reg) core::ptr::from_ref(self),
                    call = sym call,
                    in("rdi") &raw mut work,
                    in("rsi") self.state.get(),
                    out("r12") _,
                    clobber_abi("C"),
                );
            }
        }
        self.users.fetch_sub(1, SeqCst);
    }
}
