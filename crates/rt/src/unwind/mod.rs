//! Walks a native stack.
//!
//! Each step from a function to its caller takes the first of three ways that applies: a compact
//! rule from the cache, the full DWARF evaluator, or, for code without unwind tables, a checked
//! guess from the frame pointer. Stack comes through [`Memory`] and code through
//! [`AddressSpace`], so one unwinder serves a copied stack and a live one.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod evaluate;
mod rule;
mod shadow;
mod tables;

use core::ops::Range;

pub use arch::{
    CALL_WRITES_STACK, Registers, called_address, fixed_frame_size, follows_call, is_stub,
};
use evaluate::Scratch;
use rule::Rule;
pub use shadow::{Shadow, Step};
pub use tables::{Entry, FrameSection, Kind};

/// How far past its entry point a program may run before it has unwind tables or a caller.
pub const ENTRY_STUB: u64 = 80;

/// The code of the process whose stack is walked.
pub trait AddressSpace {
    /// Not zero, and different whenever `address` may hold other code than before, or than in another
    /// process that shares the [`Unwinder`].
    fn version(&self, address: u64) -> u32;

    /// What is known about the code at `address`.
    fn place(&self, address: u64) -> Place<'_>;

    /// The machine code in `range`, if it can be read.
    fn code(&self, range: Range<u64>) -> Option<&[u8]>;

    /// Where the function around `address` starts. Asked only of code without unwind tables.
    fn function_start(&self, address: u64) -> Option<u64>;
}

/// The memory of the stack that is walked.
pub trait Memory {
    /// The word at `address`, if it can be read.
    fn word(&self, address: u64) -> Option<u64>;

    /// As [`word`](Self::word), where unwind tables say that a frame keeps its return address.
    #[inline]
    fn return_address(&self, address: u64) -> Option<u64> {
        self.word(address)
    }
}

/// What is at an address.
pub enum Place<'a> {
    /// No code.
    Unmapped,
    /// A function with an unwind entry, and the address as its binary numbers it.
    Described(Entry<'a>, u64),
    /// A function that has so many bytes of stack below its return address.
    Sized(u32),
    /// A linker's stub, which keeps no frame.
    Stub,
    /// The first instructions of a program or of its loader, which nothing called.
    EntryPoint,
    /// Code about which nothing else is known.
    Bare,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It reached the function that the thread started in.
    Root,
    /// It needed stack memory that could not be read.
    OutOfStack,
    /// The buffer for addresses was full.
    OutOfRoom,
    /// Code had neither unwind tables nor a frame pointer that could be trusted.
    NoTables,
    /// Unwind tables could not be evaluated, or led to no code.
    BadTables,
}

/// The result of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// How many addresses were stored.
    pub len: usize,
    /// Why no more were.
    pub end: End,
    /// The innermost address whose caller was found without unwind tables.
    pub guessed_at: Option<u64>,
}

#[derive(Clone, Copy)]
struct Slot {
    address: u64,
    version: u32,
    rule: Rule,
}

impl Slot {
    const EMPTY: Self = Self { address: 0, version: 0, rule: Rule::Root };
}

/// Unwinds stacks, and remembers the rules of up to `SLOTS` addresses, a power of two.
pub struct Unwinder<const SLOTS: usize> {
    cache: [Slot; SLOTS],
    scratch: Scratch,
}

impl<const SLOTS: usize> Default for Unwinder<SLOTS> {
    fn default() -> Self {
        Self { cache: [Slot::EMPTY; SLOTS], scratch: Scratch::new_in() }
    }
}

impl<const SLOTS: usize> Unwinder<SLOTS> {
    /// Makes one in place. A signal handler's stack may be too small to hold one even for a moment.
    ///
    /// # Safety
    ///
    /// `place` is aligned, and is valid for writing `Self`.
    pub unsafe fn init(place: *mut Self) {
        // SAFETY: both fields lie within `place`, and each part of them is written.
        unsafe {
            let cache = (&raw mut (*place).cache).cast::<Slot>();
            (0..SLOTS).for_each(|index| cache.add(index).write(Slot::EMPTY));
            (&raw mut (*place).scratch).write(Scratch::new_in());
        }
    }

    /// Stores in `addresses` the stack of a thread that was interrupted with `registers`, leaf first.
    ///
    /// Every address but the first is one past an instruction of its function, as a return address
    /// is. That holds for code that a signal interrupted too, whose address is stored plus one.
    pub fn walk(
        &mut self,
        registers: Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        addresses: &mut [u64],
    ) -> Walk {
        self.walk_noting(registers, space, stack, addresses, |_, _| {})
    }

    /// As [`walk`](Self::walk), and tells `note` the index and the stack pointer of each frame.
    #[inline]
    pub fn walk_noting(
        &mut self,
        mut registers: Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        addresses: &mut [u64],
        mut note: impl FnMut(usize, u64),
    ) -> Walk {
        let read = |address| stack.word(address);
        let mut walk = Walk { len: 0, end: End::OutOfRoom, guessed_at: None };
        let (mut interrupted, mut guessed) = (true, false);
        for stored in addresses {
            let (pc, sp) = (registers.pc(), registers.sp());
            let address = pc.wrapping_sub(u64::from(!interrupted));
            let rule = match self.rule(space, address) {
                Some(rule) => rule,
                None if walk.len == 0 => Rule::Guess,
                None => return Walk { end: End::BadTables, ..walk },
            };
            *stored = address.wrapping_add(u64::from(walk.len > 0));
            note(walk.len, sp);
            walk.len += 1;

            let was_interrupted = core::mem::replace(&mut interrupted, false);
            let was_guessed = core::mem::replace(&mut guessed, false);
            let stepped = match rule {
                Rule::Root => Err(End::Root),
                Rule::Offsets(offsets) if was_guessed && !CALL_WRITES_STACK => {
                    offsets.apply_by_frame_pointer(&mut registers, stack)
                }
                Rule::SignalReturn => {
                    interrupted = true;
                    arch::leave_signal_frame(&mut registers, &read)
                }
                Rule::Offsets(offsets) => offsets.apply(&mut registers, stack),
                Rule::Evaluate => self
                    .evaluate(space, address, &mut registers, &read)
                    .map(|left_signal_frame| interrupted = left_signal_frame),
                Rule::Sized(size) => arch::leave_sized(&mut registers, size, stack),
                Rule::Stub => arch::leave_stub(&mut registers, space, &read),
                Rule::Guess => {
                    arch::guess(&mut registers, was_interrupted, space, &read).map(|()| {
                        guessed = registers.sp() != sp;
                        walk.guessed_at = walk.guessed_at.or(Some(address));
                    })
                }
            };
            // A signal handler may run on another stack; anything else must move up this one.
            let advanced = registers.sp() > sp || (registers.sp() == sp && registers.pc() != pc);
            match stepped {
                Err(end) => return Walk { end, ..walk },
                Ok(()) if !advanced && !interrupted => return Walk { end: End::BadTables, ..walk },
                Ok(()) => {}
            }
        }
        walk
    }

    /// How a [`Shadow`] leaves the frame of the call at `address`.
    #[cold]
    pub fn step(&mut self, space: &impl AddressSpace, address: u64) -> Step {
        let plain = |base| Step { offset: 0, base, saved_bp: 0 };
        match self.rule(space, address) {
            Some(Rule::Root) => plain(Step::ROOT),
            Some(Rule::Offsets(offsets)) => offsets.step().unwrap_or(plain(Step::OTHER)),
            _ => plain(Step::OTHER),
        }
    }

    /// Whether the code at `address` is where threads start.
    pub fn is_root(&mut self, space: &impl AddressSpace, address: u64) -> bool {
        matches!(self.rule(space, address), Some(Rule::Root))
    }

    /// `None` where there is no code. That is not cached, since code may be mapped there later.
    #[inline]
    fn rule(&mut self, space: &impl AddressSpace, address: u64) -> Option<Rule> {
        let version = space.version(address);
        let hash = (address ^ u64::from(version) << 40).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40;
        let slot = self.cache.get_mut(hash as usize % SLOTS)?;
        if slot.address != address || slot.version != version {
            *slot = Slot { address, version, rule: Rule::at(space, address, &mut self.scratch)? };
        }
        Some(slot.rule)
    }

    #[cold]
    fn evaluate(
        &mut self,
        space: &impl AddressSpace,
        address: u64,
        registers: &mut Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<bool, End> {
        let Place::Described(entry, address) = space.place(address) else {
            return Err(End::BadTables);
        };
        evaluate::step(&entry, address, &mut self.scratch, registers, read)?;
        Ok(entry.is_signal_frame())
    }
}
