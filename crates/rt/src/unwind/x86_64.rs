//! x86-64: its registers, and what its machine code gives away where unwind tables are missing.

use gimli::{Register, X86_64};

use super::{AddressSpace, End, Memory};

/// Whether a call puts its return address on the stack, and not in a register.
pub const CALL_WRITES_STACK: bool = true;

/// A distance within a frame.
pub(super) type Words = i8;

pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub(super) const SP: Register = X86_64::RSP;
pub(super) const FRAME_POINTER: Register = X86_64::RBP;
pub(super) const RETURN_ADDRESS: Register = X86_64::RA;
pub(super) const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// The general registers in DWARF's order: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers(pub [u64; 17]);

impl Registers {
    /// Which of its registers perf events are to give: ax, bx, cx, dx, si, di, bp, sp, ip, r8 to r15.
    pub const KERNELS_MASK: u64 = 0xFF_01FF;
    /// The places of those.
    pub const KERNELS_ORDER: [usize; 17] =
        [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

    /// Those of the function that it is inlined into, as far as unwind tables rely on them.
    #[inline(always)]
    pub fn here() -> Self {
        let mut all = [0; 17];
        // SAFETY: it only copies registers.
        unsafe {
            core::arch::asm!(
                "mov rax, rbx",
                "mov rcx, rbp",
                "mov rdx, rsp",
                "mov rsi, r12",
                "mov rdi, r13",
                "mov r8, r14",
                "mov r9, r15",
                "lea r10, [rip]",
                out("rax") all[3],
                out("rcx") all[6],
                out("rdx") all[7],
                out("rsi") all[12],
                out("rdi") all[13],
                out("r8") all[14],
                out("r9") all[15],
                out("r10") all[16],
                options(preserves_flags),
            );
        }
        Self(all)
    }

    /// The instruction pointer.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.0[16]
    }

    /// Those of a thread that is blocked in the kernel, which tells only these. `arguments` are its
    /// system call's.
    pub fn blocked(pc: u64, sp: u64, frame_pointer: u64, arguments: [u64; 6]) -> Self {
        let mut registers = Self::default();
        let places = [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::R10, X86_64::R8, X86_64::R9];
        places.into_iter().zip(arguments).for_each(|(place, value)| registers.set(place, value));
        registers.set(FRAME_POINTER, frame_pointer);
        registers.return_to(pc, sp);
        registers
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.0[7]
    }

    #[inline]
    pub(super) fn frame_pointer(&self) -> u64 {
        self.0[6]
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

    #[inline]
    pub(super) fn return_to(&mut self, pc: u64, sp: u64) {
        (self.0[16], self.0[7]) = (pc, sp);
    }

    /// Compilers do not tell the tables when an epilogue pops a register. A slot below the stack
    /// pointer has been popped, and the register itself has the caller's value again.
    #[inline]
    pub(super) fn still_holds(&self, slot: u64) -> bool {
        slot >= self.sp()
    }
}

/// Never, since the C library has tables for that code.
pub(super) fn is_signal_return(_: &impl AddressSpace, _: u64) -> bool {
    false
}

pub(super) fn leave_signal_frame(
    _: &mut Registers,
    _: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    Err(End::NoTables)
}

/// Whether the code at `address` jumps through a slot, as a linker's stub does.
pub fn is_stub(space: &impl AddressSpace, address: u64) -> bool {
    space.code(address..address.wrapping_add(2)) == Some(b"\xFF\x25")
}

/// Steps out of a frame of `size` bytes. If it has set the frame pointer, its caller's is at its top.
#[inline]
pub(super) fn leave_sized(
    registers: &mut Registers,
    size: u32,
    stack: &(impl Memory + ?Sized),
) -> Result<(), End> {
    let slot = registers.sp().wrapping_add(size.into());
    let pc = stack.return_address(slot).ok_or(End::OutOfStack)?;
    if size > 0 && registers.frame_pointer() == slot.wrapping_sub(8) {
        registers.set(FRAME_POINTER, stack.word(registers.frame_pointer()).ok_or(End::OutOfStack)?);
    }
    registers.return_to(pc, slot.wrapping_add(8));
    Ok(())
}

/// Steps out of a PLT stub, which has pushed up to two words that are not code addresses.
#[cold]
pub(super) fn leave_stub(
    registers: &mut Registers,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    (0..3).find_map(|pushed| pop_return(registers, pushed, space, read)).ok_or(End::NoTables)
}

/// Steps out of a function that has no unwind entry. Following a frame pointer that the function
/// did not set would skip its caller, so its code is checked where its start is known.
#[cold]
pub(super) fn guess(
    registers: &mut Registers,
    interrupted: bool,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const PUSH_RBP_OR_RET: [&[u8]; 3] = [b"\x55\x48\x89\xE5", b"\xF3\x0F\x1E\xFA\x55", b"\xC3"];
    // `mov %rsp,%rbp` in its two encodings, and the `lea` that Go uses.
    const SETS_RBP: [&[u8]; 4] =
        [b"\x48\x89\xE5", b"\x48\x8B\xEC", b"\x48\x8D\x6C\x24", b"\x48\x8D\xAC\x24"];
    const LOWERS_RSP: [&[u8]; 2] = [b"\x48\x83\xEC", b"\x48\x81\xEC"];
    const LONGEST_PROLOGUE: u64 = 4096;

    let pc = registers.pc();
    let next_is = |code: &&[u8]| space.code(pc..pc.wrapping_add(code.len() as u64)) == Some(code);
    if interrupted && PUSH_RBP_OR_RET.iter().any(next_is) {
        return pop_return(registers, 0, space, read).ok_or(End::NoTables);
    }
    // glibc's tables end before the system call in `clone`, since the new thread has no caller.
    const CLONE_RETURNS: &[u8] = b"\x0F\x05\x48\x85\xC0\x7C";
    if interrupted && space.code(pc.wrapping_sub(2)..pc.wrapping_add(4)) == Some(CLONE_RETURNS) {
        let is_new_thread = registers.get(X86_64::RAX) == Some(0);
        let step = if is_new_thread { None } else { pop_return(registers, 0, space, read) };
        return step.ok_or(if is_new_thread { End::Root } else { End::NoTables });
    }
    let start = space.function_start(pc.wrapping_sub(u64::from(!interrupted)));
    let so_far =
        start.and_then(|start| space.code(start..pc.min(start.saturating_add(LONGEST_PROLOGUE))));
    let has = |code: &[u8], any: &[&[u8]]| {
        any.iter().any(|wanted| code.windows(wanted.len()).any(|window| window == *wanted))
    };
    match so_far {
        Some(code) if !has(code, &SETS_RBP) => {
            // Locals may hold stale return addresses, so only a function without any is safe.
            if !interrupted || has(code, &LOWERS_RSP) {
                return Err(End::NoTables);
            }
            let pushed_rbp = read(registers.sp()) == Some(registers.frame_pointer());
            pop_return(registers, pushed_rbp.into(), space, read).ok_or(End::NoTables)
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
    // Generated code cannot be read, and the kernel and runtimes plant return addresses that follow
    // no call. A saved frame pointer that continues the chain vouches for those.
    let chained = callers_frame == 0 || (callers_frame > frame && read(callers_frame).is_some());
    if pc == 0 || !(chained || follows_call(space, pc)) {
        return Err(End::NoTables);
    }
    registers.set(X86_64::RBP, callers_frame);
    registers.return_to(pc, frame.wrapping_add(16));
    Ok(())
}

/// Returns to the address `pushed` words above the stack pointer, if a call could have left it.
fn pop_return(
    registers: &mut Registers,
    pushed: u64,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<()> {
    let slot = registers.sp().wrapping_add(8 * pushed);
    let pc = read(slot).filter(|&pc| follows_call(space, pc))?;
    registers.return_to(pc, slot.wrapping_add(8));
    Some(())
}

/// Whether the instruction before `address` is a call.
pub fn follows_call(space: &impl AddressSpace, address: u64) -> bool {
    let Some(&[a, b, c, d, e, f, g]) = space.code(address.wrapping_sub(7)..address) else {
        return false;
    };
    // An indirect call is 0xFF, a byte with 2 in its middle three bits, and up to five more.
    let indirect = |(opcode, mode): (u8, u8)| opcode == 0xFF && mode & 0x38 == 0x10;
    c == 0xE8 || [(a, b), (b, c), (d, e), (e, f), (f, g)].into_iter().any(indirect)
}

/// Where the instruction before `address` goes, if it is a direct call.
pub fn called_address(space: &impl AddressSpace, address: u64) -> Option<u64> {
    let &[0xE8, a, b, c, d] = space.code(address.wrapping_sub(5)..address)? else { return None };
    Some(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

/// How far below its frame pointer a prologue seems to put the stack pointer. This decodes no whole
/// instructions, so the result must be checked.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let start = code.windows(3).position(|it| matches!(it, b"\x48\x89\xE5" | b"\x48\x8B\xEC"))?;
    let (mut rest, mut size) = (code.get(start + 3..)?, 0);
    loop {
        let (pushed, len) = match *rest {
            [0x41, 0x54..=0x57, ..] => (8, 2),
            [0x50 | 0x53, ..] => (8, 1),
            [0x48, 0x83, 0xEC, bytes, ..] => return Some(size + u64::from(bytes)),
            [0x48, 0x83, 0xC4, 0x80, ..] => return Some(size + 0x80),
            [0x48, 0x81, 0xEC, a, b, c, d, ..] => {
                return Some(size + u64::from(u32::from_le_bytes([a, b, c, d])));
            }
            // Compilers put moves between registers among the pushes.
            [0x40..=0x4F, 0x31 | 0x63 | 0x89 | 0x8B, 0xC0..=0xFF, ..] => (0, 3),
            [0x31 | 0x89 | 0x8B, 0xC0..=0xFF, ..] => (0, 2),
            [0xB8..=0xBF, _, _, _, _, ..] => (0, 5),
            [0x48 | 0x4C, 0x8D, mode, ..] if mode & 0xC7 == 0x05 => (0, 7),
            _ => return Some(size),
        };
        size += pushed;
        rest = rest.get(len..)?;
    }
}
