//! Guesses from nearby bytes where a function starts, and whether a jump goes through a table.
//!
//! x86-64 code cannot be decoded backward with certainty, so each of these guesses may be wrong.

use yaxpeax_x86::long_mode::{Instruction, Opcode, Operand};

use super::{MAX_INSTRUCTION_LEN, decode};
use crate::unwind::AddressSpace;

/// Compilers start functions at multiples of this, unless they optimise for size.
const FUNCTION_ALIGNMENT: u64 = 16;

/// Whether the indirect jump at `pc` goes through a jump table. Its target is then either read from an
/// indexed table, or is the sum of a table's address and an entry.
pub(super) fn is_table_jump(space: &impl AddressSpace, pc: u64, jump: &Instruction) -> bool {
    const ADD_LEN: u64 = 3;
    match jump.operand(0) {
        _ if jump.opcode() != Opcode::JMP => false,
        Operand::MemIndexScaleDisp { .. } => true,
        target @ Operand::Register { .. } => {
            decode(space, pc.wrapping_sub(ADD_LEN)).is_some_and(|(add, len)| {
                len == ADD_LEN && add.opcode() == Opcode::ADD && add.operand(0) == target
            })
        }
        _ => false,
    }
}

/// Whether a function without a prologue may start at `address`. Nothing else confirms such a start, so the
/// test is stricter than [`follows_other_code`]: a whole `nop`, `ret` or `int3` must end there.
pub(super) fn may_start_thunk(space: &impl AddressSpace, address: u64) -> bool {
    address.is_multiple_of(FUNCTION_ALIGNMENT)
        && (1..=MAX_INSTRUCTION_LEN).any(|distance| {
            decode(space, address.wrapping_sub(distance)).is_some_and(|(previous, len)| {
                len == distance
                    && matches!(previous.opcode(), Opcode::NOP | Opcode::RETURN | Opcode::INT)
            })
        })
}

/// Whether a prologue follows the end of other code.
pub(super) fn may_start_function(space: &impl AddressSpace, address: u64) -> bool {
    follows_other_code(space, address)
        && matches!(
            space.code(address..address.wrapping_add(2)),
            Some(
                [0x50..=0x53 | 0x55, _] // `push` of rax, rcx, rdx, rbx or rbp
                | [0x41, 0x54..=0x57] // `push` of r12 to r15
                | [0x48, 0x83 | 0x81] // 64-bit arithmetic with a constant, such as `sub $n, %rsp`
            )
        )
}

/// Whether the bytes before `address` look like padding or the last instruction of a function.
fn follows_other_code(space: &impl AddressSpace, address: u64) -> bool {
    let Some(&[a, _, b, c, last]) = space.code(address.wrapping_sub(5)..address) else {
        return false;
    };
    // After the opcode of `mov`, the last byte names operands: 89 C3 is `mov %eax, %ebx`.
    let is_move = c == 0x89;
    // `ret`, `int3`, `hlt`, `nop`, or the zero in which a long `nop` ends.
    (matches!(last, 0xC3 | 0xCC | 0xF4 | 0x90 | 0x00) && !is_move)
        || matches!(a, 0xE8 | 0xE9) // `call` or `jmp` with a 32-bit distance
        || c == 0xEB // `jmp` with an 8-bit distance
        || (c == 0xFF && last & 0xF8 == 0xE0) // `jmp` to a register
        || [b, c] == [0x0F, 0x1F] // a `nop` of three bytes
}
