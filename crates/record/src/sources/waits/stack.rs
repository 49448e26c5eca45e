//! Unwinds a blocked thread from its process's memory.
//!
//! The kernel reveals only the stack pointer and the program counter. So the first walk uses a
//! placeholder for the frame pointer. If a function needs the frame pointer and none of its callees
//! has saved it, the walk is repeated with the values that the function's prologue suggests.

use std::cell::Cell;

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::procfs::BlockedSyscall;
use syscap_capture::Frame;
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::unwind::{
    AddressSpace, CodeInfo, End, Memory, Registers, direct_call_target, fixed_frame_size,
    follows_call,
};
use syscap_symbols::maps::code_maps;
use syscap_symbols::{RemoteMemory, StackWalker};

use crate::context::{MAX_DEPTH, SourceContext};
use crate::processes::{TrackedProcess, code_of};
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
    /// When the mappings of each process were last read, or `None` if they are never read here.
    maps_read_times: Option<HashMap<Pid, Nanos>>,
}

impl BlockedStackWalker {
    /// A walker for recordings in which perf reports every mapping.
    pub fn new() -> Self {
        Self { walker: StackWalker::new(MAX_DEPTH), maps_read_times: None }
    }

    /// A walker that reads a process's mappings from `/proc` when a stack comes out truncated.
    pub fn refreshing_maps() -> Self {
        Self { maps_read_times: Some(HashMap::default()), ..Self::new() }
    }

    /// Returns the thread's user stack, leaf first.
    pub fn walk(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        syscall: &BlockedSyscall,
        context: &mut SourceContext,
    ) -> Result<Vec<Frame>> {
        let memory = LiveStack {
            memory: RemoteMemory::new(stamp.pid, tid, READ_AHEAD_BYTES),
            sp: syscall.sp,
            needed_frame_pointer: Cell::new(false),
        };
        context.processes_mut().refresh_jit_code(stamp.pid);
        let process = context.update_processes().into_process(stamp)?;
        let frames = self.walk_process(process, syscall, &memory);
        if !frames.last().is_some_and(Frame::is_truncated) || !self.take_maps_refresh(stamp) {
            return Ok(frames);
        }
        for map in code_maps(stamp.pid, sysprofd::read_proc_file) {
            context.update_processes().map(stamp, &map)?;
        }
        let process = context.update_processes().into_process(stamp)?;
        Ok(self.walk_process(process, syscall, &memory))
    }

    /// Returns whether the mappings of the stamp's process may be read now, and notes it if so.
    fn take_maps_refresh(&mut self, Stamp { pid, time, .. }: Stamp) -> bool {
        let Some(read_times) = &mut self.maps_read_times else { return false };
        let is_due =
            read_times.get(&pid).is_none_or(|last| time.0 - last.0 > MAPS_REFRESH_INTERVAL);
        if is_due {
            read_times.insert(pid, time);
        }
        is_due
    }

    fn walk_process(
        &mut self,
        process: &TrackedProcess,
        syscall: &BlockedSyscall,
        memory: &LiveStack,
    ) -> Vec<Frame> {
        let code = code_of(process);
        let registers = |frame_pointer| {
            Registers::from_blocked_syscall(
                syscall.pc,
                syscall.sp,
                frame_pointer,
                syscall.arguments,
            )
        };
        let to_frames = |addresses: &[u64]| addresses.iter().copied().map(Frame::user).collect();

        let first_walk = self.walker.walk(registers(UNKNOWN_FRAME_POINTER), &code, memory);
        let addresses = self.walker.addresses(&first_walk);
        let mut frames: Vec<Frame> = to_frames(addresses);
        if let Some(&outermost) = addresses.last()
            && memory.needed_frame_pointer.take()
        {
            let sp = self.walker.stack_pointers().last().copied().unwrap_or(0);
            for frame_pointer in guess_frame_pointers(&code, memory, outermost - 1, sp) {
                let walk = self.walker.walk(registers(frame_pointer), &code, memory);
                if walk.end == End::Root {
                    return to_frames(self.walker.addresses(&walk));
                }
            }
        }
        if first_walk.end != End::Root {
            frames.push(Frame::truncated());
        }
        frames
    }
}

/// The possible frame pointers of the function at `address`, most likely first. One is where the
/// prologue puts it. The other allows for `alloca`: it lies just below a return address that a call
/// of this same function left on the stack.
fn guess_frame_pointers(
    code: &impl AddressSpace,
    memory: &LiveStack,
    address: u64,
    sp: u64,
) -> Vec<u64> {
    let start = match code.place(address) {
        CodeInfo::HasEntry(entry, linked) => address.checked_sub(linked - entry.addresses().start),
        _ => code.function_start(address),
    };
    let prologue =
        start.and_then(|start| code.code(start..address.min(start + MAX_PROLOGUE_BYTES)));
    let Some(frame_size) = prologue.and_then(fixed_frame_size) else { return Vec::new() };
    let fixed = sp + frame_size;
    let return_address = |frame_pointer: u64| memory.word(frame_pointer + 8).unwrap_or(0);

    let mut guesses = Vec::new();
    if follows_call(code, return_address(fixed)) {
        guesses.push(fixed);
    }
    let mut further = (fixed + 8..fixed + MAX_ALLOCA_BYTES).step_by(8);
    guesses.extend(further.find(|&guess| direct_call_target(code, return_address(guess)) == start));
    guesses
}

/// A thread's stack above `sp`.
struct LiveStack {
    memory: RemoteMemory,
    sp: u64,
    /// Whether a walk has tried to read through the placeholder for the frame pointer.
    needed_frame_pointer: Cell<bool>,
}

impl Memory for LiveStack {
    fn word(&self, address: u64) -> Option<u64> {
        if address.abs_diff(UNKNOWN_FRAME_POINTER) < 4096 {
            self.needed_frame_pointer.set(true);
        }
        let depth = address.checked_sub(self.sp)?;
        if depth < MAX_STACK_BYTES { self.memory.word(address) } else { None }
    }
}
