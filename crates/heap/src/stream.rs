//! A ring, with what it takes to number stacks for it.
//!
//! When the ring is full, the program waits, so that the figures stay exact. But it waits only while
//! the recorder shows that it is reading. Otherwise the stream drops events and counts them, until
//! the ring has room again.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use syscap_inproc::ring::Ring;
use syscap_inproc::stack::{Caller, LoadedCode, SentMappings};
use syscap_inproc::{link, sys};
use syscap_rt::agent::DEEPEST;
use syscap_rt::event::{self, Origin};
use syscap_rt::heap::{MAPPING, Record, tag};
use syscap_rt::unwind::{End, Memory, Shadow, Unwinder};

use crate::stacks::Stacks;
use crate::thread::Guard;
use crate::{losses, pool};

/// A thread waits in pauses of this length, and for this many without a sign of the recorder: about
/// a second. They are counted rather than timed, since Ctrl-Z stops both sides for any length of time.
pub const PAUSE_NS: u64 = 200_000;
pub const MAX_PAUSES: u32 = 4_000;
/// After so many dropped events, a thread checks whether the recorder still exists.
const DROPS_PER_CHECK: u64 = 1 << 16;

const NO_ORIGIN: Origin = Origin { time: 0, pid: 0, tid: 0 };

/// Changes when a library may have been unloaded.
pub static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// A new stream is all zeros, but for the ring and the unwinder.
pub struct Stream {
    output: Output,
    /// The thread that the recorder takes to be the sender.
    tid: i32,
    unloads: u32,
    /// The last reading of the clock, and of the cycle counter before it.
    last_time: i64,
    last_cycles: u64,
    shadow: Shadow,
    unwinder: Unwinder<1024>,
    addresses: [u64; DEEPEST],
}

/// The ring, and what its reader knows.
struct Output {
    ring: MaybeUninit<Ring>,
    /// Set in the child of a `fork`, where the ring has no reader.
    is_detached: AtomicBool,
    /// Set once a record has been left out. No other may follow it before a reset.
    is_dropping: bool,
    dropped: u64,
    stacks: Stacks,
    mappings: SentMappings,
}

#[inline(always)]
fn cycles() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the counter.
    return Some(unsafe { core::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

impl Stream {
    /// # Safety
    ///
    /// `place` is zeroed memory that is valid for writing a stream.
    pub unsafe fn init(place: *mut Self, ring: Ring) {
        // SAFETY: the caller's promise.
        unsafe {
            (&raw mut (*place).output.ring).write(MaybeUninit::new(ring));
            Unwinder::init(&raw mut (*place).unwinder);
        }
    }

    /// # Safety
    ///
    /// `stream` is whole, and the calling thread is the only one in the child of a `fork`.
    pub unsafe fn detach(stream: *const Self) {
        // SAFETY: the interrupted hook changes neither field, and a stream always has its ring.
        unsafe {
            (*stream).output.is_detached.store(true, Relaxed);
            (*stream).output.ring.assume_init_ref().mapping().replace_in_child();
        }
    }

    /// Lets `work` send one event of the thread `tid`, or else counts it as lost.
    #[inline(always)]
    pub fn send_event(&mut self, tid: i32, work: impl FnOnce(&mut Self)) {
        if !self.output.is_dropping || self.resume() {
            if self.tid != tid {
                self.output.send(Record {
                    tag: tag::THREAD,
                    number: tid as u32,
                    ..Record::default()
                });
                self.tid = tid;
            }
            work(self);
        }
        if self.output.is_dropping {
            self.output.count_drop();
        }
    }

    /// Stops dropping events, if the recorder has emptied half of the ring.
    #[cold]
    fn resume(&mut self) -> bool {
        let ring = self.output.ring();
        if ring.backlog() < ring.size() / 2 {
            self.output.is_dropping = false;
            self.tid = 0;
            self.reset();
        }
        !self.output.is_dropping
    }

    /// While a process has one stream, that orders its events, and a time may be a few microseconds old.
    #[inline(always)]
    fn time(&mut self) -> i64 {
        const FRESH_CYCLES: u64 = 8192;
        let Some(cycles) = cycles().filter(|_| pool::has_one_stream()) else { return sys::now() };
        if cycles.wrapping_sub(self.last_cycles) > FRESH_CYCLES {
            self.last_time = sys::now();
            self.last_cycles = cycles;
        }
        self.last_time
    }

    /// Sends an event that needs no stack.
    #[inline(always)]
    pub fn emit(&mut self, tag: u32, address: u64, size: u64) {
        let time = self.time();
        self.output.send(Record { tag, number: 0, time, address, size });
    }

    /// Sends an event with the stack of whoever called the hook that `caller` is in.
    #[inline(always)]
    pub fn emit_with_stack(
        &mut self,
        guard: &Guard,
        caller: &Caller,
        tag: u32,
        address: u64,
        size: u64,
    ) {
        if self.unloads != UNLOADS.load(Relaxed) || self.output.stacks.is_full() {
            self.reset();
        }
        // SAFETY: the bounds are the thread's own, and the guard keeps other hooks out.
        let memory = unsafe { &mut *guard.thread.home.get() }.above(caller.registers.sp());
        let Self { output, shadow, unwinder, .. } = self;
        let step_at = |address| unwinder.step(&LoadedCode::default(), address);
        let walked = shadow.walk(&caller.registers, &memory, step_at, |outer, address| {
            output.number(outer, address)
        });
        let mut number = walked.unwrap_or_else(|| self.walk_in_full(caller, &memory));
        if tag != tag::ALLOCATED {
            number = self.output.number(number, MAPPING);
        }
        let time = self.time();
        self.output.send(Record { tag, number, time, address, size });
    }

    #[cold]
    fn walk_in_full(&mut self, caller: &Caller, memory: &impl Memory) -> u32 {
        let code = LoadedCode::default();
        let walk = self.unwinder.walk(caller.registers, &code, memory, &mut self.addresses);
        let cut = (walk.end != End::Root).then_some(&event::TRUNCATED);
        let outermost_first =
            cut.into_iter().chain(self.addresses[..walk.len].iter().skip(1).rev());
        outermost_first.fold(0, |outer, &address| self.output.number(outer, address))
    }

    #[cold]
    fn reset(&mut self) {
        self.unloads = UNLOADS.load(Relaxed);
        self.shadow.clear();
        self.output.stacks = Stacks::EMPTY;
        self.output.mappings = SentMappings::EMPTY;
        self.output.send(Record { tag: tag::RESET, ..Record::default() });
    }
}

impl Output {
    #[inline(always)]
    fn ring(&mut self) -> &mut Ring {
        // SAFETY: a stream gets its ring when it is made.
        unsafe { self.ring.assume_init_mut() }
    }

    #[inline(always)]
    fn number(&mut self, outer: u32, address: u64) -> u32 {
        self.stacks.find(outer, address).unwrap_or_else(|| self.add(outer, address))
    }

    #[cold]
    fn add(&mut self, outer: u32, address: u64) -> u32 {
        if event::is_code(address) {
            let mut mappings = core::mem::replace(&mut self.mappings, SentMappings::EMPTY);
            mappings.name(&LoadedCode::default(), address.wrapping_sub(1), |write| {
                self.send_frame(write);
                true
            });
            self.mappings = mappings;
        }
        self.send(Record { tag: tag::STACK, number: outer, address, ..Record::default() });
        self.stacks.add(outer, address)
    }

    #[inline(always)]
    fn send(&mut self, record: Record) {
        self.write(Record::LEN, |room| {
            record.write(room);
            Record::LEN
        });
    }

    fn send_frame(&mut self, write: &dyn Fn(&mut [u8], Origin) -> usize) {
        self.write(Record::LEN + SentMappings::ROOM, |room| {
            let len = write(&mut room[Record::LEN..], NO_ORIGIN);
            Record { tag: tag::FRAME, size: len as u64, ..Record::default() }.write(room);
            Record::LEN + len
        });
    }

    #[inline(always)]
    fn write(&mut self, most: usize, write: impl Fn(&mut [u8]) -> usize) {
        while !self.is_dropping && !self.ring().send(most, |room| Some(write(room))) {
            self.is_dropping = !self.wait_for_room();
        }
    }

    /// Waits until the recorder has read some of the ring. Returns false if it is not reading.
    #[cold]
    fn wait_for_room(&mut self) -> bool {
        let is_detached = self.is_detached.load(Relaxed);
        let ring = self.ring();
        let (header, backlog) = (ring.header(), ring.backlog());
        let (mut heartbeat, mut pauses) = (header.heartbeat.load(Relaxed), 0);
        // The recorder may have emptied the ring since the write failed.
        while ring.backlog() == backlog && backlog >= ring.size() / 2 {
            pauses += 1;
            if is_detached || pauses > MAX_PAUSES || header.is_closed.load(Relaxed) != 0 {
                return false;
            }
            sys::sleep(PAUSE_NS);
            if core::mem::replace(&mut heartbeat, header.heartbeat.load(Relaxed)) != heartbeat {
                pauses = 0;
            }
        }
        // Under `ulimit -f` the ring may be too small for a map, however long the wait.
        ring.size() as usize > 2 * (Record::LEN + SentMappings::ROOM)
    }

    #[cold]
    fn count_drop(&mut self) {
        losses::count(1);
        if self.dropped.is_multiple_of(DROPS_PER_CHECK)
            && link::is_absent()
            && !losses::are_being_read()
        {
            crate::switch_off();
        }
        self.dropped += 1;
    }
}
