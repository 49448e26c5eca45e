//! Derives the unwind rule of x86-64 code that has no unwind tables, by following its instructions.
//!
//! The simulation knows only the stack pointer and the frame pointer, each as a distance from its value at
//! the start. It runs *forward* from the address, along all branches, until one path returns. That gives the
//! return address's slot, and the slots from which the path restored registers. The targets of a jump
//! table are not known, so a path guesses that the code after the jump is one of them. A path ends at a
//! call whose stack arguments are not removed, because such a call never returns.
//!
//! The search may find no path that returns: the function may never return, each path may end at an indirect
//! jump, or a limit may be reached. The simulation then runs from the function's start up to the address
//! instead. If that fails too, the address may be a thunk: a function that is only an indirect jump, and so
//! has no frame.
//!
//! No rule is better than a wrong one, and the unwinder uses a rule only if the return address's slot holds an
//! address that follows a call. All of this may run in a signal handler, so its time and stack are bounded.

mod heuristics;
#[cfg(test)]
mod tests;

use yaxpeax_x86::long_mode::register_class::{D, Q};
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use self::heuristics::{is_table_jump, may_start_function, may_start_thunk};
use super::{Offsets, Rule};
use crate::unwind::{AddressSpace, arch};

/// How many instructions one search follows, over all of its paths. This bounds its time.
const MAX_INSTRUCTIONS: u32 = 4096;
/// How many branches can wait to be followed. Further ones are dropped.
const MAX_PENDING: usize = 256;
/// How many states the waiting branches can have between them. A branch that needs one more is dropped.
const MAX_PENDING_STATES: usize = 24;
/// The size of the set of visited addresses. Addresses that are a multiple of this apart share a bit.
const VISITED_BITS: u64 = 8192;
/// How many bytes back the start of a function is searched for, if no symbol gives it.
const MAX_START_DISTANCE: u64 = 256;
/// How many possible starts of a function are tried. Each costs a search.
const MAX_STARTS: usize = 4;
/// Within how many instructions after a call its stack arguments must be removed. GCC may remove those of
/// several calls at once.
const MAX_CLEANUP_INSTRUCTIONS: u32 = 32;
/// The length of the longest x86-64 instruction, in bytes.
const MAX_INSTRUCTION_LEN: u64 = 15;
/// The numbers by which instructions encode the callee-saved registers, in the order of [`Offsets`].
const CALLEE_SAVED: [u8; 6] = [3, 5, 12, 13, 14, 15];
const RSP: u8 = 4;
const RBP: u8 = 5;
/// The position of [`RBP`] in [`CALLEE_SAVED`], and so in [`Path::slots`].
const RBP_SLOT: usize = 1;
const NOT_SAVED: i16 = i16::MIN;

/// The value of the stack pointer or the frame pointer, as a distance in bytes from an initial value.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Value {
    FromSp(i32),
    FromBp(i32),
    #[default]
    Unknown,
}

impl Value {
    fn plus(self, bytes: i32) -> Self {
        match self {
            Self::FromSp(offset) => Self::FromSp(offset.wrapping_add(bytes)),
            Self::FromBp(offset) => Self::FromBp(offset.wrapping_add(bytes)),
            Self::Unknown => Self::Unknown,
        }
    }

    /// How far this lies above `other`, if that is known.
    fn above(self, other: Self) -> Option<i32> {
        match (self, other) {
            (Self::FromSp(a), Self::FromSp(b)) | (Self::FromBp(a), Self::FromBp(b)) => {
                a.checked_sub(b)
            }
            _ => None,
        }
    }

    fn words(self) -> i16 {
        match self {
            Self::FromSp(bytes) | Self::FromBp(bytes) if bytes % 8 == 0 => {
                (bytes / 8).try_into().unwrap_or(NOT_SAVED)
            }
            _ => NOT_SAVED,
        }
    }
}

/// The state of one path through the code.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Path {
    pc: u64,
    sp: Value,
    bp: Value,
    /// The highest stack pointer so far. Whatever lies below it, the path has pushed itself.
    top: Value,
    /// Whether the path must raise the stack pointer above `top` before a return counts. This is set when the
    /// path passes a call or a table jump with the stack pointer at `top`. Either may be the last instruction
    /// of its function, and a return that removes no frame may then belong to the next function.
    must_remove_frame: bool,
    /// Whether the path has pushed what looks like an argument since it last set the stack pointer in another
    /// way. A push of a callee-saved register does not count, since prologues consist of those.
    has_pushed_argument: bool,
    /// The slot of each callee-saved register, in words from the same base as `top`.
    slots: [i16; 6],
}

/// A stack of the branches that are still to be followed. Most have the same state as the one before, so they
/// share it, which keeps this small enough for a signal handler's stack.
struct PendingBranches {
    /// Each state, with the number of branches that have it. Its `pc` is the origin of their distances.
    states: [(Path, u16); MAX_PENDING_STATES],
    state_count: usize,
    distances: [i32; MAX_PENDING],
    len: usize,
}

impl PendingBranches {
    fn new() -> Self {
        Self { states: Default::default(), state_count: 0, distances: [0; MAX_PENDING], len: 0 }
    }

    /// Returns `None` if there is no room.
    fn push(&mut self, path: Path) -> Option<()> {
        let slot = self.distances.get_mut(self.len)?;
        let last = self.states.get_mut(self.state_count.wrapping_sub(1));
        if let Some((state, count)) =
            last.filter(|(state, _)| *state == Path { pc: state.pc, ..path })
        {
            *slot = path.pc.wrapping_sub(state.pc).cast_signed().try_into().ok()?;
            *count += 1;
        } else {
            *self.states.get_mut(self.state_count)? = (path, 1);
            self.state_count += 1;
            *slot = 0;
        }
        self.len += 1;
        Some(())
    }

    fn pop(&mut self) -> Option<Path> {
        self.len = self.len.checked_sub(1)?;
        let (state, count) = self.states.get_mut(self.state_count.wrapping_sub(1))?;
        *count -= 1;
        self.state_count -= usize::from(*count == 0);
        let distance = *self.distances.get(self.len)?;
        Some(Path { pc: state.pc.wrapping_add_signed(distance.into()), ..*state })
    }
}

enum Flow {
    Next,
    Jump(u64),
    Branch(u64),
    Return,
    /// A jump through a table. The code after it is nearly always one of the table's cases.
    JumpTable,
    /// The path cannot be followed further.
    Stop,
}

/// `is_call` says that `pc` is a return address.
pub(super) fn rule(space: &impl AddressSpace, pc: u64, is_call: bool) -> Option<Rule> {
    let mut go_stack_switch = None;
    let forward = search(
        space,
        Path { must_remove_frame: is_call, ..Path::starting_at(pc) },
        false,
        |path, flow| {
            if !matches!(flow, Flow::Return) {
                return None;
            }
            if path.sp == Value::Unknown {
                go_stack_switch = Some(Rule::Switch { has_frame: path.bp == Value::Unknown });
            }
            path.sp.above(path.top).filter(|&distance| distance == 0 && !path.must_remove_frame)?;
            offsets(path.sp.plus(8), &path.slots, path.sp.words().checked_add(1)?)
        },
    );
    let go_stack_switch = go_stack_switch.filter(|_| space.is_go(pc));
    forward.map(Rule::Simulated).or(go_stack_switch).or_else(|| {
        rule_from_function_start(space, pc, is_call)
            .or_else(|| thunk_rule(space, pc, is_call))
            .map(Rule::Simulated)
    })
}

/// The rule for a function that is only an indirect jump. No call returns into such a function.
fn thunk_rule(space: &impl AddressSpace, pc: u64, is_call: bool) -> Option<Offsets> {
    let (instruction, _) = decode(space, pc)?;
    (!is_call
        && may_start_thunk(space, pc)
        && instruction.opcode() == Opcode::JMP
        && immediate(&instruction.operand(0)).is_none())
    .then(|| offsets(Value::FromSp(8), &[NOT_SAVED; 6], 1))?
}

/// The rule that results from simulating the function from its start up to `pc`. Without a symbol the start is
/// guessed, but only for a return address, where the alignment of the stack helps to reject a wrong guess.
fn rule_from_function_start(space: &impl AddressSpace, pc: u64, is_call: bool) -> Option<Offsets> {
    let simulate = |start| {
        search(space, Path::starting_at(start), true, |path, _| {
            let base = match (path.bp, path.sp) {
                _ if path.pc != pc => return None,
                (Value::FromSp(offset), _) => Value::FromBp(8_i32.checked_sub(offset)?),
                // The ABI aligns the stack at each call.
                (_, Value::FromSp(offset)) if !is_call || offset % 16 == -8 => {
                    Value::FromSp(8_i32.checked_sub(offset)?)
                }
                _ => return None,
            };
            offsets(base, &path.slots, 1)
        })
    };
    if let Some(start) = space.function_start(pc.wrapping_sub(is_call.into())) {
        return simulate(start);
    }
    let starts = (1..MAX_START_DISTANCE).map(|distance| pc.wrapping_sub(distance));
    starts
        .filter(|&start| is_call && may_start_function(space, start))
        .take(MAX_STARTS)
        .find_map(simulate)
}

/// `cfa_words` is the position of the frame's end among `slots`.
fn offsets(cfa: Value, slots: &[i16; 6], cfa_words: i16) -> Option<Offsets> {
    let saved = slots.map(|slot| slot.checked_sub(cfa_words).filter(|&words| words < -1));
    let saved = saved.map(|words| words.and_then(|words| words.try_into().ok()).unwrap_or(0));
    match cfa {
        Value::FromSp(offset @ 8..) => Some(Offsets::new(arch::SP, offset, saved)),
        Value::FromBp(offset @ 8..) => Some(Offsets::new(arch::FRAME_POINTER, offset, saved)),
        _ => None,
    }
}

/// Follows each path from `start` until `visit` returns a result. `visit` is called for each instruction,
/// with the state before the instruction and the flow after it.
///
/// With `records_saves`, the slots are those that registers are saved to, and not restored from.
#[inline(never)] // Its large frame must not add to that of every walk.
fn search(
    space: &impl AddressSpace,
    start: Path,
    records_saves: bool,
    mut visit: impl FnMut(&Path, &Flow) -> Option<Offsets>,
) -> Option<Offsets> {
    // A collision in this set only ends a path early.
    let mut visited = [0_u64; VISITED_BITS as usize / 64];
    let mut is_first_visit = |address: u64| {
        let bit = address % VISITED_BITS;
        let Some(word) = visited.get_mut(bit as usize / 64) else { return false };
        core::mem::replace(word, *word | 1 << (bit % 64)) >> (bit % 64) & 1 == 0
    };
    let mut pending = PendingBranches::new();
    let mut path = start;
    for _ in 0..MAX_INSTRUCTIONS {
        let before = path;
        let flow = decode(space, path.pc).map_or(Flow::Stop, |(instruction, len)| {
            path.pc = path.pc.wrapping_add(len);
            match path.execute(&instruction, records_saves) {
                Flow::Stop if is_table_jump(space, before.pc, &instruction) => Flow::JumpTable,
                Flow::Next
                    if instruction.opcode() == Opcode::CALL
                        && path.has_pushed_argument
                        && !removes_arguments(space, path) =>
                {
                    Flow::Stop
                }
                flow => flow,
            }
        });
        if let Some(found) = visit(&before, &flow) {
            return Some(found);
        }
        match flow {
            Flow::Next => {}
            // To go on after the jump is a guess, so it is made only when no branch is pending. Otherwise
            // this path is dropped.
            Flow::JumpTable if pending.len == 0 && !records_saves => {
                path.must_remove_frame |= path.sp == path.top;
            }
            Flow::Jump(target) if is_first_visit(target) => path.pc = target,
            // A branch is marked as visited at its last byte. Its first byte is already marked if a jump
            // has led to it.
            Flow::Branch(target) if is_first_visit(path.pc.wrapping_sub(1)) => {
                if is_first_visit(target) {
                    pending.push(Path { pc: target, ..path });
                }
            }
            _ => path = pending.pop()?,
        }
    }
    None
}

/// Whether the straight-line code after a call raises the stack pointer. If it leaves pushed arguments on the
/// stack, the call never returns, and that code belongs to another path with another stack pointer.
///
/// A search knows only the pushes that it has passed, so one that starts after them can still get a wrong rule.
fn removes_arguments(space: &impl AddressSpace, mut path: Path) -> bool {
    let sp_at_call = path.sp;
    for _ in 0..MAX_CLEANUP_INSTRUCTIONS {
        let Some((instruction, len)) = decode(space, path.pc) else { return false };
        path.pc = path.pc.wrapping_add(len);
        if !matches!(path.execute(&instruction, false), Flow::Next) {
            return false;
        }
        // A stack pointer that is restored from another register has no known distance from the old one.
        if path.sp.above(sp_at_call).is_none_or(|distance| distance > 0) {
            return true;
        }
    }
    false
}

fn decode(space: &impl AddressSpace, pc: u64) -> Option<(Instruction, u64)> {
    use yaxpeax_arch::LengthedInstruction;
    // The last instructions of a segment have fewer bytes after them.
    let bytes =
        (1..=MAX_INSTRUCTION_LEN).rev().find_map(|len| space.code(pc..pc.wrapping_add(len)))?;
    // Zeros decode as an instruction, but are padding.
    let instruction =
        InstDecoder::default().decode_slice(bytes).ok().filter(|_| !bytes.starts_with(&[0, 0]))?;
    Some((instruction, instruction.len().to_const()))
}

fn immediate(operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm),
        Operand::ImmediateI64 { imm } => imm.try_into().ok(),
        _ => None,
    }
}

impl Path {
    fn starting_at(pc: u64) -> Self {
        let sp = Value::FromSp(0);
        Self {
            pc,
            sp,
            bp: Value::FromBp(0),
            top: sp,
            must_remove_frame: false,
            has_pushed_argument: false,
            slots: [NOT_SAVED; 6],
        }
    }

    /// Applies an instruction. The program counter is past it already.
    fn execute(&mut self, instruction: &Instruction, records_saves: bool) -> Flow {
        let operand = |index| {
            if index < instruction.operand_count() {
                instruction.operand(index)
            } else {
                Operand::Nothing
            }
        };
        let (first, second) = (operand(0), operand(1));
        let target = immediate(&first).map(|distance| self.pc.wrapping_add_signed(distance.into()));
        let register = match first {
            Operand::Register { reg } if [Q, D].contains(&reg.class()) => Some(reg.num()),
            _ => None,
        };
        match instruction.opcode() {
            Opcode::RETURN => return Flow::Return,
            Opcode::HLT | Opcode::INT | Opcode::UD2 | Opcode::RETF | Opcode::JMPF => {
                return Flow::Stop;
            }
            Opcode::JMP => {
                // A jump through the GOT is a tail call, and so is any indirect one that follows an epilogue.
                let is_through_got =
                    matches!(first, Operand::Disp { base, .. } if base == RegSpec::rip());
                let has_restored = !records_saves
                    && self.sp == self.top
                    && self.slots.contains(&self.sp.plus(-8).words());
                return target.map_or(
                    if is_through_got || has_restored { Flow::Return } else { Flow::Stop },
                    Flow::Jump,
                );
            }
            opcode if opcode.is_jcc() || matches!(opcode, Opcode::LOOP | Opcode::JRCXZ) => {
                return target.map_or(Flow::Stop, Flow::Branch);
            }
            Opcode::CALL => self.must_remove_frame |= self.sp == self.top,
            Opcode::PUSH | Opcode::PUSHF => {
                self.sp = self.sp.plus(-8);
                self.has_pushed_argument |= !records_saves
                    && self.sp != Value::Unknown
                    && !register.is_some_and(|number| CALLEE_SAVED.contains(&number));
                if let Some(slot) = slot_of(&mut self.slots, register)
                    .filter(|slot| records_saves && **slot == NOT_SAVED)
                    && matches!(self.sp, Value::FromSp(_))
                {
                    *slot = self.sp.words();
                }
            }
            Opcode::POP | Opcode::POPF => self.pop(register, records_saves),
            Opcode::LEAVE => {
                self.set(Some(RSP), self.bp, records_saves);
                self.pop(Some(RBP), records_saves);
            }
            Opcode::ADD | Opcode::SUB => {
                let sign = if instruction.opcode() == Opcode::ADD { 1 } else { -1 };
                let change = immediate(&second).map(|bytes| bytes.wrapping_mul(sign));
                self.set(
                    register,
                    change.map_or(Value::Unknown, |bytes| self.value(&first).plus(bytes)),
                    records_saves,
                );
            }
            Opcode::LEA => self.set(register, self.address(&second), records_saves),
            Opcode::MOV => {
                self.restore(register, self.address(&second), records_saves);
                self.set(register, self.value(&second), records_saves);
            }
            Opcode::CMP | Opcode::TEST | Opcode::BT | Opcode::NOP => {}
            _ => self.set(register, Value::Unknown, records_saves),
        }
        Flow::Next
    }

    fn register(&self, register: RegSpec) -> Value {
        match register.num() {
            RSP if register.class() == Q => self.sp,
            RBP if register.class() == Q => self.bp,
            _ => Value::Unknown,
        }
    }

    fn value(&self, operand: &Operand) -> Value {
        if let Operand::Register { reg } = *operand { self.register(reg) } else { Value::Unknown }
    }

    fn address(&self, operand: &Operand) -> Value {
        match *operand {
            Operand::MemDeref { base } => self.register(base),
            Operand::Disp { base, disp } => self.register(base).plus(disp),
            _ => Value::Unknown,
        }
    }

    fn pop(&mut self, register: Option<u8>, records_saves: bool) {
        self.restore(register, self.sp, records_saves);
        self.set(Some(RSP), self.sp.plus(8), records_saves);
        self.set(register, Value::Unknown, records_saves);
    }

    /// Notes a load. The last one of a callee-saved register restores it.
    fn restore(&mut self, register: Option<u8>, address: Value, records_saves: bool) {
        if let Some(slot) = slot_of(&mut self.slots, register)
            && !records_saves
            && address.above(self.top).is_some_and(|distance| distance >= 0)
        {
            *slot = address.words();
        }
    }

    fn set(&mut self, register: Option<u8>, value: Value, records_saves: bool) {
        if register == Some(RBP) {
            // A frame pointer points to its saved value. Any other copy of the stack pointer is just a variable.
            let is_frame_pointer = value.words() == self.slots[RBP_SLOT];
            self.bp = if records_saves && !is_frame_pointer { Value::Unknown } else { value };
        }
        if register != Some(RSP) {
            return;
        }
        self.sp = value;
        self.has_pushed_argument = false;
        match value.above(self.top) {
            Some(..=0) => return,
            None if value != Value::Unknown && !records_saves => self.slots = [NOT_SAVED; 6],
            _ => {}
        }
        if value != Value::Unknown {
            self.must_remove_frame = false;
            self.top = value;
        }
    }
}

fn slot_of(slots: &mut [i16; 6], register: Option<u8>) -> Option<&mut i16> {
    slots.get_mut(CALLEE_SAVED.iter().position(|&number| Some(number) == register)?)
}
