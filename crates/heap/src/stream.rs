//! A ring, with what it takes to number stacks for it.
//!
//! A thread holds a stream for one event, and takes the one that it had last if that is free. So there
//! are only as many as threads were inside a hook at once, and none has to be closed.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use syscap::__private::inside::link::{self, Failure};
use syscap::__private::inside::memory::Mapping;
use syscap::__private::inside::now;
use syscap::__private::inside::process::{self, PROCESS, unnoticed};
use syscap::__private::inside::ring::Ring;
use syscap::__private::inside::stack::{Atlas, Caller, LoadedCode};
use syscap_rt::agent::{self, DEEPEST, note};
use syscap_rt::event::{self, Origin};
use syscap_rt::heap::{MAPPING, Record, tag};
use syscap_rt::ring::Header;
use syscap_rt::unwind::{End, Memory, Shadow, Unwinder};

use crate::stacks::Stacks;
use crate::thread::{self, Turn};

/// Some tens of milliseconds of a thread that does nothing but allocate.
const RING: u32 = 8 << 20;
const NO_ORIGIN: Origin = Origin { time: 0, pid: 0, tid: 0 };

/// Changes when a library may have been unloaded.
pub static UNLOADS: AtomicU32 = AtomicU32::new(0);

pub struct Stream {
    next: *const Stream,
    is_held: AtomicBool,
    state: UnsafeCell<State>,
}

/// All zeros, but for the ring and the unwinder.
pub struct State {
    out: Out,
    tid: i32,
    unloads: u32,
    /// The last reading of the clock, and of the cycle counter before it.
    clock: (i64, u64),
    shadow: Shadow,
    unwinder: Unwinder<1024>,
    addresses: [u64; DEEPEST],
}

struct Out {
    ring: MaybeUninit<Ring>,
    is_detached: AtomicBool,
    stacks: Stacks,
    atlas: Atlas,
}

impl Stream {
    #[inline(always)]
    pub fn with(turn: &Turn, work: impl FnOnce(&mut State)) {
        let thread = turn.thread;
        let last = thread.stream.get().filter(|_| thread.epoch.get() == process::epoch());
        let Some(stream) = last.filter(|stream| stream.hold()).or_else(|| Self::hold_another(turn))
        else {
            return;
        };
        // SAFETY: it is held.
        let state = unsafe { &mut *stream.state.get() };
        if state.tid != thread.tid.get() {
            state.tid = thread.tid.get();
            state.out.send(Record {
                tag: tag::THREAD,
                number: state.tid as u32,
                ..Record::default()
            });
        }
        work(state);
        stream.is_held.store(false, Release);
    }

    #[inline(always)]
    fn hold(&self) -> bool {
        !self.is_held.swap(true, Acquire)
    }

    #[cold]
    fn hold_another(turn: &Turn) -> Option<&'static Self> {
        let (thread, epoch) = (turn.thread, process::start()?);
        if thread.epoch.replace(epoch) != epoch {
            thread.tid.set(process::tid());
        }
        // SAFETY: a stream is whole before it is listed, and is never freed.
        let mut all = unsafe {
            std::iter::successors(PROCESS.heap.load(Acquire).cast::<Self>().as_ref(), |it| {
                it.next.as_ref()
            })
        };
        let stream = all
            .find(|stream| !stream.is_held.load(Relaxed) && stream.hold())
            .or_else(|| unnoticed(Self::add));
        thread.stream.set(stream);
        stream
    }

    /// In the child of a `fork`, lets an event that is under way end in memory that no one reads.
    pub fn detach(&self) {
        // SAFETY: the interrupted hook changes neither field, and a stream always has its ring.
        unsafe {
            let out = &raw const (*self.state.get()).out;
            (*out).is_detached.store(true, Relaxed);
            (*out).ring.assume_init_ref().stand_in();
        }
    }

    /// Returns it held.
    fn add() -> Option<&'static Self> {
        let made = Mapping::anonymous(size_of::<Self>(), libc::PROT_READ | libc::PROT_WRITE)
            .ok_or(Failure::ForNow)
            .and_then(|room| Ok((room, link::offer(0, RING, Header::HEAP)?)));
        let (room, ring) = match made {
            Ok(made) => made,
            Err(failure) => return Self::do_without(failure),
        };
        ring.keep_from_children();
        let stream = std::mem::ManuallyDrop::new(room).start().cast::<Self>();
        // SAFETY: the mapping is new and stays for good, and zeros suit all that is not written here.
        unsafe {
            let state = UnsafeCell::raw_get(&raw const (*stream).state);
            (&raw mut (*state).out.ring).write(MaybeUninit::new(ring));
            Unwinder::init(&raw mut (*state).unwinder);
            (*stream).is_held.store(true, Relaxed);
            let mut first = PROCESS.heap.load(Relaxed);
            loop {
                (*stream).next = first.cast();
                match PROCESS.heap.compare_exchange(first, stream.cast(), Release, Relaxed) {
                    Ok(_) => return Some(&*stream),
                    Err(newer) => first = newer,
                }
            }
        }
    }

    /// A process that has a stream waits for that, as when it has no descriptor left for another.
    fn do_without(failure: Failure) -> Option<&'static Self> {
        // SAFETY: as in `hold_another`.
        let Some(first) = (unsafe { PROCESS.heap.load(Acquire).cast::<Self>().as_ref() }) else {
            if matches!(failure, Failure::Absent) {
                thread::switch_off();
            }
            return None;
        };
        // Whoever holds it may have jumped out of its hook.
        (0..10_000).find(|_| first.hold() || pause()).map(|_| first).or_else(|| {
            thread::switch_off();
            None
        })
    }
}

#[inline(always)]
fn cycles() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the counter.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Returns false.
fn pause() -> bool {
    let pause = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
    // SAFETY: it is valid for the call.
    unsafe { libc::nanosleep(&pause, std::ptr::null_mut()) };
    false
}

impl State {
    /// While a process has one stream, that orders its events, and a time may be a few microseconds old.
    #[inline(always)]
    fn time(&mut self) -> i64 {
        // SAFETY: a stream is whole before it is listed.
        let newest = unsafe { PROCESS.heap.load(Acquire).cast::<Stream>().as_ref() };
        match cycles() {
            Some(cycles) if newest.is_some_and(|newest| newest.next.is_null()) => {
                const FRESH_CYCLES: u64 = 8192;
                if cycles.wrapping_sub(self.clock.1) > FRESH_CYCLES {
                    self.clock = (now(), cycles);
                }
                self.clock.0
            }
            _ => now(),
        }
    }

    /// An event that needs no stack.
    #[inline(always)]
    pub fn tell(&mut self, tag: u32, address: u64, size: u64) {
        let time = self.time();
        self.out.send(Record { tag, number: 0, time, address, size });
    }

    /// `caller` is the hook's own.
    #[inline(always)]
    pub fn tell_with_stack(
        &mut self,
        turn: &Turn,
        caller: &Caller,
        tag: u32,
        address: u64,
        size: u64,
    ) {
        if self.unloads != UNLOADS.load(Relaxed) || self.out.stacks.is_full() {
            self.reset();
        }
        // SAFETY: it is the thread's own, and the turn keeps other hooks out.
        let memory = unsafe { &mut *turn.thread.home.get() }.above(caller.registers.sp());
        let Self { out, shadow, unwinder, .. } = self;
        let step_at = |address| unwinder.step(&LoadedCode::default(), address);
        let walked = shadow
            .walk(&caller.registers, &memory, step_at, |outer, address| out.number(outer, address));
        let mut number = walked.unwrap_or_else(|| self.walk_in_full(caller, &memory));
        if tag != tag::ALLOCATED {
            number = self.out.number(number, MAPPING);
        }
        let time = self.time();
        self.out.send(Record { tag, number, time, address, size });
    }

    #[cold]
    fn walk_in_full(&mut self, caller: &Caller, memory: &impl Memory) -> u32 {
        let walk = self.unwinder.walk(
            caller.registers,
            &LoadedCode::default(),
            memory,
            &mut self.addresses,
        );
        let cut = (walk.end != End::Root).then_some(&event::TRUNCATED);
        let outermost_first =
            cut.into_iter().chain(self.addresses[..walk.len].iter().skip(1).rev());
        outermost_first.fold(0, |outer, &address| self.out.number(outer, address))
    }

    #[cold]
    fn reset(&mut self) {
        self.unloads = UNLOADS.load(Relaxed);
        self.shadow.clear();
        (self.out.stacks, self.out.atlas) = (Stacks::EMPTY, Atlas::EMPTY);
        self.out.send(Record { tag: tag::RESET, ..Record::default() });
    }

    pub fn warn(&mut self, file: &[u8], reason: &str) {
        let words = [
            &[note::STOPPED, note::SEPARATOR],
            event::cut(file, 255),
            &[note::SEPARATOR],
            reason.as_bytes(),
        ];
        self.out.send_frame(&|room, origin| {
            let text = room[agent::NOTE..].iter_mut().zip(words.into_iter().flatten());
            let len = text.map(|(place, byte)| *place = *byte).count();
            agent::note(room, origin, len)
        });
    }
}

impl Out {
    #[inline(always)]
    fn number(&mut self, outer: u32, address: u64) -> u32 {
        self.stacks.find(outer, address).unwrap_or_else(|| self.add(outer, address))
    }

    #[cold]
    fn add(&mut self, outer: u32, address: u64) -> u32 {
        if event::is_code(address) {
            let mut atlas = std::mem::replace(&mut self.atlas, Atlas::EMPTY);
            atlas.name(&LoadedCode::default(), address.wrapping_sub(1), |write| {
                unnoticed(|| self.send_frame(write));
                true
            });
            self.atlas = atlas;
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
        self.write(Record::LEN + Atlas::ROOM, |room| {
            let len = write(&mut room[Record::LEN..], NO_ORIGIN);
            Record { tag: tag::FRAME, size: len as u64, ..Record::default() }.write(room);
            Record::LEN + len
        });
    }

    /// Waits for room, for as long as the recorder lives.
    #[inline(always)]
    fn write(&mut self, most: usize, write: impl Fn(&mut [u8]) -> usize) {
        #[cold]
        fn wait(turns: u32) -> bool {
            unnoticed(|| {
                let is_gone = pause() || (turns % 512 == 511 && link::is_absent());
                if is_gone {
                    thread::switch_off();
                }
                !is_gone && process::is_active()
            })
        }
        // SAFETY: a stream gets its ring when it is made.
        let (ring, mut turns) = (unsafe { self.ring.assume_init_mut() }, 0);
        while !ring.send(most, |room| Some(write(room)))
            && !self.is_detached.load(Relaxed)
            && wait(turns)
        {
            turns = turns.wrapping_add(1);
        }
    }
}
