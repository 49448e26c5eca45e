//! Checks the rules that are derived from small pieces of machine code.

use core::ops::Range;

use super::{Rule, arch, rule};
use crate::unwind::{AddressSpace, CodeInfo, CodeKey};

/// Machine code without symbols, which starts at address 0.
struct Code<'a>(&'a [u8]);

impl AddressSpace for Code<'_> {
    fn key(&self, address: u64) -> CodeKey {
        CodeKey { body: 1, position: address }
    }

    fn place(&self, _: u64) -> CodeInfo<'_> {
        CodeInfo::NoUnwindInfo
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        self.0.get(range.start as usize..range.end as usize)
    }

    fn function_start(&self, _: u64) -> Option<u64> {
        None
    }
}

/// The distance from the stack pointer to the CFA at `pc`, or `None` if there is no rule.
fn cfa_offset(instructions: &[&[u8]], pc: u64, is_call: bool) -> Option<i32> {
    let Rule::Simulated(offsets) = rule(&Code(&instructions.concat()), pc, is_call)? else {
        unreachable!("only Go's code has other rules");
    };
    assert_eq!(u16::from(offsets.base), arch::SP.0);
    Some(offsets.offset)
}

const SUB_24_RSP: &[u8] = &[0x48, 0x83, 0xEC, 24];
const ADD_24_RSP: &[u8] = &[0x48, 0x83, 0xC4, 24];
const CALL: &[u8] = &[0xE8, 0x00, 0x10, 0x00, 0x00];
const JMP_RAX: &[u8] = &[0xFF, 0xE0];
/// `jmp *0x1000(,%rax,8)`
const TABLE_JUMP: &[u8] = &[0xFF, 0x24, 0xC5, 0x00, 0x10, 0x00, 0x00];
const NOP: &[u8] = &[0x90];
const RET: &[u8] = &[0xC3];

#[test]
fn a_jump_after_the_end_of_a_function_is_a_thunk() {
    let long_nop = &[0x0F, 0x1F, 0x40, 0x00];
    assert_eq!(cfa_offset(&[&NOP.repeat(11), RET, long_nop, JMP_RAX], 16, false), Some(8));
    assert_eq!(cfa_offset(&[&NOP.repeat(15), RET, JMP_RAX], 16, false), Some(8));
}

#[test]
fn a_jump_in_the_middle_of_a_function_is_no_thunk() {
    let load = &[0x48, 0x8B, 0x04, 0xC5, 0x00, 0xAF, 0x73, 0x00]; // mov 0x73af00(,%rax,8), %rax
    assert_eq!(cfa_offset(&[SUB_24_RSP, &NOP.repeat(4), load, JMP_RAX], 16, false), None);
    assert_eq!(cfa_offset(&[SUB_24_RSP, &NOP.repeat(7), CALL, JMP_RAX], 16, false), None);

    // The last three bytes of this call are also a `nop`.
    let call = &[0xE8, 0x00, 0x0F, 0x1F, 0x00];
    assert_eq!(cfa_offset(&[&NOP.repeat(11), call, JMP_RAX], 16, true), None);
}

#[test]
fn a_table_jump_leads_to_the_case_after_it() {
    assert_eq!(cfa_offset(&[SUB_24_RSP, TABLE_JUMP, ADD_24_RSP, RET], 4, false), Some(32));
}

#[test]
fn a_table_jump_does_not_lead_into_the_next_function() {
    let code = [
        SUB_24_RSP,
        &[0xEB, 5], // jmp to the table jump
        ADD_24_RSP,
        RET,
        TABLE_JUMP,
        &NOP.repeat(14),
        &[0x8D, 0x47, 0x01], // The next function: lea 1(%rdi), %eax
        RET,
    ];
    assert_eq!(cfa_offset(&code, 11, false), None);
}

/// `push $1; push $2`
const PUSH_ARGUMENTS: &[u8] = &[0x6A, 1, 0x6A, 2];

#[test]
fn a_path_ends_at_a_call_whose_arguments_are_not_removed() {
    let code = [
        &[0x74, 11], // je past the call
        PUSH_ARGUMENTS,
        CALL,
        &[0x66, 0x90], // nop
        &[0x74, 0],    // je to the epilogue
        ADD_24_RSP,
        RET,
    ];
    assert_eq!(cfa_offset(&code, 0, false), Some(32));
    assert_eq!(cfa_offset(&code, 2, false), None);
}

#[test]
fn a_path_passes_a_call_whose_arguments_are_removed() {
    let code = [
        PUSH_ARGUMENTS,
        CALL,
        &[0x89, 0xC3],           // mov %eax, %ebx
        &[0x48, 0x83, 0xC4, 16], // add $16, %rsp
        ADD_24_RSP,
        RET,
    ];
    assert_eq!(cfa_offset(&code, 0, false), Some(32));
    assert_eq!(cfa_offset(&code, 9, true), Some(48));
}

#[test]
fn the_arguments_of_two_calls_may_be_removed_at_once() {
    let add_32_rsp = &[0x48, 0x83, 0xC4, 32];
    let code = [PUSH_ARGUMENTS, CALL, PUSH_ARGUMENTS, CALL, add_32_rsp, ADD_24_RSP, RET];
    assert_eq!(cfa_offset(&code, 0, false), Some(32));
}

#[test]
fn a_saved_register_is_no_argument() {
    let code = [
        &[0x53], // push %rbx
        CALL,
        &[0x74, 0], // je to the epilogue
        &[0x5B],    // pop %rbx
        RET,
    ];
    assert_eq!(cfa_offset(&code, 0, false), Some(8));
}
