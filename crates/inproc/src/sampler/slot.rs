//! The sampler's state for one thread. Slots are reused and never freed, so a late signal still
//! finds valid memory.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};

use super::SamplerConfig;
use super::event::PerfEvent;
use super::pacer::Pacer;
use super::stream::SampleStream;
use super::timer::Timer;
use crate::memory::{Mapping, READ_WRITE};
use crate::sys;

/// The size of the handler's stack. The thread's own stack may have only enough space left for the
/// kernel's signal frame.
const STACK_SIZE: usize = 128 << 10;

/// The state of one sampled thread. A slot lies just above its handler's stack, in one mapping with
/// a guard page at the bottom.
#[repr(align(16))]
pub struct ThreadSlot {
    next: Option<&'static ThreadSlot>,
    is_taken: AtomicBool,
    /// The id of the sampled thread, or 0.
    tid: AtomicI32,
    /// The number of signal handlers that are using the slot.
    running_handlers: AtomicU32,
    pub(super) timer: Timer,
    pub(super) event: PerfEvent,
    /// Two words that the slot's owner can pass to the thread that it starts.
    pub start_arguments: [AtomicUsize; 2],
    /// The state, which belongs to the signal handler while the timer exists, and otherwise to the
    /// slot's owner.
    state: UnsafeCell<State>,
}

pub(super) struct State {
    pub pacer: Pacer,
    pub stream: SampleStream,
}

impl State {
    fn new(config: SamplerConfig) -> Self {
        Self { pacer: Pacer::new(config.period), stream: SampleStream::new(config) }
    }
}

// SAFETY: every field but the state is atomic or constant, and the state has one user at a time.
unsafe impl Sync for ThreadSlot {}

static NEWEST: AtomicPtr<ThreadSlot> = AtomicPtr::new(core::ptr::null_mut());
/// The slot that was last found for each thread id, modulo the length. A handler can use no
/// thread-local, since the first use of one in a thread may allocate.
static BY_TID: [AtomicPtr<ThreadSlot>; 1024] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; 1024];

fn load(pointer: &AtomicPtr<ThreadSlot>) -> Option<&'static ThreadSlot> {
    // SAFETY: a slot is initialised before it is published, and is never freed.
    unsafe { pointer.load(SeqCst).as_ref() }
}

impl ThreadSlot {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        core::iter::successors(load(&NEWEST), |slot| slot.next)
    }

    pub(super) fn of_thread(tid: i32) -> Option<&'static Self> {
        let hint = &BY_TID[tid as usize % BY_TID.len()];
        let has_tid = |slot: &&Self| slot.tid.load(SeqCst) == tid;
        load(hint).filter(has_tid).or_else(|| {
            let slot = Self::all().find(has_tid)?;
            hint.store(core::ptr::from_ref(slot).cast_mut(), SeqCst);
            Some(slot)
        })
    }

    /// Acquires a free slot or creates one, and makes the caller its owner. Returns `None` if
    /// `max_slots` are in use, or if there is no memory for another.
    pub fn acquire(config: SamplerConfig, max_slots: usize) -> Option<&'static Self> {
        let is_free =
            |slot: &&Self| !slot.is_taken.load(SeqCst) && !slot.is_taken.swap(true, SeqCst);
        let Some(slot) = Self::all().find(is_free) else {
            return Self::all().nth(max_slots - 1).is_none().then(|| Self::add(config))?;
        };
        // SAFETY: the slot was free, so no handler uses its state, which holds nothing to drop.
        unsafe { slot.state.get().write(State::new(config)) };
        Some(slot)
    }

    fn add(config: SamplerConfig) -> Option<&'static Self> {
        let offset = sys::page_size() + STACK_SIZE;
        let mut mapping = Mapping::anonymous(offset + size_of::<Self>(), READ_WRITE)?;
        mapping.protect(0, sys::page_size(), libc::PROT_NONE)?;
        let slot = mapping.leak().wrapping_add(offset).cast::<Self>();
        // SAFETY: the mapping is new, holds the slot at `offset`, and is never unmapped. No other
        // thread sees the slot until the exchange succeeds.
        unsafe {
            slot.write(Self {
                next: None,
                is_taken: AtomicBool::new(true),
                tid: AtomicI32::new(0),
                running_handlers: AtomicU32::new(0),
                timer: Timer::none(),
                event: PerfEvent::none(),
                start_arguments: [const { AtomicUsize::new(0) }; 2],
                state: UnsafeCell::new(State::new(config)),
            });
            let _ = NEWEST.fetch_update(SeqCst, SeqCst, |newest| {
                (*slot).next = newest.as_ref();
                Some(slot)
            });
            Some(&*slot)
        }
    }

    /// The slot's stream, for sending notes before sampling starts.
    ///
    /// # Safety
    ///
    /// The caller must own the slot, and must not have started it.
    #[expect(clippy::mut_from_ref, reason = "the caller guarantees exclusive access")]
    pub unsafe fn stream(&self) -> &mut SampleStream {
        // SAFETY: the slot has not been started, so only its owner, the caller, uses the state.
        unsafe { &mut (*self.state.get()).stream }
    }

    /// Starts sampling thread `tid` with a timer that sends `signal`. The timer is armed only if
    /// `may_start` returns true once the timer exists. Returns false if the kernel refuses to
    /// create a timer.
    ///
    /// # Safety
    ///
    /// The caller must own the slot, and must not have started it.
    pub unsafe fn start(&self, tid: i32, signal: c_int, may_start: impl FnOnce() -> bool) -> bool {
        // SAFETY: the caller owns the slot, and has not started it.
        let config = unsafe { self.stream() }.config;
        // This is the id of a thread's CPU clock, as `pthread_getcpuclockid` computes it.
        let clock = if config.is_cpu_time { !tid << 3 | 6 } else { libc::CLOCK_MONOTONIC };
        self.tid.store(tid, SeqCst);
        let is_created = self.timer.create(clock, tid, signal);
        if is_created && may_start() {
            self.timer.arm(config.timer_interval());
        }
        is_created
    }

    /// Whether a handler is running.
    pub fn is_in_use(&self) -> bool {
        self.running_handlers.load(SeqCst) > 0
    }

    /// Deletes the timer. Any of its signals that arrive later are ignored.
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

    /// Stops sampling, and frees the slot for another thread. Only the slot's owner may call this.
    pub fn release(&self) {
        // A handler that comes after this sees that the timer is gone.
        self.stop_timer();
        self.stop_event();
        self.tid.store(0, SeqCst);
        // SAFETY: no handler uses the state any more.
        unsafe { self.stream() }.close();
        self.is_taken.store(false, SeqCst);
    }

    /// Frees the slot in the child of a `fork`. The old state is never read again, because another
    /// thread may have been half way through changing it, and its ring is not mapped in the child.
    pub fn reset_after_fork(&self) {
        self.timer.forget();
        self.event.forget();
        self.tid.store(0, SeqCst);
        self.running_handlers.store(0, SeqCst);
        self.is_taken.store(false, SeqCst);
    }

    /// Runs `work` on the slot's own stack, unless the slot has been stopped.
    ///
    /// # Safety
    ///
    /// The caller must be a signal handler in thread `tid`, with all signals blocked.
    pub(super) unsafe fn on_own_stack(&self, tid: i32, mut work: &mut dyn FnMut(&mut State)) {
        extern "C" fn call(work: &mut &mut dyn FnMut(&mut State), state: &mut State) {
            work(state);
        }
        self.running_handlers.fetch_add(1, SeqCst);
        if self.timer.exists() && self.tid.load(SeqCst) == tid {
            // SAFETY: only the slot's thread gets here, for one signal at a time, so this call has
            // exclusive use of the state and of the stack below the slot. The register that saves
            // the thread's own stack pointer is preserved across the call.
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
        self.running_handlers.fetch_sub(1, SeqCst);
    }
}
