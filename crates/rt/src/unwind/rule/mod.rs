//! Compact unwind rules, which can express nearly every row of an unwind table.

#[cfg(target_arch = "x86_64")]
mod simulate;

use gimli::{CfaRule, RegisterRule};

use super::storage::{Row, Scratch};
use super::{AddressSpace, CodeInfo, End, Memory, Registers, Step, arch};

/// How to unwind from one address to its caller.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// The function has no caller.
    Root,
    Offsets(Offsets),
    /// The row needs the full evaluator.
    Evaluate,
    /// The code that a signal handler returns to, where no table describes it.
    SignalReturn,
    /// The frame has a fixed size in bytes.
    Sized(u32),
    /// The same for Go, which saves the frame pointer at the top of each frame that makes a call.
    GoFrame(u32),
    /// Go may have moved to another stack, so only the frame pointer leads on. `has_frame` says whether the
    /// function has set it. If not, it still belongs to the function's caller.
    Switch {
        has_frame: bool,
    },
    /// The rule comes from the machine code, so its result must be checked.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Simulated(Offsets),
    Stub,
    /// The code has no usable unwind tables, so its caller is guessed from the frame pointer.
    Guess,
}

/// A rule in which the canonical frame address (CFA) is the register `base` plus `offset`, and each
/// saved register lies at a fixed distance from the CFA. Distances are in words; 0 means that the
/// register is not saved.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    offset: i32,
    base: u8,
    return_address: arch::WordOffset,
    saved: [arch::WordOffset; arch::CALLEE_SAVED.len()],
}

impl Rule {
    /// `is_call` says that `address` is the last byte of a call, and not an interrupted instruction.
    #[cold]
    pub(super) fn at(
        space: &impl AddressSpace,
        address: u64,
        is_call: bool,
        scratch: &mut Scratch,
    ) -> Option<Self> {
        Some(match space.place(address) {
            CodeInfo::Unmapped => return None,
            _ if arch::is_signal_return(space, address) => Self::SignalReturn,
            CodeInfo::FixedFrame(size) => Self::Sized(size),
            CodeInfo::Stub => Self::Stub,
            CodeInfo::EntryPoint => Self::Root,
            CodeInfo::GoFrame(size) => Self::GoFrame(size),
            CodeInfo::GoSwitch { has_frame } => Self::Switch { has_frame },
            CodeInfo::NoUnwindInfo => {
                Self::from_code(space, address, is_call).unwrap_or(Self::Guess)
            }
            CodeInfo::HasEntry(entry, _) if entry.is_signal_frame() => Self::Evaluate,
            CodeInfo::HasEntry(entry, address) => match entry.row(address, scratch) {
                None => Self::Guess,
                Some(_) if entry.return_register() != arch::RETURN_ADDRESS => Self::Evaluate,
                Some(row) => match row.register(arch::RETURN_ADDRESS) {
                    Some(RegisterRule::Undefined) => Self::Root,
                    None if arch::CALL_WRITES_STACK => Self::Root,
                    _ => Offsets::from_row(row).map_or(Self::Evaluate, Self::Offsets),
                },
            },
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn from_code(space: &impl AddressSpace, address: u64, is_call: bool) -> Option<Self> {
        let pc = address.wrapping_add(is_call.into());
        if is_call && arch::is_first_return_address(space, pc) {
            return Some(Self::Root);
        }
        if !is_call && arch::follows_clone(space, pc) {
            return None;
        }
        simulate::rule(space, pc, is_call)
    }

    /// The ABI of AArch64 asks for frame pointers, so those are followed instead.
    #[cfg(not(target_arch = "x86_64"))]
    fn from_code(_: &impl AddressSpace, _: u64, _: bool) -> Option<Self> {
        None
    }
}

impl Offsets {
    /// A rule for a frame that has its return address at its top.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn new(
        base: gimli::Register,
        offset: i32,
        saved: [arch::WordOffset; arch::CALLEE_SAVED.len()],
    ) -> Self {
        Self { offset, base: base.0 as u8, return_address: -1, saved }
    }

    fn from_row(row: &Row) -> Option<Self> {
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let distance = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
            Some(RegisterRule::Offset(bytes)) if bytes != 0 && bytes % 8 == 0 => {
                arch::WordOffset::try_from(bytes / 8).ok()
            }
            Some(_) => None,
        };
        let mut saved = [0; arch::CALLEE_SAVED.len()];
        for (slot, register) in saved.iter_mut().zip(arch::CALLEE_SAVED) {
            *slot = distance(register)?;
        }
        row.register(arch::SP).is_none().then_some(Self {
            offset: offset.try_into().ok()?,
            base: register.0.try_into().ok()?,
            return_address: distance(arch::RETURN_ADDRESS)
                .filter(|&words| words != 0 || !arch::CALL_WRITES_STACK)?,
            saved,
        })
    }

    /// Converts the rule for the incremental unwinder, if it is simple enough.
    pub(super) fn step(self) -> Option<Step> {
        let base = match gimli::Register(self.base.into()) {
            arch::SP => Step::SP,
            arch::FRAME_POINTER => Step::BP,
            _ => return None,
        };
        let saved_bp = i64::from(self.saved_frame_pointer()?).try_into().ok()?;
        (arch::CALL_WRITES_STACK && self.return_address == -1).then_some(Step {
            offset: self.offset,
            base,
            saved_bp,
        })
    }

    fn saved_frame_pointer(self) -> Option<arch::WordOffset> {
        let mut saved = self.saved.into_iter().zip(arch::CALLEE_SAVED);
        saved.find(|&(_, register)| register == arch::FRAME_POINTER).map(|(words, _)| words)
    }

    #[inline]
    pub(super) fn apply(
        self,
        registers: &mut Registers,
        stack: &(impl Memory + ?Sized),
    ) -> Result<(), End> {
        let base = registers.get(gimli::Register(self.base.into())).ok_or(End::BadTables)?;
        let cfa = base.wrapping_add_signed(self.offset.into());
        self.restore_caller(cfa, registers, stack).map_err(|end| {
            // A call pushes its return address, so a valid rule puts the CFA above the stack pointer.
            let is_from_sp = u16::from(self.base) == arch::SP.0;
            if arch::CALL_WRITES_STACK && is_from_sp && self.offset <= 0 {
                End::BadTables
            } else {
                end
            }
        })
    }

    /// Applies the rule when only the frame pointer is reliable. The frame pointer points at the
    /// slot that holds its previous value, which locates the CFA.
    #[cold]
    pub(super) fn apply_by_frame_pointer(
        self,
        registers: &mut Registers,
        stack: &(impl Memory + ?Sized),
    ) -> Result<(), End> {
        let words =
            self.saved_frame_pointer().filter(|&words| words != 0).ok_or(End::NoFramePointer)?;
        let cfa = registers.frame_pointer().wrapping_add_signed(-8 * i64::from(words));
        self.restore_caller(cfa, registers, stack)
    }

    #[inline(always)]
    fn restore_caller(
        self,
        cfa: u64,
        registers: &mut Registers,
        stack: &(impl Memory + ?Sized),
    ) -> Result<(), End> {
        let slot = |words: arch::WordOffset| cfa.wrapping_add_signed(8 * i64::from(words));
        let is_saved =
            |words, registers: &Registers| words != 0 && registers.is_slot_valid(slot(words));
        let return_address = if arch::CALL_WRITES_STACK || is_saved(self.return_address, registers)
        {
            stack.return_address(slot(self.return_address)).ok_or(End::OutOfStack)?
        } else {
            registers.get(arch::RETURN_ADDRESS).ok_or(End::BadTables)?
        };
        for (words, register) in self.saved.into_iter().zip(arch::CALLEE_SAVED) {
            if is_saved(words, registers) {
                registers.set(register, stack.word(slot(words)).ok_or(End::OutOfStack)?);
            }
        }
        registers.return_to(return_address, cfa);
        Ok(())
    }
}
