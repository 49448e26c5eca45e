//! The full DWARF evaluator, for unwind rules that need expressions: signal frames, realigned
//! stacks and PLTs.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, Location, Piece, RegisterRule, UnwindExpression, Value,
};

use super::storage::{FixedStorage, Scratch};
use super::{End, Registers, UnwindEntry, arch};

/// The limit on the operations of one expression, which can branch backwards and so loop forever.
const MAX_OPERATIONS: u32 = 256;

/// Changes `registers` to those of the caller of the code at `address`.
pub(super) fn step(
    entry: &UnwindEntry<'_>,
    address: u64,
    scratch: &mut Scratch,
    registers: &mut Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    let row = entry.row(address, scratch).ok_or(End::BadTables)?;
    let callee = *registers;
    let value_of = |register| callee.get(register).ok_or(End::BadTables);
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value_of(register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => {
            evaluate_expression(entry, expression, None, &callee, read)?
        }
    };
    registers.set(arch::SP, cfa);
    for &(register, ref rule) in row.registers() {
        let saved_at = |slot| {
            if (arch::CALL_WRITES_STACK && register == arch::RETURN_ADDRESS)
                || callee.is_slot_valid(slot)
            {
                read(slot).ok_or(End::OutOfStack)
            } else {
                value_of(register)
            }
        };
        let compute = |expression| evaluate_expression(entry, expression, Some(cfa), &callee, read);
        let value = match *rule {
            _ if callee.get(register).is_none() => continue,
            RegisterRule::Undefined if register == arch::RETURN_ADDRESS => return Err(End::Root),
            RegisterRule::Undefined | RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => saved_at(cfa.wrapping_add_signed(offset))?,
            RegisterRule::ValOffset(offset) => cfa.wrapping_add_signed(offset),
            RegisterRule::Register(other) => value_of(other)?,
            RegisterRule::Expression(expression) => saved_at(compute(expression)?)?,
            RegisterRule::ValExpression(expression) => compute(expression)?,
            RegisterRule::Constant(value) => value,
            RegisterRule::Architectural => return Err(End::BadTables),
        };
        registers.set(register, value);
    }
    registers
        .return_to(registers.get(entry.return_register()).ok_or(End::BadTables)?, registers.sp());
    Ok(())
}

/// Evaluates a DWARF expression, with the canonical frame address `cfa` as its initial value.
fn evaluate_expression(
    entry: &UnwindEntry<'_>,
    expression: UnwindExpression<usize>,
    cfa: Option<u64>,
    registers: &Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<u64, End> {
    let (bytes, encoding) = entry.expression(expression).ok_or(End::BadTables)?;
    let mut evaluation = Evaluation::<_, FixedStorage>::new_in(bytes.0, encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state {
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let value = registers.get(register).ok_or(End::BadTables)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                evaluation.resume_with_memory(Value::Generic(read(address).ok_or(End::OutOfStack)?))
            }
            Ok(EvaluationResult::Complete) => break,
            _ => return Err(End::BadTables),
        };
    }
    match evaluation.as_result() {
        [Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(End::BadTables),
    }
}
