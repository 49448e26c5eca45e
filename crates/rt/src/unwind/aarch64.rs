//! AArch64: its registers, and what its machine code gives away where unwind tables are missing.

use gimli::{AArch64, Register};

use super::{AddressSpace, End, Memory};

/// Whether a call puts its return address on the stack, and not in a register.
pub const CALL_WRITES_STACK: bool = false;

/// A distance within a frame. Registers are saved at its far end.
pub(super) type Words = i16;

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
    /// Which of its registers perf events are to give.
    pub const KERNELS_MASK: u64 = (1 << 33) - 1;
    /// The places of those.
    pub const KERNELS_ORDER: core::ops::Range<usize> = 0..33;

    /// Those of the function that it is inlined into, as far as unwind tables rely on them.
    #[inline(always)]
    pub fn here() -> Self {
        let mut all = Self::default();
        // SAFETY: it only copies registers, to places within the array.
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

    /// Those of a thread that is blocked in the kernel, which tells only these. `arguments` are its
    /// system call's.
    pub fn blocked(pc: u64, sp: u64, frame_pointer: u64, arguments: [u64; 6]) -> Self {
        let mut registers = Self::default();
        registers.0.iter_mut().zip(arguments).for_each(|(place, value)| *place = value);
        registers.set(FRAME_POINTER, frame_pointer);
        registers.return_to(pc, sp);
        registers
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.0[31]
    }

    #[inline]
    pub(super) fn frame_pointer(&self) -> u64 {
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

    /// The link register is spent by this, so a caller that has not saved it ends the walk.
    #[inline]
    pub(super) fn return_to(&mut self, pc: u64, sp: u64) {
        (self.0[32], self.0[31], self.0[30]) = (unsigned(pc), sp, 0);
    }

    /// Some compilers do not tell the tables when an epilogue loads a register. A slot below the
    /// stack pointer has been given up, and the register itself has the caller's value again.
    #[inline]
    pub(super) fn still_holds(&self, slot: u64) -> bool {
        slot >= self.sp()
    }

    fn return_by_link(&mut self) -> Result<(), End> {
        self.return_to(self.0[30], self.sp());
        Ok(())
    }
}

/// Takes the signature off a return address. Only the processor knows which bits that has.
#[inline]
fn unsigned(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes one register, and does nothing where addresses are never signed.
    unsafe {
        core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

fn instruction(space: &impl AddressSpace, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(space.code(address..address.wrapping_add(4))?.try_into().ok()?))
}

/// Whether `address` is just before or in `mov x8, #139; svc #0`. The kernel has no tables for it.
pub(super) fn is_signal_return(space: &impl AddressSpace, address: u64) -> bool {
    const CODE: &[u8] = b"\x68\x11\x80\xD2\x01\x00\x00\xD4";
    let start = address.wrapping_add(1) & !3;
    [start, start.wrapping_sub(4)]
        .into_iter()
        .any(|at| space.code(at..at.wrapping_add(8)) == Some(CODE))
}

#[cold]
pub(super) fn leave_signal_frame(
    registers: &mut Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    // Past the `siginfo_t`, the start of the `ucontext_t`, and the address of the fault.
    let saved = registers.sp().wrapping_add(128 + 176 + 8);
    for (index, register) in (0..).zip(&mut registers.0) {
        *register = read(saved.wrapping_add(8 * index)).ok_or(End::OutOfStack)?;
    }
    Ok(())
}

/// Whether the code at `address` is on its way to `br x17`, as a linker's stub is.
pub fn is_stub(space: &impl AddressSpace, address: u64) -> bool {
    (0..5).any(|ahead| instruction(space, address.wrapping_add(4 * ahead)) == Some(0xD61F_0220))
}

/// Steps out of a frame of `size` bytes, which has its return address at the bottom, as Go's do.
#[inline]
pub(super) fn leave_sized(
    registers: &mut Registers,
    size: u32,
    stack: &(impl Memory + ?Sized),
) -> Result<(), End> {
    if size == 0 {
        return registers.return_by_link();
    }
    let pc = stack.return_address(registers.sp()).ok_or(End::OutOfStack)?;
    registers.return_to(pc, registers.sp().wrapping_add(size.into()));
    Ok(())
}

/// Steps out of a PLT stub. Only the one that binds the others pushes anything.
#[cold]
pub(super) fn leave_stub(
    registers: &mut Registers,
    space: &impl AddressSpace,
    _: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const PUSH_X16_X30: u32 = 0xA9BF_7BF0;
    let behind = |count: u64| instruction(space, registers.pc().wrapping_sub(4 * count));
    if (1..5).any(|count| behind(count) == Some(PUSH_X16_X30)) {
        registers.set(SP, registers.sp().wrapping_add(16));
    }
    registers.return_by_link()
}

/// Steps out of a function that has no unwind entry. Following a frame pointer that the function
/// did not set would skip its caller, so its code is checked where its start is known.
///
/// A frame pointer does not tell where its frame ends, so the stack pointer may then be too low.
#[cold]
pub(super) fn guess(
    registers: &mut Registers,
    interrupted: bool,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const LONGEST_PROLOGUE: u64 = 4096;
    let pushes_pair_or_returns = |it: u32| it & 0xFFC0_7FFF == 0xA980_7BFD || it == 0xD65F_03C0;
    let sets_frame_pointer = |it: u32| it & 0xFFC0_03FF == 0x9100_03FD;
    // `sub sp, sp, #n`, and the stores of a pair and of one register that move it first.
    let lowers_sp = |it: u32| {
        it & 0xFF80_03FF == 0xD100_03FF
            || it & 0x3BC0_03E0 == 0x2980_03E0
            || it & 0x3B20_0FE0 == 0x3800_0FE0
    };

    let pc = registers.pc();
    if interrupted && instruction(space, pc).is_some_and(pushes_pair_or_returns) {
        return registers.return_by_link();
    }
    let start = space.function_start(pc.wrapping_sub(u64::from(!interrupted)));
    let so_far =
        start.and_then(|start| space.code(start..pc.min(start.saturating_add(LONGEST_PROLOGUE))));
    match so_far.map(|code| code.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it))) {
        Some(mut code) if !code.clone().any(sets_frame_pointer) => {
            if !interrupted || code.any(lowers_sp) {
                return Err(End::NoTables);
            }
            registers.return_by_link()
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
    // Generated code cannot be read. A saved frame pointer that continues the chain vouches for it.
    let chained = callers_frame == 0 || (callers_frame > frame && read(callers_frame).is_some());
    if pc == 0 || !(chained || follows_call(space, unsigned(pc))) {
        return Err(End::NoTables);
    }
    registers.set(FRAME_POINTER, callers_frame);
    registers.return_to(pc, frame.wrapping_add(16));
    Ok(())
}

/// Whether the instruction before `address` is a call: `bl`, `blr`, or `blr` to a signed address.
pub fn follows_call(space: &impl AddressSpace, address: u64) -> bool {
    instruction(space, address.wrapping_sub(4)).is_some_and(|it| {
        it >> 26 == 0x25 || it & 0xFFFF_FC1F == 0xD63F_0000 || it & 0xFEFF_F800 == 0xD63F_0800
    })
}

/// Where the instruction before `address` goes, if it is a direct call.
pub fn called_address(space: &impl AddressSpace, address: u64) -> Option<u64> {
    let call = address.wrapping_sub(4);
    let code = instruction(space, call).filter(|it| it >> 26 == 0x25)?;
    Some(call.wrapping_add_signed(((code << 6) as i32 >> 4).into()))
}

/// How far below its frame pointer a prologue seems to put the stack pointer. This follows no
/// branches, so the result must be checked.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let mut code = code.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
    let operand = |it: u32| u64::from(it >> 10 & 0xFFF) << (12 * (it >> 22 & 1));
    let above = operand(code.find(|it| it & 0xFFC0_03FF == 0x9100_03FD)?);
    Some(above + code.filter(|it| it & 0xFF80_03FF == 0xD100_03FF).map(operand).sum::<u64>())
}
