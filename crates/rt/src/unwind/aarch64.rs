//! The registers of AArch64, and heuristics that inspect its machine code where unwind tables are
//! missing.

use gimli::{AArch64, Register};

use super::{AddressSpace, End, Memory};

/// Whether a call puts its return address on the stack, and not in a register.
pub const CALL_WRITES_STACK: bool = false;

/// A distance in words from the canonical frame address. The type is wide because registers are
/// saved at the far end of a frame.
pub(super) type WordOffset = i16;

pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
pub(super) const SP: Register = AArch64::SP;
pub(super) const FRAME_POINTER: Register = AArch64::X29;
pub(super) const RETURN_ADDRESS: Register = AArch64::X30;
pub(super) const CALLEE_SAVED: [Register; 11] = {
    use AArch64 as A;
    [A::X19, A::X20, A::X21, A::X22, A::X23, A::X24, A::X25, A::X26, A::X27, A::X28, A::X29]
};

/// The general registers in DWARF's order, which is the kernel's too: x0 to x30, sp, pc.
#[derive(Clone, Copy, Debug)]
pub struct Registers(pub [u64; 33]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; 33])
    }
}

impl Registers {
    /// The registers to request in `sample_regs_user`.
    pub const PERF_REGS_MASK: u64 = (1 << 33) - 1;
    /// The DWARF number of each register, in the order in which a perf sample lists them.
    pub const PERF_TO_DWARF: core::ops::Range<usize> = 0..33;

    /// Captures the registers that unwinding needs, in the function that this is inlined into.
    #[inline(always)]
    pub fn current() -> Self {
        let mut all = Self::default();
        // SAFETY: the assembly only stores registers, within the bounds of the array.
        unsafe {
            core::arch::asm!(
                "stp x19, x20, [x0, #8 * 19]",
                "stp x21, x22, [x0, #8 * 21]",
                "stp x23, x24, [x0, #8 * 23]",
                "stp x25, x26, [x0, #8 * 25]",
                "stp x27, x28, [x0, #8 * 27]",
                "stp x29, x30, [x0, #8 * 29]",
                "mov x1, sp",
                "adr x2, .",
                "stp x1, x2, [x0, #8 * 31]",
                in("x0") all.0.as_mut_ptr(),
                out("x1") _,
                out("x2") _,
                options(preserves_flags),
            );
        }
        all
    }

    /// The program counter.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.0[32]
    }

    /// The registers of a thread that is blocked in a system call with `arguments`. The kernel
    /// reveals only these values.
    pub fn from_blocked_syscall(pc: u64, sp: u64, frame_pointer: u64, arguments: [u64; 6]) -> Self {
        let mut registers = Self::default();
        for (register, value) in registers.0.iter_mut().zip(arguments) {
            *register = value;
        }
        registers.set(FRAME_POINTER, frame_pointer);
        registers.return_to(pc, sp);
        registers
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.0[31]
    }

    /// The register that serves as the frame pointer.
    #[inline]
    pub fn frame_pointer(&self) -> u64 {
        self.0[29]
    }

    #[inline]
    pub(super) fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    #[inline]
    pub(super) fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    /// Moves to the caller's frame. This clears the link register, so the walk ends at a caller
    /// that has not saved it.
    #[inline]
    pub(super) fn return_to(&mut self, pc: u64, sp: u64) {
        self.0[32] = strip_signature(pc);
        self.0[31] = sp;
        self.0[30] = 0;
    }

    /// Whether a register's save slot is still valid. Some compilers do not record in the unwind
    /// tables that an epilogue has restored a register. A slot below the stack pointer has been
    /// released, and the register itself has the caller's value again.
    #[inline]
    pub(super) fn is_slot_valid(&self, slot: u64) -> bool {
        slot >= self.sp()
    }

    fn return_to_link_register(&mut self) -> Result<(), End> {
        self.return_to(self.0[30], self.sp());
        Ok(())
    }
}

/// Removes the pointer authentication code from a return address. Only the processor knows which
/// bits hold that code.
#[inline]
fn strip_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes one register, and does nothing where addresses are never signed.
    unsafe {
        core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

fn instruction(space: &impl AddressSpace, address: u64) -> Option<u32> {
    space.code_at(address).map(u32::from_le_bytes)
}

/// Whether `address` is in or just before the signal trampoline, `mov x8, #139; svc #0`. The kernel
/// provides no unwind tables for it.
pub(super) fn is_signal_return(space: &impl AddressSpace, address: u64) -> bool {
    const CODE: &[u8] = b"\x68\x11\x80\xD2\x01\x00\x00\xD4";
    let start = address.wrapping_add(1) & !3;
    [start, start.wrapping_sub(4)]
        .into_iter()
        .any(|at| space.code(at..at.wrapping_add(8)) == Some(CODE))
}

#[cold]
pub(super) fn step_out_of_signal_frame(
    registers: &mut Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    // The registers follow the `siginfo_t`, the start of the `ucontext_t`, and the fault address.
    let saved = registers.sp().wrapping_add(128 + 176 + 8);
    for (index, register) in (0..).zip(&mut registers.0) {
        *register = read(saved.wrapping_add(8 * index)).ok_or(End::OutOfStack)?;
    }
    Ok(())
}

/// Always false, because simulated rules are not used here.
pub(super) fn is_first_return_address(_: &impl AddressSpace, _: u64) -> bool {
    false
}

/// Whether `br x17` follows within a few instructions of `address`, as in a linker stub.
pub fn is_stub(space: &impl AddressSpace, address: u64) -> bool {
    (0..5).any(|ahead| instruction(space, address.wrapping_add(4 * ahead)) == Some(0xD61F_0220))
}

/// Steps out of a frame of `size` bytes, which has its return address at the bottom, as Go's do.
#[inline]
pub(super) fn step_out_of_fixed_frame(
    registers: &mut Registers,
    size: u32,
    _: bool,
    stack: &(impl Memory + ?Sized),
) -> Result<(), End> {
    if size == 0 {
        return registers.return_to_link_register();
    }
    let pc = stack.return_address(registers.sp()).ok_or(End::OutOfStack)?;
    registers.return_to(pc, registers.sp().wrapping_add(size.into()));
    Ok(())
}

/// Steps out of a PLT stub. Only the stub that calls the lazy binder pushes anything.
#[cold]
pub(super) fn step_out_of_stub(
    registers: &mut Registers,
    space: &impl AddressSpace,
    _: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const PUSH_X16_X30: u32 = 0xA9BF_7BF0;
    let behind = |count: u64| instruction(space, registers.pc().wrapping_sub(4 * count));
    if (1..5).any(|count| behind(count) == Some(PUSH_X16_X30)) {
        registers.set(SP, registers.sp().wrapping_add(16));
    }
    registers.return_to_link_register()
}

/// Steps out of a function that has no unwind entry. Following a frame pointer that the function
/// did not set would skip its caller, so the prologue is checked first if the function's start is
/// known.
///
/// A frame pointer does not reveal where its frame ends, so the resulting stack pointer may be too
/// low.
#[cold]
pub(super) fn guess_caller(
    registers: &mut Registers,
    interrupted: bool,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const MAX_PROLOGUE_LEN: u64 = 4096;
    let pushes_pair_or_returns =
        |word: u32| word & 0xFFC0_7FFF == 0xA980_7BFD || word == 0xD65F_03C0;
    let sets_frame_pointer = |word: u32| word & 0xFFC0_03FF == 0x9100_03FD;
    // These are `sub sp, sp, #n`, and the pre-indexed stores of a pair and of one register.
    let lowers_sp = |word: u32| {
        word & 0xFF80_03FF == 0xD100_03FF
            || word & 0x3BC0_03E0 == 0x2980_03E0
            || word & 0x3B20_0FE0 == 0x3800_0FE0
    };

    let pc = registers.pc();
    if interrupted && instruction(space, pc).is_some_and(pushes_pair_or_returns) {
        return registers.return_to_link_register();
    }
    let start = space.function_start(pc.wrapping_sub(u64::from(!interrupted)));
    let prologue =
        start.and_then(|start| space.code(start..pc.min(start.saturating_add(MAX_PROLOGUE_LEN))));
    match prologue.map(|code| code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes))) {
        Some(mut code) if !code.clone().any(sets_frame_pointer) => {
            if !interrupted || code.any(lowers_sp) {
                return Err(End::NoTables);
            }
            registers.return_to_link_register()
        }
        _ => follow_frame_pointer(registers, space, read),
    }
}

fn follow_frame_pointer(
    registers: &mut Registers,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    let frame = registers.frame_pointer();
    if frame < registers.sp() || !frame.is_multiple_of(8) {
        return Err(End::NoTables);
    }
    let (Some(callers_frame), Some(pc)) = (read(frame), read(frame.wrapping_add(8))) else {
        return Err(End::NoTables);
    };
    // JIT code cannot be read, so a return address is also accepted if the saved frame pointer
    // continues the chain.
    let chained = callers_frame == 0 || (callers_frame > frame && read(callers_frame).is_some());
    if pc == 0 || !(chained || follows_call(space, strip_signature(pc))) {
        return Err(End::NoTables);
    }
    registers.set(FRAME_POINTER, callers_frame);
    registers.return_to(pc, frame.wrapping_add(16));
    Ok(())
}

/// Whether the instruction before `address` is a call: `bl`, `blr`, or `blr` to a signed address.
pub fn follows_call(space: &impl AddressSpace, address: u64) -> bool {
    instruction(space, address.wrapping_sub(4)).is_some_and(|word| {
        word >> 26 == 0x25 || word & 0xFFFF_FC1F == 0xD63F_0000 || word & 0xFEFF_F800 == 0xD63F_0800
    })
}

/// The target of the instruction before `address`, if that instruction is a direct call.
pub fn direct_call_target(space: &impl AddressSpace, address: u64) -> Option<u64> {
    let call = address.wrapping_sub(4);
    let code = instruction(space, call).filter(|word| word >> 26 == 0x25)?;
    Some(call.wrapping_add_signed(((code << 6) as i32 >> 4).into()))
}

/// Estimates how far below the frame pointer a prologue puts the stack pointer. The function
/// follows no branches, so the caller must check the result.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let mut code = code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
    let operand = |word: u32| u64::from(word >> 10 & 0xFFF) << (12 * (word >> 22 & 1));
    let above = operand(code.find(|word| word & 0xFFC0_03FF == 0x9100_03FD)?);
    Some(above + code.filter(|word| word & 0xFF80_03FF == 0xD100_03FF).map(operand).sum::<u64>())
}
