//! A stream unwinds and timestamps the events of one thread at a time, and writes them to its own
//! ring.
//!
//! The stream drives the unwinder itself, instead of using `syscap_inproc::stack::Walker`, because
//! it may unwind at every allocation. Its [`IncrementalUnwinder`] visits only the frames that
//! changed since the last event, and yields a stack id without building a list of addresses. It is
//! also separate from the recorder's driver (`syscap_symbols::walker`), because it must be safe
//! inside `malloc` and in a signal handler.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32};

use syscap_inproc::process::PROCESS;
use syscap_inproc::ring::Ring;
use syscap_inproc::stack::{Caller, LoadedCode, SentMappings};
use syscap_inproc::{script, sys};
use syscap_rt::agent::MAX_NATIVE_FRAMES;
use syscap_rt::event;
use syscap_rt::heap::{MMAP_MARKER, Record, tag};
use syscap_rt::ring::Header;
use syscap_rt::script::{NativeStack, ScriptStack, ScriptWalker};
use syscap_rt::unwind::{End, IncrementalUnwinder, Memory, StackKey, Unwinder};

use crate::stack_table::StackTable;
use crate::writer::RecordWriter;

/// A counter that changes whenever a library may have been unloaded.
pub static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// The state for sending events through one ring. A new stream is all zeros, except for its ring,
/// its process id, its unwinder and its script walker.
pub struct Stream {
    writer: RecordWriter,
    /// The thread to which the recorder attributes the next event.
    tid: i32,
    pid: i32,
    /// The value of [`UNLOADS`] at the last reset.
    unloads: u32,
    /// The last reading of the clock.
    last_time: i64,
    /// The cycle counter just before `last_time` was read.
    last_cycles: u64,
    incremental: IncrementalUnwinder,
    unwinder: Unwinder<1024>,
    addresses: [u64; MAX_NATIVE_FRAMES + 1],
    script_walker: Option<ScriptWalker>,
    script_stack: ScriptStack,
    stack_pointers: [u64; MAX_NATIVE_FRAMES],
    /// The words of the native and the script frames together.
    merged: [u64; MAX_NATIVE_FRAMES + 1 + ScriptStack::CAPACITY],
}

#[inline(always)]
fn cycles() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the time stamp counter.
    return Some(unsafe { core::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

impl Stream {
    /// Initialises a stream in place.
    ///
    /// # Safety
    ///
    /// `target` must be zeroed memory that is valid for writing a stream.
    pub unsafe fn init(target: *mut Self, ring: Ring) {
        // SAFETY: the caller guarantees that `target` is valid for writes, and the fields lie
        // within it.
        unsafe {
            (&raw mut (*target).writer.ring).write(MaybeUninit::new(ring));
            (&raw mut (*target).script_walker).write(script::new_walker());
            (*target).pid = sys::pid();
            Unwinder::init(&raw mut (*target).unwinder);
        }
    }

    /// Replaces the ring, which the child of a `fork` does not inherit, with private memory.
    ///
    /// # Safety
    ///
    /// `stream` must be initialised, and the calling thread must be the only thread in the child of
    /// a `fork`.
    pub unsafe fn detach(stream: *const Self) {
        // SAFETY: the interrupted hook changes neither field, and a stream always has its ring.
        unsafe {
            (*stream).writer.is_detached.store(true, Relaxed);
            (*stream).writer.ring.assume_init_ref().mapping().replace_in_child();
        }
    }

    /// Lets `work` send one event of the thread `tid`, or else counts it as lost.
    #[inline(always)]
    pub fn send_event(&mut self, tid: i32, work: impl FnOnce(&mut Self)) {
        if !self.writer.is_dropping || self.resume() {
            if self.tid != tid {
                self.writer.send(Record { tag: tag::THREAD, id: tid as u32, ..Record::default() });
                self.tid = tid;
            }
            work(self);
        }
        if self.writer.is_dropping {
            self.writer.count_drop();
        }
    }

    /// Stops dropping events, if the recorder has emptied half of the ring.
    #[cold]
    fn resume(&mut self) -> bool {
        let ring = self.writer.ring();
        if ring.backlog() < ring.size() / 2 {
            self.writer.is_dropping = false;
            self.tid = 0;
            self.reset();
        }
        !self.writer.is_dropping
    }

    /// The timestamp for an event. While a process has only one stream, the ring orders its events,
    /// so a timestamp may be a few microseconds old.
    #[inline(always)]
    fn time(&mut self) -> i64 {
        const MAX_AGE_CYCLES: u64 = 8192;
        let Some(cycles) = cycles().filter(|_| has_one_stream()) else { return sys::now() };
        if cycles.wrapping_sub(self.last_cycles) > MAX_AGE_CYCLES {
            self.last_time = sys::now();
            self.last_cycles = cycles;
        }
        self.last_time
    }

    /// Sends an event that needs no stack.
    #[inline(always)]
    pub fn emit(&mut self, tag: u32, address: u64, size: u64) {
        let time = self.time();
        self.writer.send(Record { tag, id: 0, time, address, size });
    }

    /// Sends an event with the stack that called the hook that `caller` describes. `stack_memory`
    /// returns the thread's stack above a stack pointer.
    #[inline(always)]
    pub fn emit_with_stack<M: Memory>(
        &mut self,
        stack_memory: impl FnOnce(u64) -> M,
        caller: &Caller,
        tag: u32,
        address: u64,
        size: u64,
    ) {
        if self.unloads != UNLOADS.load(Relaxed) || self.writer.stacks.is_full() {
            self.reset();
        }
        let memory = stack_memory(caller.registers.sp());
        let mut stack = if script::has_interpreter() && self.walk_script(caller) {
            self.walk_in_full(caller, &memory)
        } else {
            let Self { writer, incremental, unwinder, .. } = self;
            let step_at = |address| unwinder.step(&LoadedCode::default(), address);
            let intern = |outer, address| writer.intern_stack(outer, address);
            incremental
                .walk(&caller.registers, &memory, step_at, intern)
                .unwrap_or_else(|| self.walk_in_full(caller, &memory))
        };
        if tag != tag::ALLOCATED {
            stack = self.writer.intern_stack(stack, MMAP_MARKER);
        }
        let time = self.time();
        self.writer.send(Record { tag, id: stack.id, time, address, size });
    }

    /// Reads the thread's script frames, and returns whether it has any.
    #[inline(never)]
    fn walk_script(&mut self, caller: &Caller) -> bool {
        let Self { writer, script_walker: Some(walker), script_stack, tid, pid, .. } = self else {
            return false;
        };
        let thread = script::own_thread(*pid, *tid, caller.registers.sp(), None);
        script::walk(walker, &thread, Header::HEAP, script_stack, &mut |label| {
            writer.intern_script_frame(label)
        });
        !script_stack.is_empty()
    }

    /// Unwinds with the full unwinder, and adds the script frames that have just been read. Returns the
    /// stack without the hook's frame.
    #[cold]
    fn walk_in_full(&mut self, caller: &Caller, memory: &impl Memory) -> StackKey {
        let Self { writer, unwinder, addresses, stack_pointers, script_stack, merged, .. } = self;
        let code = LoadedCode::default();
        let on_frame = |index: usize, sp| stack_pointers[index] = sp;
        let walk = unwinder.walk_with(
            caller.registers,
            &code,
            memory,
            &mut addresses[..MAX_NATIVE_FRAMES],
            on_frame,
        );
        let reaches_root = walk.end == End::Root;
        addresses[walk.len] = event::TRUNCATED;
        let native = NativeStack {
            addresses: &addresses[..walk.len + usize::from(!reaches_root)],
            stack_pointers: &stack_pointers[..walk.len],
            reaches_root,
        };
        let words =
            script_stack.merge(&native, &code, |address| Some(code.segment(address)?.addresses));
        let len = merged.iter_mut().zip(words).map(|(slot, word)| *slot = word).count();
        let outermost_first = merged[..len].iter().skip(1).rev();
        outermost_first.fold(StackKey::default(), |outer, &word| writer.intern_stack(outer, word))
    }

    /// Forgets all stacks and mappings, and tells the recorder to do the same.
    #[cold]
    fn reset(&mut self) {
        self.unloads = UNLOADS.load(Relaxed);
        self.incremental.clear();
        self.writer.stacks = StackTable::EMPTY;
        self.writer.mappings = SentMappings::EMPTY;
        self.writer.sent_names.fill(0);
        self.writer.send(Record { tag: tag::RESET, ..Record::default() });
    }
}

/// A stream with its lock, as a node in the process's list of streams.
pub struct SharedStream {
    pub next: *const SharedStream,
    pub is_locked: AtomicBool,
    pub stream: UnsafeCell<Stream>,
}

impl SharedStream {
    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        !self.is_locked.swap(true, Acquire)
    }

    /// In the child of a `fork`, lets an event that is in progress finish in memory that nothing
    /// reads.
    pub fn detach(&self) {
        // SAFETY: the stream is initialised, and the code that locked it is the interrupted code of
        // this thread.
        unsafe { Stream::detach(self.stream.get()) };
    }
}

/// Whether the process has only one stream, whose ring then orders all its events.
#[inline(always)]
fn has_one_stream() -> bool {
    all_streams().next().is_some_and(|newest| newest.next.is_null())
}

/// The process's streams, newest first.
#[inline(always)]
pub fn all_streams() -> impl Iterator<Item = &'static SharedStream> {
    // SAFETY: a stream is initialised before it is published, and is never freed.
    let at = |pointer: *const SharedStream| unsafe { pointer.as_ref() };
    core::iter::successors(at(PROCESS.heap_streams.load(Acquire).cast()), move |shared| {
        at(shared.next)
    })
}
