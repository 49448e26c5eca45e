//! Walks a native stack.
//!
//! Each step from a function to its caller uses the first of these methods that applies: a compact
//! rule from the cache, the full DWARF evaluator, or, for code without unwind tables, a simulation of its
//! instructions and then a checked guess from the frame pointer. The unwinder reads the stack through [`Memory`] and code through
//! [`AddressSpace`], so it works on both a copied stack and a live one.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod evaluate;
mod incremental;
mod rule;
mod storage;
mod tables;

use core::ops::Range;

pub use arch::{
    CALL_WRITES_STACK, Registers, direct_call_target, fixed_frame_size, follows_call, is_stub,
};
pub use incremental::{IncrementalUnwinder, StackKey, Step};
use rule::{Offsets, Rule};
use storage::Scratch;
pub use tables::{FrameSection, SectionKind, UnwindEntry};

impl Registers {
    /// The values of the registers that calls preserve.
    pub fn callee_saved(&self) -> impl DoubleEndedIterator<Item = u64> {
        arch::CALLEE_SAVED.into_iter().filter_map(|register| self.get(register))
    }
}

/// The maximum length of the code at a program's entry point that has neither unwind tables nor a
/// caller.
pub const MAX_ENTRY_STUB_LEN: u64 = 80;

/// The return address that stands for a function which is known to be missing from a stack.
pub const UNKNOWN_CALLER: u64 = 1;

/// Identifies an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CodeKey {
    /// A non-zero number for a body of code, such as a file or a version of a process's mappings.
    pub body: u32,
    /// The instruction's position in that body.
    pub position: u64,
}

/// The code of the process whose stack is walked.
pub trait AddressSpace {
    /// The key under which the rule for `address` is cached. Different code must get different keys,
    /// also among processes that share an [`Unwinder`].
    fn key(&self, address: u64) -> CodeKey;

    /// What is known about the code at `address`.
    fn place(&self, address: u64) -> CodeInfo<'_>;

    /// The machine code in `range`, if it can be read.
    fn code(&self, range: Range<u64>) -> Option<&[u8]>;

    /// A copy of the machine code at `address`. Unlike [`code`](Self::code), this may read JIT code.
    fn code_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.code(address..address.wrapping_add(N as u64))?.first_chunk().copied()
    }

    /// The start of the function that contains `address`. The unwinder asks this only for code
    /// without unwind tables.
    fn function_start(&self, address: u64) -> Option<u64>;

    /// Whether code without unwind tables at `address` may be Go's.
    fn is_go(&self, _address: u64) -> bool {
        false
    }

    /// Whether an address at which no code is known to be mapped may hold JIT code. `is_certain` says
    /// that the address was found without any guess.
    fn may_be_jit_code(&self, _address: u64, _is_certain: bool) -> bool {
        false
    }

    /// Whether a return address may be plain data that was taken for JIT code. A walk keeps such an
    /// address only if it leads on to one that is not doubtful.
    fn is_doubtful(&self, _return_address: u64) -> bool {
        false
    }
}

/// The memory of the stack that is walked.
pub trait Memory {
    /// The word at `address`, if it can be read.
    fn word(&self, address: u64) -> Option<u64>;

    /// Like [`word`](Self::word), for a slot that holds a return address according to the unwind
    /// tables.
    #[inline]
    fn return_address(&self, address: u64) -> Option<u64> {
        self.word(address)
    }

    /// Reads a word that an expression in the unwind tables refers to, and that [`word`](Self::word) cannot
    /// read. Such expressions lead from one stack to another, as between OCaml and C.
    fn word_on_other_stack(&self, _address: u64) -> Option<u64> {
        None
    }

    /// Reads a frame on another stack of the same thread: its link to the next frame, and its return
    /// address. The first `link` is a frame pointer, and any other is one that this function has returned.
    fn linked_frame(&self, _link: u64) -> Option<[u64; 2]> {
        None
    }
}

/// What is known about how to unwind the code at an address.
pub enum CodeInfo<'a> {
    /// No code is mapped at the address.
    Unmapped,
    /// A function with an unwind entry, and the link-time address within its binary.
    HasEntry(UnwindEntry<'a>, u64),
    /// A function that has this many bytes of stack below its return address.
    FixedFrame(u32),
    /// The same for a function of Go's.
    GoFrame(u32),
    /// A function by which Go moves between a goroutine's stack and the thread's.
    GoSwitch {
        /// Whether the function has set the frame pointer.
        has_frame: bool,
    },
    /// A linker stub, such as a PLT entry, which has no frame.
    Stub,
    /// The first instructions of a program or of its loader, which have no caller.
    EntryPoint,
    /// Code without any unwind information.
    NoUnwindInfo,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The walk reached the function that the thread started in.
    Root,
    /// The walk needed stack memory that could not be read.
    OutOfStack,
    /// The buffer for addresses was full.
    BufferFull,
    /// Code had neither unwind tables nor a frame pointer that could be trusted.
    NoTables,
    /// Unwind tables could not be evaluated, or led to no code.
    BadTables,
    /// A callee without unwind tables left only the frame pointer known, and this function keeps none.
    NoFramePointer,
    /// The callers are on a goroutine's stack, which could not be read.
    OtherStack,
}

/// The result of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// The number of addresses that were stored.
    pub len: usize,
    /// Why the walk ended.
    pub end: End,
    /// The innermost address whose caller was found without unwind tables.
    pub guessed_at: Option<u64>,
}

#[derive(Clone, Copy)]
struct CacheEntry {
    position: u64,
    body: u32,
    rule: Rule,
}

impl CacheEntry {
    const EMPTY: Self = Self { position: 0, body: 0, rule: Rule::Root };
}

/// Unwinds stacks, and caches the rules of up to `SLOTS` addresses. `SLOTS` must be a power of two.
pub struct Unwinder<const SLOTS: usize> {
    cache: [CacheEntry; SLOTS],
    scratch: Scratch,
}

impl<const SLOTS: usize> Default for Unwinder<SLOTS> {
    fn default() -> Self {
        Self { cache: [CacheEntry::EMPTY; SLOTS], scratch: Scratch::new_in() }
    }
}

impl<const SLOTS: usize> Unwinder<SLOTS> {
    /// Initialises an unwinder in place. A signal handler's stack may be too small to hold one even
    /// temporarily.
    ///
    /// # Safety
    ///
    /// `target` is aligned, and is valid for writing `Self`.
    pub unsafe fn init(target: *mut Self) {
        // SAFETY: both fields lie within `target`, and each part of them is written.
        unsafe {
            let cache = (&raw mut (*target).cache).cast::<CacheEntry>();
            for index in 0..SLOTS {
                cache.add(index).write(CacheEntry::EMPTY);
            }
            (&raw mut (*target).scratch).write(Scratch::new_in());
        }
    }

    /// Stores in `addresses` the stack of a thread that was interrupted with `registers`, leaf first.
    ///
    /// Every address but the first points just past an instruction of its function, as a return
    /// address does. To keep that true for code that a signal interrupted, its address is stored
    /// plus one.
    pub fn walk(
        &mut self,
        registers: Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        addresses: &mut [u64],
    ) -> Walk {
        self.walk_with(registers, space, stack, addresses, |_, _| {})
    }

    /// Like [`walk`](Self::walk), and calls `on_frame` with the index and the stack pointer of each
    /// frame.
    #[inline]
    pub fn walk_with(
        &mut self,
        registers: Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        addresses: &mut [u64],
        on_frame: impl FnMut(usize, u64),
    ) -> Walk {
        let mut walk = self.walk_frames(registers, space, stack, addresses, on_frame);
        if walk.end != End::Root {
            let callers = addresses.get(1..walk.len).unwrap_or_default();
            walk.len -= callers.iter().rev().take_while(|&&it| space.is_doubtful(it)).count();
        }
        walk
    }

    #[inline]
    fn walk_frames(
        &mut self,
        mut registers: Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        addresses: &mut [u64],
        mut on_frame: impl FnMut(usize, u64),
    ) -> Walk {
        let read = |address| stack.word(address);
        let mut walk = Walk { len: 0, end: End::BufferFull, guessed_at: None };
        let mut interrupted = true;
        let mut guessed = false;
        let mut slots = addresses.iter_mut();
        while let Some(stored) = slots.next() {
            let pc = registers.pc();
            let sp = registers.sp();
            let address = pc.wrapping_sub(u64::from(!interrupted));
            let rule = match self.rule(space, address, !interrupted) {
                Some(rule) => rule,
                None if space.may_be_jit_code(address, walk.guessed_at.is_none()) => Rule::Guess,
                None if walk.len == 0 => Rule::Guess,
                None => return Walk { end: End::BadTables, ..walk },
            };
            *stored = address.wrapping_add(u64::from(walk.len > 0));
            on_frame(walk.len, sp);
            walk.len += 1;

            let was_interrupted = core::mem::replace(&mut interrupted, false);
            let was_guessed = core::mem::replace(&mut guessed, false);
            let store = |address| {
                *slots.next()? = address;
                on_frame(walk.len, sp);
                walk.len += 1;
                Some(())
            };
            let stepped = match rule {
                Rule::Root => Err(End::Root),
                Rule::Offsets(offsets) if was_guessed && !CALL_WRITES_STACK => {
                    offsets.apply_by_frame_pointer(&mut registers, stack)
                }
                Rule::SignalReturn => {
                    interrupted = true;
                    arch::step_out_of_signal_frame(&mut registers, &read)
                }
                Rule::Offsets(offsets) => offsets.apply(&mut registers, stack),
                Rule::Evaluate => {
                    // After a guess, the registers may point anywhere.
                    let elsewhere = |address| {
                        walk.guessed_at.is_none().then(|| stack.word_on_other_stack(address))?
                    };
                    let read = |address| read(address).or_else(|| elsewhere(address));
                    self.evaluate(space, address, &mut registers, &read)
                        .map(|left_signal_frame| interrupted = left_signal_frame)
                }
                Rule::Sized(size) => {
                    arch::step_out_of_fixed_frame(&mut registers, size, false, stack)
                }
                Rule::GoFrame(size) => {
                    arch::step_out_of_fixed_frame(&mut registers, size, !was_interrupted, stack)
                        .map_err(|end| {
                            self.follow_links_from_go_frame(&registers, size, space, stack, store)
                                .unwrap_or(end)
                        })
                }
                Rule::Switch { has_frame } => {
                    let link = registers.frame_pointer();
                    Err(self.follow_links(link, has_frame, space, stack, store))
                }
                Rule::Stub => arch::step_out_of_stub(&mut registers, space, &read),
                Rule::Simulated(_) | Rule::Guess => {
                    let simulated = match rule {
                        Rule::Simulated(offsets) => {
                            Self::apply_if_plausible(offsets, &mut registers, space, stack)
                        }
                        _ => Err(End::NoTables),
                    };
                    let stepped = match simulated {
                        Ok(()) | Err(End::OutOfStack) => simulated,
                        Err(_) => arch::guess_caller(&mut registers, was_interrupted, space, &read)
                            .map(|()| guessed = registers.sp() != sp),
                    };
                    stepped.map(|()| walk.guessed_at = walk.guessed_at.or(Some(address)))
                }
            };
            // A signal frame or an expression may lead to another stack. Any other step must move up the stack.
            let may_move_down = registers.sp() == sp || matches!(rule, Rule::Evaluate);
            let advanced = registers.sp() > sp || (may_move_down && registers.pc() != pc);
            match stepped {
                Err(end) => return Walk { end, ..walk },
                Ok(()) if !advanced && !interrupted => return Walk { end: End::BadTables, ..walk },
                Ok(()) => {}
            }
        }
        walk
    }

    /// Applies a simulated rule, if it leads to a return address.
    #[cold]
    fn apply_if_plausible(
        offsets: Offsets,
        registers: &mut Registers,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
    ) -> Result<(), End> {
        let mut caller = *registers;
        let is_return_address = |pc: u64| {
            follows_call(space, pc)
                || arch::is_signal_return(space, pc.wrapping_sub(1))
                || arch::is_first_return_address(space, pc)
        };
        offsets.apply(&mut caller, stack)?;
        if !is_return_address(caller.pc()) {
            return Err(End::NoTables);
        }
        *registers = caller;
        Ok(())
    }

    /// Continues from a frame of `size` bytes whose return address cannot be read, as when the thread
    /// faults on a new page of its stack. Stores nothing unless the frame pointers lead to the root.
    #[cold]
    fn follow_links_from_go_frame(
        &mut self,
        registers: &Registers,
        size: u32,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        store: impl FnMut(u64) -> Option<()>,
    ) -> Option<End> {
        /// A damaged chain of frame pointers can be a cycle.
        const MAX_LINKS: usize = 1024;
        let link = registers.frame_pointer();
        let return_slot = registers.sp().wrapping_add(size.into());
        // On x86-64, the frame pointer is the function's own just below the return address, and still
        // its caller's above that.
        let has_frame = size > 0 && link == return_slot.wrapping_sub(8);
        if !CALL_WRITES_STACK || !(has_frame || link > return_slot) {
            return None;
        }
        let mut links = 0..MAX_LINKS;
        let trial = self.follow_links(link, has_frame, space, stack, |_| links.next().map(drop));
        (trial == End::Root).then(|| self.follow_links(link, has_frame, space, stack, store))
    }

    /// Follows Go's frame pointers from `link` to the root, whichever stacks they are on.
    #[cold]
    fn follow_links(
        &mut self,
        mut link: u64,
        mut has_frame: bool,
        space: &impl AddressSpace,
        stack: &(impl Memory + ?Sized),
        mut store: impl FnMut(u64) -> Option<()>,
    ) -> End {
        loop {
            let on_this_stack = || Some([stack.word(link)?, stack.word(link.wrapping_add(8))?]);
            let Some([next, pc]) = on_this_stack().or_else(|| stack.linked_frame(link)) else {
                return End::OtherStack;
            };
            let call = pc.wrapping_sub(1);
            let Some(rule) = self.rule(space, call, true).filter(|_| space.is_go(call)) else {
                return End::OtherStack;
            };
            // The link has skipped the function that called the switch, but its own caller names it.
            let skipped = (!has_frame).then(|| {
                direct_call_target(space, pc).map_or(UNKNOWN_CALLER, |start| start.wrapping_add(1))
            });
            if skipped.into_iter().chain([pc]).try_for_each(&mut store).is_none() {
                return End::BufferFull;
            }
            has_frame = match rule {
                Rule::Root => return End::Root,
                Rule::Switch { has_frame } => has_frame,
                _ => true,
            };
            link = next;
        }
    }

    /// Returns the [`Step`] with which an [`IncrementalUnwinder`] unwinds the frame of the call at
    /// `address`.
    #[cold]
    pub fn step(&mut self, space: &impl AddressSpace, address: u64) -> Step {
        let plain = |base| Step { offset: 0, base, saved_bp: 0 };
        match self.rule(space, address, true) {
            Some(Rule::Root) => plain(Step::ROOT),
            Some(Rule::Offsets(offsets)) => offsets.step().unwrap_or(plain(Step::OTHER)),
            _ => plain(Step::OTHER),
        }
    }

    /// Whether the code at `address` is where threads start.
    pub fn is_root(&mut self, space: &impl AddressSpace, address: u64) -> bool {
        matches!(self.rule(space, address, true), Some(Rule::Root))
    }

    /// Looks up the rule for `address`, or returns `None` if no code is mapped there. That result
    /// is not cached, since code may be mapped there later.
    #[inline]
    fn rule(&mut self, space: &impl AddressSpace, address: u64, is_call: bool) -> Option<Rule> {
        let CodeKey { body, position } = space.key(address);
        let hash = (position ^ u64::from(body) << 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40;
        let slot = self.cache.get_mut(hash as usize % SLOTS)?;
        // The last byte of a call is never the start of an instruction, so `is_call` is not in the key.
        if slot.position != position || slot.body != body {
            let rule = Rule::at(space, address, is_call, &mut self.scratch)?;
            *slot = CacheEntry { position, body, rule };
        }
        Some(slot.rule)
    }

    /// Unwinds one frame with the full evaluator, and returns whether it was a signal frame.
    #[cold]
    fn evaluate(
        &mut self,
        space: &impl AddressSpace,
        address: u64,
        registers: &mut Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<bool, End> {
        let CodeInfo::HasEntry(entry, address) = space.place(address) else {
            return Err(End::BadTables);
        };
        evaluate::step(&entry, address, &mut self.scratch, registers, read)?;
        Ok(entry.is_signal_frame())
    }
}
