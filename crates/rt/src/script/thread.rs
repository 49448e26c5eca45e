//! The thread whose frames are walked, and searches of its registers and native stack.

use core::ops::Range;

use super::memory::{ProcessMemory, Shared};
use crate::unwind::Registers;

/// How much of a native stack is searched for an interpreter's state.
const MAX_SEARCHED_BYTES: u64 = 256 << 10;
/// How many of the innermost stack words may hold a register that a callee has saved.
const MAX_SAVED_REGISTERS: usize = 32;
/// The native stack is read in aligned blocks of this size, so that no block spans two pages.
const STACK_BLOCK_BYTES: usize = 512;
const USER_ADDRESSES: Range<u64> = 1 << 16..1 << 48;

/// Where glibc and musl keep a thread's id in the structure that a `pthread_t` points to.
#[cfg(target_arch = "x86_64")]
const TID_OFFSETS: [u64; 2] = [720, 48];
#[cfg(target_arch = "aarch64")]
const TID_OFFSETS: [u64; 2] = [208, 32];

/// A thread that does not run while its frames are walked.
pub struct Thread<'a> {
    /// The thread's id in its own PID namespace.
    pub tid: i32,
    /// The thread's `pthread_t`, if it is known.
    pub pthread: Option<u64>,
    /// Whether this is the first thread of its process.
    pub is_main: bool,
    /// The stack pointer.
    pub sp: u64,
    /// The registers, if the thread was interrupted at an arbitrary instruction.
    pub registers: Option<&'a Registers>,
}

impl Thread<'_> {
    /// Whether the `pthread_t` value `pthread` stands for this thread.
    pub(super) fn is_pthread(&self, memory: &impl ProcessMemory, pthread: u64) -> bool {
        let has_tid = |&offset| Shared(memory).u32(pthread, offset) == Some(self.tid as u32);
        self.pthread.map_or_else(|| TID_OFFSETS.iter().any(has_tid), |own| own == pthread)
    }

    /// The address and the value of each word on the native stack, innermost first. The stack's end is
    /// not known, so they may go on into the next mapping. A guard page keeps them out of another stack.
    fn stack_words(&self, memory: &impl ProcessMemory) -> impl Iterator<Item = (u64, u64)> {
        let slots = (self.sp & !7..self.sp.saturating_add(MAX_SEARCHED_BYTES)).step_by(8);
        let mut block = [0; STACK_BLOCK_BYTES];
        slots.enumerate().map_while(move |(index, slot)| {
            let offset = slot as usize % STACK_BLOCK_BYTES;
            if index == 0 || offset == 0 {
                memory.read_shared(slot - offset as u64, &mut block)?;
            }
            Some((slot, u64::from_ne_bytes(*block.get(offset..)?.first_chunk()?)))
        })
    }

    /// Like [`stack_words`](Self::stack_words), for the words that may point to an allocated object.
    pub(super) fn stack_pointers(
        &self,
        memory: &impl ProcessMemory,
    ) -> impl Iterator<Item = (u64, u64)> {
        self.stack_words(memory).filter(|&(slot, word)| {
            let is_on_stack = (self.sp..=slot).contains(&word);
            word.is_multiple_of(8) && USER_ADDRESSES.contains(&word) && !is_on_stack
        })
    }

    /// Finds an interpreter's live pointer into `code`, whose instructions have `width` bytes each. PHP
    /// and Lua keep that pointer in a register, and store it in the frame only before a call.
    pub(super) fn live_instruction_pointer(
        &self,
        memory: &impl ProcessMemory,
        code: Range<u64>,
        width: u64,
    ) -> Option<u64> {
        let saved = self.stack_words(memory).take(MAX_SAVED_REGISTERS).map(|(_, word)| word);
        let mut values = self.registers?.callee_saved().rev().chain(saved);
        values.find(|value| code.contains(value) && (value - code.start).is_multiple_of(width))
    }
}
