//! Unwinds a blocked thread from its process's memory.
//!
//! The kernel tells only the stack pointer and the address. Where a function's frame is found from a
//! frame pointer that nothing inside it has saved, that has to be worked out.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Stamp};
use syscap_rt::unwind::{
    AddressSpace, End, Memory, Place, Registers, Unwinder, called_address, fixed_frame_size,
    follows_call,
};

use crate::record::process::Process;
use crate::record::recording::MAX_DEPTH;
use crate::record::{Recording, procfs};

/// Stands for the frame pointer, and is no address.
const UNKNOWN: u64 = 0x5555 << 48;
const LARGEST_STACK: u64 = 8 << 20;
/// The most that a function is taken to allocate on its stack at run time.
const LARGEST_ALLOCA: u64 = 64 << 10;
pub const MAPS_PAUSE: i64 = 100_000_000;

pub struct Stacks {
    unwinder: Box<Unwinder<4096>>,
    addresses: Box<[u64]>,
    /// Where nothing tells of maps, when `/proc` was last asked for those of each process.
    pub maps_read: Option<HashMap<Pid, Nanos>>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { unwinder: Box::default(), addresses: vec![0; MAX_DEPTH].into(), maps_read: None }
    }
}

impl Stacks {
    /// Returns the addresses, leaf first, and whether they stop short.
    pub fn walk(
        &mut self,
        task: &str,
        stamp: Stamp,
        pc: u64,
        sp: u64,
        arguments: [u64; 6],
        recording: &mut Recording,
    ) -> Result<(Vec<u64>, bool)> {
        let memory = Live {
            file: File::open(format!("{task}/mem")).ok(),
            start: sp,
            bytes: RefCell::default(),
            asked_for_unknown: Cell::new(false),
        };
        recording.read_generated(stamp.pid);
        let registers = |frame_pointer| Registers::blocked(pc, sp, frame_pointer, arguments);
        let mut stack = self.walk_in(
            recording.processes.get(&mut recording.writer, stamp)?,
            &registers,
            &memory,
        );
        if let Some(read) = self.maps_read.as_mut().filter(|_| stack.1)
            && read.get(&stamp.pid).is_none_or(|last| stamp.time.0 - last.0 > MAPS_PAUSE)
        {
            read.insert(stamp.pid, stamp.time);
            for map in procfs::code_maps(stamp.pid) {
                recording.processes.map(&mut recording.writer, stamp, &map)?;
            }
            stack = self.walk_in(
                recording.processes.get(&mut recording.writer, stamp)?,
                &registers,
                &memory,
            );
        }
        Ok(stack)
    }

    fn walk_in(
        &mut self,
        process: &Process,
        registers: &dyn Fn(u64) -> Registers,
        memory: &Live,
    ) -> (Vec<u64>, bool) {
        let (process, mut last_sp) = (&process.space(), 0);
        let walk = self.unwinder.walk_noting(
            registers(UNKNOWN),
            process,
            memory,
            &mut self.addresses,
            |_, sp| last_sp = sp,
        );
        let known = self.addresses[..walk.len].to_vec();
        let last = known.last().filter(|_| memory.asked_for_unknown.take());
        for frame_pointer in
            last.map(|&last| frame_pointers(process, memory, last - 1, last_sp)).unwrap_or_default()
        {
            let walk =
                self.unwinder.walk(registers(frame_pointer), process, memory, &mut self.addresses);
            if walk.end == End::Root {
                return (self.addresses[..walk.len].to_vec(), false);
            }
        }
        (known, walk.end != End::Root)
    }
}

/// What the frame pointer of the function at `address` may be, the likeliest first: where its
/// prologue puts it, or after an `alloca` below an address that a call of this very function left.
fn frame_pointers(process: &impl AddressSpace, memory: &Live, address: u64, sp: u64) -> Vec<u64> {
    let start = match process.place(address) {
        Place::Described(entry, linked) => address.checked_sub(linked - entry.addresses().start),
        _ => process.function_start(address),
    };
    let prologue = start.and_then(|start| process.code(start..address.min(start + 64)));
    let Some(fixed) = prologue.and_then(fixed_frame_size).map(|size| sp + size) else {
        return Vec::new();
    };
    let return_address = |frame_pointer: &u64| memory.word(frame_pointer + 8).unwrap_or(0);
    let further = (fixed + 8..fixed + LARGEST_ALLOCA)
        .step_by(8)
        .find(|it| called_address(process, return_address(it)) == start);
    Some(fixed)
        .filter(|it| follows_call(process, return_address(it)))
        .into_iter()
        .chain(further)
        .collect()
}

/// A thread's stack from `start` on, read as far as a walk goes.
struct Live {
    file: Option<File>,
    start: u64,
    bytes: RefCell<Vec<u8>>,
    asked_for_unknown: Cell<bool>,
}

impl Memory for Live {
    fn word(&self, address: u64) -> Option<u64> {
        const STEP: usize = 8 << 10;
        if address.abs_diff(UNKNOWN) < 4096 {
            self.asked_for_unknown.set(true);
        }
        let at = address.checked_sub(self.start).filter(|&at| at < LARGEST_STACK)? as usize;
        let mut bytes = self.bytes.borrow_mut();
        let had = bytes.len();
        if at + 8 > had {
            bytes.resize((at + 8).next_multiple_of(STEP), 0);
            let read = self
                .file
                .as_ref()
                .and_then(|file| file.read_at(&mut bytes[had..], self.start + had as u64).ok());
            bytes.truncate(had + read.unwrap_or(0));
        }
        Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
    }
}
