//! The full evaluator, for rows with DWARF expressions: signal frames, realigned stacks, PLTs.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Location, Piece, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindTableRow, Value,
};

use super::tables::Slice;
use super::{End, Entry, Registers, arch};

/// Fixed-size room for gimli, in place of its vectors.
pub(super) struct Fixed;

pub(super) type Scratch = UnwindContext<usize, Fixed>;
pub(super) type Row = UnwindTableRow<usize, Fixed>;

impl UnwindContextStorage<usize> for Fixed {
    type Rules = [(Register, RegisterRule<usize>); 40];
    type Stack = [Row; 4];
}

impl<'a> EvaluationStorage<Slice<'a>> for Fixed {
    type Stack = [Value; 8];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 0];
    type Result = [Piece<Slice<'a>>; 1];
}

/// An expression can branch backwards.
const MAX_OPERATIONS: u32 = 256;

/// Changes `registers` to those of the caller of the code at `address`.
pub(super) fn step(
    entry: &Entry<'_>,
    address: u64,
    scratch: &mut Scratch,
    registers: &mut Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<(), End> {
    let row = entry.row(address, scratch).ok_or(End::BadTables)?;
    let callee = *registers;
    let value_of = |register| callee.get(register).ok_or(End::BadTables);
    let frame_end = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value_of(register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => run(entry, expression, None, &callee, read)?,
    };
    registers.set(arch::SP, frame_end);
    for &(register, ref rule) in row.registers() {
        let saved_at = |slot| {
            if (arch::CALL_WRITES_STACK && register == arch::RETURN_ADDRESS)
                || callee.still_holds(slot)
            {
                read(slot).ok_or(End::OutOfStack)
            } else {
                value_of(register)
            }
        };
        let compute = |expression| run(entry, expression, Some(frame_end), &callee, read);
        let value = match *rule {
            _ if callee.get(register).is_none() => continue,
            RegisterRule::Undefined if register == arch::RETURN_ADDRESS => return Err(End::Root),
            RegisterRule::Undefined | RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => saved_at(frame_end.wrapping_add_signed(offset))?,
            RegisterRule::ValOffset(offset) => frame_end.wrapping_add_signed(offset),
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

fn run(
    entry: &Entry<'_>,
    expression: UnwindExpression<usize>,
    frame_end: Option<u64>,
    registers: &Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Result<u64, End> {
    let (bytes, encoding) = entry.expression(expression).ok_or(End::BadTables)?;
    let mut evaluation = Evaluation::<_, Fixed>::new_in(bytes.0, encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(frame_end) = frame_end {
        evaluation.set_initial_value(frame_end);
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
