//! Unwinds a blocked thread from its process's memory.
//!
//! The kernel reveals only the stack pointer and the program counter. So the first walk uses a
//! placeholder for the frame pointer. If a function needs the frame pointer and none of its callees
//! has saved it, the walk is repeated with the values that the function's prologue suggests.

use std::cell::Cell;

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::procfs::{self, BlockedSyscall};
use syscap_capture::Frame;
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::script::{NativeStack, ScriptWalker, Thread};
use syscap_rt::unwind::{
    AddressSpace, CodeInfo, End, Memory, Registers, Walk, direct_call_target, fixed_frame_size,
    follows_call,
};
use syscap_symbols::maps::code_maps;
use syscap_symbols::{PagedMemory, RemoteMemory, StackWalker};

use crate::context::{MAX_DEPTH, SourceContext, mixed_frames};
use crate::processes::{TrackedProcess, code_of};
use crate::script_snapshot::ScriptSnapshot;
use crate::sysprofd;

/// The placeholder for the frame pointer. It is not a valid address.
const UNKNOWN_FRAME_POINTER: u64 = 0x5555 << 48;
const MAX_STACK_BYTES: u64 = 8 << 20;
/// The limit on what a function is assumed to allocate on its stack at run time.
const MAX_ALLOCA_BYTES: u64 = 64 << 10;
const MAX_PROLOGUE_BYTES: u64 = 64;
const READ_AHEAD_BYTES: usize = 8 << 10;
/// The shortest time between two reads of a process's mappings, in nanoseconds.
pub const MAPS_REFRESH_INTERVAL: i64 = 100_000_000;

pub struct BlockedStackWalker {
    walker: StackWalker,
    /// When the mappings of each process were last read, and for which stack's last mapped address. This is
    /// `None` if they are never read here.
    maps_reads: Option<HashMap<Pid, (Nanos, Option<u64>)>>,
}

impl BlockedStackWalker {
    /// A walker for recordings in which perf reports every mapping.
    pub fn new() -> Self {
        Self { walker: StackWalker::new(MAX_DEPTH), maps_reads: None }
    }

    /// A walker that reads a process's mappings from `/proc` when a stack comes out truncated.
    pub fn refreshing_maps() -> Self {
        Self { maps_reads: Some(HashMap::default()), ..Self::new() }
    }

    /// Returns the thread's user stack, leaf first.
    pub fn walk(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        syscall: &BlockedSyscall,
        memory: &LiveStack,
        context: &mut SourceContext,
    ) -> Result<Vec<Frame>> {
        context.processes_mut().refresh_jit_code(stamp.pid);
        let process = context.update_processes().into_process(stamp)?;
        let mut walk = self.walk_process(process, syscall, memory);
        let outermost = self.walker.addresses(&walk).last().copied().unwrap_or(0);
        let is_unmapped = walk.end == End::BadTables || process.maps().find(outermost).is_none();
        if walk.end != End::Root && self.take_maps_refresh(stamp, is_unmapped.then_some(outermost))
        {
            for map in code_maps(stamp.pid, sysprofd::read_proc_file) {
                context.update_processes().map(stamp, &map)?;
            }
            walk =
                self.walk_process(context.update_processes().into_process(stamp)?, syscall, memory);
        }
        let native = NativeStack {
            addresses: self.walker.addresses(&walk),
            stack_pointers: self.walker.stack_pointers(),
            reaches_root: walk.end == End::Root,
        };
        let mut frames = with_script_frames(stamp, tid, memory, &native, context)?;
        if !native.reaches_root {
            frames.push(Frame::truncated());
        }
        Ok(frames)
    }

    /// Returns whether the mappings of the stamp's process may be read now, and notes it if so.
    /// `last_mapped` is the end of a stack that led to unmapped code, which may be a new library.
    fn take_maps_refresh(
        &mut self,
        Stamp { pid, time, .. }: Stamp,
        last_mapped: Option<u64>,
    ) -> bool {
        let Some(reads) = &mut self.maps_reads else { return false };
        let is_due = reads.get(&pid).is_none_or(|&(last_time, last_cause)| {
            time.0 - last_time.0 > MAPS_REFRESH_INTERVAL
                || (last_mapped.is_some() && last_mapped != last_cause)
        });
        if is_due {
            reads.insert(pid, (time, last_mapped));
        }
        is_due
    }

    fn walk_process(
        &mut self,
        process: &TrackedProcess,
        syscall: &BlockedSyscall,
        memory: &LiveStack,
    ) -> Walk {
        let code = code_of(process);
        let registers = |frame_pointer| {
            Registers::from_blocked_syscall(
                syscall.pc,
                syscall.sp,
                frame_pointer,
                syscall.arguments,
            )
        };
        let walk = self.walker.walk(registers(UNKNOWN_FRAME_POINTER), &code, memory);
        let outermost = self.walker.addresses(&walk).last();
        let Some(&outermost) = outermost.filter(|_| memory.needed_frame_pointer.take()) else {
            return walk;
        };
        let sp = self.walker.stack_pointers().last().copied().unwrap_or(0);
        for frame_pointer in guess_frame_pointers(&code, memory, outermost - 1, sp) {
            let walk = self.walker.walk(registers(frame_pointer), &code, memory);
            if walk.end == End::Root {
                return walk;
            }
        }
        self.walker.walk(registers(UNKNOWN_FRAME_POINTER), &code, memory)
    }
}

/// Returns the frames of `native`, and among them the thread's script frames if it has any.
fn with_script_frames(
    stamp: Stamp,
    tid: Tid,
    stack: &LiveStack,
    native: &NativeStack<'_>,
    context: &mut SourceContext,
) -> Result<Vec<Frame>> {
    let pid = stamp.pid;
    let native_frames = || native.addresses.iter().copied().map(Frame::user).collect();
    let process = context.update_processes().into_process(stamp)?;
    let (maps, state) = process.maps_and_data();
    let Some(interpreter) = state.interpreter.symbols(maps) else { return Ok(native_frames()) };
    stack.has_script.set(true);
    let inner_tid = procfs::inner_pid(Pid(tid.0)).map_or(tid.0, |inner| inner.0);
    let thread = Thread {
        tid: inner_tid,
        pthread: None,
        is_main: tid == pid.into(),
        sp: stack.sp,
        registers: None,
    };
    let mut snapshot = match ScriptSnapshot::take(
        &mut ScriptWalker::new(interpreter),
        &PagedMemory::new(pid, tid),
        &thread,
    ) {
        Ok(snapshot) => snapshot,
        Err(version) => {
            // A program that embeds an interpreter may never run it.
            if state.interpreter.is_program {
                let warning = format!("{}: {version}", state.program);
                context.warn(warning)?;
            }
            return Ok(native_frames());
        }
    };
    let words = snapshot.merge(native, process);
    let script_frames = snapshot.frames(pid, context);
    Ok(mixed_frames(&words, &script_frames, context.update_processes().into_process(stamp)?)
        .collect())
}

/// The possible frame pointers of the function at `address`, most likely first. One is where the
/// prologue puts it. The other allows for `alloca`: it lies just below a return address that a call
/// of this same function left on the stack. The search for that one is slow, so it runs only when
/// the caller asks for it, and it stops at the end of the stack.
fn guess_frame_pointers(
    code: &impl AddressSpace,
    memory: &LiveStack,
    address: u64,
    sp: u64,
) -> impl Iterator<Item = u64> {
    let start = match code.place(address) {
        CodeInfo::HasEntry(entry, linked) => address.checked_sub(linked - entry.addresses().start),
        _ => code.function_start(address),
    };
    let prologue =
        start.and_then(|start| code.code(start..address.min(start + MAX_PROLOGUE_BYTES)));
    prologue.and_then(fixed_frame_size).into_iter().flat_map(move |frame_size| {
        let fixed = sp + frame_size;
        let with_return_address = move |guess: u64| Some((guess, memory.word(guess + 8)?));
        let from_prologue =
            with_return_address(fixed).filter(|&(_, address)| follows_call(code, address));
        let after_alloca = (fixed + 8..fixed + MAX_ALLOCA_BYTES)
            .step_by(8)
            .map_while(with_return_address)
            .filter(move |&(_, address)| direct_call_target(code, address) == start)
            .take(1);
        from_prologue.into_iter().chain(after_alloca).map(|(guess, _)| guess)
    })
}

/// A thread's stack above `sp`.
pub struct LiveStack {
    memory: RemoteMemory,
    sp: u64,
    /// Whether a walk has tried to read through the placeholder for the frame pointer.
    needed_frame_pointer: Cell<bool>,
    /// Whether an interpreter's frames were read too.
    has_script: Cell<bool>,
    reads_for_copy: u32,
}

impl LiveStack {
    /// Copies the top of the stack at once. The rest is read when a walk needs it.
    pub fn copy(pid: Pid, tid: Tid, sp: u64) -> Self {
        let memory = RemoteMemory::new(pid, tid, READ_AHEAD_BYTES);
        memory.word(sp);
        let reads_for_copy = memory.read_count();
        Self {
            memory,
            sp,
            needed_frame_pointer: Cell::new(false),
            has_script: Cell::new(false),
            reads_for_copy,
        }
    }

    pub fn was_read_after_copy(&self) -> bool {
        self.has_script.get() || self.memory.read_count() > self.reads_for_copy
    }
}

impl Memory for LiveStack {
    fn word(&self, address: u64) -> Option<u64> {
        if address.abs_diff(UNKNOWN_FRAME_POINTER) < 4096 {
            self.needed_frame_pointer.set(true);
        }
        let depth = address.checked_sub(self.sp)?;
        if depth < MAX_STACK_BYTES { self.memory.word(address) } else { None }
    }

    fn linked_frame(&self, link: u64) -> Option<[u64; 2]> {
        Some([self.memory.fresh_word(link)?, self.memory.fresh_word(link.checked_add(8)?)?])
    }
}
