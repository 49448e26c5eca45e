//! Walks the calling thread's own stack.

mod bounds;
mod loaded;
mod sent_mappings;

pub use bounds::HomeStack;
pub use loaded::{LoadedCode, Segment};
pub use sent_mappings::SentMappings;
use syscap_rt::event::TRUNCATED;
use syscap_rt::unwind::{End, Registers, Unwinder};

use crate::memory::{Mapping, READ_WRITE};

type ThreadUnwinder = Unwinder<4096>;

/// The registers of a function that is still running.
pub struct Caller {
    pub registers: Registers,
    /// How many innermost frames are not the program's.
    skip: usize,
}

impl Caller {
    /// The function that a signal interrupted.
    pub(crate) fn interrupted(registers: Registers) -> Self {
        Self { registers, skip: 0 }
    }
    /// Inlined, so that these are the registers of the function that calls it. Passing the result
    /// by reference keeps that function's frame from being given up for a tail call.
    #[inline(always)]
    pub fn here(skip: usize) -> Self {
        Self { registers: Registers::here(), skip }
    }
}

/// What a thread keeps between walks.
pub struct Walker {
    /// Holds a [`ThreadUnwinder`].
    unwinder: Option<Mapping>,
    home: HomeStack,
}

impl Walker {
    pub const fn new() -> Self {
        Self { unwinder: None, home: HomeStack::new() }
    }

    /// Fills `room` with addresses, leaf first, and returns their number.
    pub fn walk(&mut self, caller: &Caller, room: &mut [u8], marks_cuts: bool) -> usize {
        // SAFETY: any bytes are a valid `u64`. Frames are aligned, so nothing is left in front.
        let (_, addresses, _) = unsafe { room.align_to_mut::<u64>() };
        self.walk_into(caller, &LoadedCode::default(), addresses, marks_cuts, |_, _| {})
    }

    /// `note` gets the index and the stack pointer of each frame.
    pub fn walk_into(
        &mut self,
        caller: &Caller,
        code: &LoadedCode,
        addresses: &mut [u64],
        marks_cuts: bool,
        note: impl FnMut(usize, u64),
    ) -> usize {
        let stack = self.home.above(caller.registers.sp());
        let (Some(unwinder), Some(limit)) = (self.unwinder(), addresses.len().checked_sub(1))
        else {
            return 0;
        };
        let walk =
            unwinder.walk_noting(caller.registers, code, &stack, &mut addresses[..limit], note);
        let skipped = caller.skip.min(walk.len);
        addresses.copy_within(skipped..walk.len, 0);
        let mut len = walk.len - skipped;
        if skipped > 0 && len > 0 {
            // A stack's first address is looked up as it is, not as a return address.
            addresses[0] -= 1;
        }
        if walk.end != End::Root && marks_cuts {
            addresses[len] = TRUNCATED;
            len += 1;
        }
        len
    }

    /// Maps the memory that walks need. Returns false if there is none to be had.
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
