//! Walks the calling thread's own stack.
//!
//! This driver of the unwinder is separate from the recorder's (`syscap_symbols::walker`), because
//! it must be safe in a signal handler. It cannot allocate, lock or open files, so it finds unwind
//! tables through the loader and reads the live stack.

mod bounds;
mod loaded;
mod sent_mappings;

pub use bounds::StackBounds;
pub use loaded::{ElfSegment, LoadedCode};
pub use sent_mappings::SentMappings;
use syscap_rt::event::TRUNCATED;
use syscap_rt::unwind::{End, Registers, Unwinder};

use crate::memory::{Mapping, READ_WRITE};

type ThreadUnwinder = Unwinder<4096>;

/// The registers of a function that is still running.
pub struct Caller {
    pub registers: Registers,
    /// The number of innermost frames to leave out, because they are not the program's.
    skip: usize,
}

impl Caller {
    /// Describes the function that a signal interrupted.
    pub(crate) fn interrupted(registers: Registers) -> Self {
        Self { registers, skip: 0 }
    }

    /// Captures the registers of the calling function, into which this is always inlined. Passing
    /// the result by reference stops a tail call from releasing that function's frame.
    #[inline(always)]
    pub fn here(skip: usize) -> Self {
        Self { registers: Registers::current(), skip }
    }
}

/// Walks one thread's stacks, and keeps its caches between walks.
pub struct Walker {
    /// The mapping that holds a [`ThreadUnwinder`], once one is needed.
    unwinder: Option<Mapping>,
    bounds: StackBounds,
}

impl Walker {
    pub const fn new() -> Self {
        Self { unwinder: None, bounds: StackBounds::new() }
    }

    /// Fills `buffer` with addresses, leaf first, and returns their number. With
    /// `marks_truncation`, a stack that does not reach its root ends in [`TRUNCATED`].
    pub fn walk(&mut self, caller: &Caller, buffer: &mut [u8], marks_truncation: bool) -> usize {
        // SAFETY: any bytes are a valid `u64`. Capture frames are aligned, so the unaligned prefix
        // is empty.
        let (_, addresses, _) = unsafe { buffer.align_to_mut::<u64>() };
        self.walk_into(caller, &LoadedCode::default(), addresses, marks_truncation, |_, _| {})
    }

    /// Like [`walk`](Self::walk), and calls `on_frame` with the index and the stack pointer of each
    /// frame.
    pub fn walk_into(
        &mut self,
        caller: &Caller,
        code: &LoadedCode,
        addresses: &mut [u64],
        marks_truncation: bool,
        on_frame: impl FnMut(usize, u64),
    ) -> usize {
        let stack = self.bounds.memory_above(caller.registers.sp());
        let (Some(unwinder), Some(limit)) = (self.unwinder(), addresses.len().checked_sub(1))
        else {
            return 0;
        };
        let walk =
            unwinder.walk_with(caller.registers, code, &stack, &mut addresses[..limit], on_frame);
        let skipped = caller.skip.min(walk.len);
        addresses.copy_within(skipped..walk.len, 0);
        let mut len = walk.len - skipped;
        if skipped > 0 && len > 0 {
            // A stack's first address is looked up as it is, not as a return address.
            addresses[0] -= 1;
        }
        if walk.end != End::Root && marks_truncation {
            addresses[len] = TRUNCATED;
            len += 1;
        }
        len
    }

    /// Maps the memory that walks need. Returns false if that fails.
    pub fn prepare(&mut self) -> bool {
        self.unwinder().is_some()
    }

    fn unwinder(&mut self) -> Option<&mut ThreadUnwinder> {
        if self.unwinder.is_none() {
            self.unwinder = new_unwinder();
        }
        // SAFETY: the mapping holds an unwinder, which only this walker uses.
        Some(unsafe { &mut *self.unwinder.as_ref()?.start().cast() })
    }
}

#[cold]
#[inline(never)]
fn new_unwinder() -> Option<Mapping> {
    let mapping = Mapping::anonymous(size_of::<ThreadUnwinder>(), READ_WRITE)?;
    // SAFETY: the mapping is large enough and aligned to a page.
    unsafe { ThreadUnwinder::init(mapping.start().cast()) };
    Some(mapping)
}
