//! The registers of x86-64, and heuristics that inspect its machine code where unwind tables are
//! missing.

use gimli::{Register, X86_64};

use super::{AddressSpace, End, Memory};

/// Whether a call puts its return address on the stack, and not in a register.
pub const CALL_WRITES_STACK: bool = true;

/// A distance in words from the canonical frame address.
pub(super) type WordOffset = i8;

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
    /// The registers to request in `sample_regs_user`: ax, bx, cx, dx, si, di, bp, sp, ip, r8 to
    /// r15.
    pub const PERF_REGS_MASK: u64 = 0xFF_01FF;
    /// The DWARF number of each register, in the order in which a perf sample lists them.
    pub const PERF_TO_DWARF: [usize; 17] =
        [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

    /// Captures the registers that unwinding needs, in the function that this is inlined into.
    #[inline(always)]
    pub fn current() -> Self {
        let mut all = [0; 17];
        // SAFETY: the assembly only copies registers to its declared outputs.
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

    /// The registers of a thread that is blocked in a system call with `arguments`. The kernel
    /// reveals only these values.
    pub fn from_blocked_syscall(pc: u64, sp: u64, frame_pointer: u64, arguments: [u64; 6]) -> Self {
        let mut registers = Self::default();
        let argument_registers =
            [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::R10, X86_64::R8, X86_64::R9];
        for (register, value) in argument_registers.into_iter().zip(arguments) {
            registers.set(register, value);
        }
        registers.set(FRAME_POINTER, frame_pointer);
        registers.return_to(pc, sp);
        registers
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.0[7]
    }

    /// The register that serves as the frame pointer.
    #[inline]
    pub fn frame_pointer(&self) -> u64 {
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
        self.0[16] = pc;
        self.0[7] = sp;
    }

    /// Whether a register's save slot is still valid. Compilers do not record in the unwind tables
    /// that an epilogue has popped a register. A slot below the stack pointer has been popped, and
    /// the register itself has the caller's value again.
    #[inline]
    pub(super) fn is_slot_valid(&self, slot: u64) -> bool {
        slot >= self.sp()
    }
}

/// Whether `address` is in or just before the signal trampoline, `mov $15,%rax; syscall`. Those of musl
/// and Go have no unwind tables.
pub(super) fn is_signal_return(space: &impl AddressSpace, address: u64) -> bool {
    const CODE: &[u8] = b"\x48\xC7\xC0\x0F\x00\x00\x00\x0F\x05";
    [1, 0, -7]
        .map(|distance| address.wrapping_add_signed(distance))
        .into_iter()
        .any(|at| space.code(at..at.wrapping_add(9)) == Some(CODE))
}

#[cold]
pub(super) fn step_out_of_signal_frame(
    registers: &mut Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    /// The position of each register among those of a `ucontext_t`, which start at its fifth word.
    const ORDER: [u64; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    let saved = registers.sp().wrapping_add(40);
    for (index, register) in ORDER.into_iter().zip(&mut registers.0) {
        *register = read(saved.wrapping_add(8 * index)).ok_or(End::OutOfStack)?;
    }
    Ok(())
}

/// Whether a thread of musl's or a goroutine starts with `address` as its return address.
pub(super) fn is_first_return_address(space: &impl AddressSpace, address: u64) -> bool {
    // These are `xor %ebp,%ebp; pop %rdi; call *%r9`, and a call between two `nop`s.
    space.code(address.wrapping_sub(6)..address) == Some(b"\x31\xED\x5F\x41\xFF\xD1")
        || (space.is_go(address)
            && matches!(
                space.code(address.wrapping_sub(2)..address.wrapping_add(7)),
                Some([0xCC, 0x90, 0xE8, _, _, _, _, 0x90, 0xCC])
            ))
}

/// Whether `pc` follows the system call in glibc's `clone`. Its tables end before that, since the new thread
/// has no caller.
pub(super) fn follows_clone(space: &impl AddressSpace, pc: u64) -> bool {
    space.code(pc.wrapping_sub(2)..pc.wrapping_add(4)) == Some(b"\x0F\x05\x48\x85\xC0\x7C")
}

/// Whether the code at `address` jumps through a GOT slot, as a linker stub does.
pub fn is_stub(space: &impl AddressSpace, address: u64) -> bool {
    space.code(address..address.wrapping_add(2)) == Some(b"\xFF\x25")
}

/// Steps out of a frame of `size` bytes. If the function has set the frame pointer, the caller's
/// frame pointer is saved at the top of the frame. `has_frame_pointer` says that it is known to have.
#[inline]
pub(super) fn step_out_of_fixed_frame(
    registers: &mut Registers,
    size: u32,
    has_frame_pointer: bool,
    stack: &(impl Memory + ?Sized),
) -> Result<(), End> {
    let slot = registers.sp().wrapping_add(size.into());
    let pc = stack.return_address(slot).ok_or(End::OutOfStack)?;
    // Around a call of `duffzero` or `duffcopy`, Go points it to a record below the stack pointer.
    let own_values = [slot.wrapping_sub(8), registers.sp().wrapping_sub(16)];
    if size > 0 && (has_frame_pointer || own_values.contains(&registers.frame_pointer())) {
        registers.set(FRAME_POINTER, stack.word(slot.wrapping_sub(8)).ok_or(End::OutOfStack)?);
    }
    registers.return_to(pc, slot.wrapping_add(8));
    Ok(())
}

/// Steps out of a PLT stub, which has pushed up to two words that are not code addresses.
#[cold]
pub(super) fn step_out_of_stub(
    registers: &mut Registers,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    (0..3).find_map(|pushed| pop_return(registers, pushed, space, read)).ok_or(End::NoTables)
}

/// Steps out of a function that has no unwind entry. Following a frame pointer that the function
/// did not set would skip its caller, so the prologue is checked first if the function's start is
/// known.
#[cold]
pub(super) fn guess_caller(
    registers: &mut Registers,
    interrupted: bool,
    space: &impl AddressSpace,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    const PUSH_RBP_OR_RET: [&[u8]; 3] = [b"\x55\x48\x89\xE5", b"\xF3\x0F\x1E\xFA\x55", b"\xC3"];
    // These are `mov %rsp,%rbp` in its two encodings, and the `lea` that Go uses.
    const SETS_RBP: [&[u8]; 4] =
        [b"\x48\x89\xE5", b"\x48\x8B\xEC", b"\x48\x8D\x6C\x24", b"\x48\x8D\xAC\x24"];
    const LOWERS_RSP: [&[u8]; 2] = [b"\x48\x83\xEC", b"\x48\x81\xEC"];
    const MAX_PROLOGUE_LEN: u64 = 4096;

    let pc = registers.pc();
    let has_no_frame = |next: &[u8]| PUSH_RBP_OR_RET.iter().any(|code| next.starts_with(code));
    // The last instruction of a mapping has fewer bytes after it.
    let next_has_no_frame = || match space.code_at::<5>(pc) {
        Some(next) => has_no_frame(&next),
        None => space.code_at::<1>(pc).is_some_and(|next| has_no_frame(&next)),
    };
    if interrupted && next_has_no_frame() {
        return pop_return(registers, 0, space, read).ok_or(End::NoTables);
    }
    if interrupted && follows_clone(space, pc) {
        let is_new_thread = registers.get(X86_64::RAX) == Some(0);
        let step = if is_new_thread { None } else { pop_return(registers, 0, space, read) };
        return step.ok_or(if is_new_thread { End::Root } else { End::NoTables });
    }
    let start = space.function_start(pc.wrapping_sub(u64::from(!interrupted)));
    let prologue =
        start.and_then(|start| space.code(start..pc.min(start.saturating_add(MAX_PROLOGUE_LEN))));
    let contains_any = |code: &[u8], any: &[&[u8]]| {
        any.iter().any(|wanted| code.windows(wanted.len()).any(|window| window == *wanted))
    };
    match prologue {
        Some(code) if !contains_any(code, &SETS_RBP) => {
            // Local variables may hold stale return addresses, so the guess is safe only in a
            // function that has none.
            if !interrupted || contains_any(code, &LOWERS_RSP) {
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
    // JIT code cannot be read, and the kernel and some runtimes push return addresses that follow
    // no call. Such an address is accepted if the saved frame pointer continues the chain.
    let chained = callers_frame == 0 || (callers_frame > frame && read(callers_frame).is_some());
    if pc == 0 || !(chained || follows_call(space, pc)) {
        return Err(End::NoTables);
    }
    registers.set(X86_64::RBP, callers_frame);
    registers.return_to(pc, frame.wrapping_add(16));
    Ok(())
}

/// Returns to the address that is `pushed` words above the stack pointer, if that address follows a
/// call.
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
    let Some([a, b, c, d, e, f, g]) = space.code_at(address.wrapping_sub(7)) else {
        return false;
    };
    // An indirect call is 0xFF, a byte with 2 in its middle three bits, and up to five more.
    let indirect = |(opcode, mode): (u8, u8)| opcode == 0xFF && mode & 0x38 == 0x10;
    c == 0xE8 || [(a, b), (b, c), (d, e), (e, f), (f, g)].into_iter().any(indirect)
}

/// The target of the instruction before `address`, if that instruction is a direct call.
pub fn direct_call_target(space: &impl AddressSpace, address: u64) -> Option<u64> {
    let &[0xE8, a, b, c, d] = space.code(address.wrapping_sub(5)..address)? else { return None };
    Some(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

/// Estimates how far below the frame pointer a prologue puts the stack pointer. The function only
/// matches byte patterns, so the caller must check the result.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let start =
        code.windows(3).position(|bytes| matches!(bytes, b"\x48\x89\xE5" | b"\x48\x8B\xEC"))?;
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
