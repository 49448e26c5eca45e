//! Walks the frames of Lua 5.4.
//!
//! Lua has no global variables. But a running `lua_State` points to its innermost jump buffer on the native
//! stack, and the function that set the buffer keeps a pointer to the state beside it. So the states are
//! found on the native stack: first the running coroutine, and then those that resumed it.
//!
//! A Lua function has no name, only the line of its definition. The recorder reads the name from the source.

use core::ffi::CStr;

use super::memory::{ByteStream, ProcessMemory, Shared};
use super::stack::{Anchors, FrameSink};
use super::thread::Thread;
use super::version::{LayoutError, UnsupportedVersion};

/// The greatest distance on the stack between a jump buffer and the pointer to its state.
const MAX_JUMP_BUFFER_DISTANCE: u64 = 512;
const MAX_NESTED_COROUTINES: usize = 200;
const INSTRUCTION_SIZE: u64 = 4;
/// The offset of the type in an object, and in a value on Lua's stack.
const TYPE: u64 = 8;

/// The types of objects and values.
mod types {
    pub const SHORT_STRING: u8 = 0x04;
    pub const LONG_STRING: u8 = 0x14;
    pub const STATE: u8 = 0x08;
    pub const PROTOTYPE: u8 = 0x0A;
    pub const LUA_CLOSURE: u8 = 0x46;
    pub const C_FUNCTION: u8 = 0x16;
    pub const C_CLOSURE: u8 = 0x66;
}

/// The fields of `lua_State`.
mod state {
    pub const GLOBAL_STATE: u64 = 24;
    pub const INNERMOST_FRAME: u64 = 32;
    pub const JUMP_BUFFER: u64 = 88;
    pub const BASE_FRAME: u64 = 96;
    pub const SIZE: u64 = 200;
}

/// The fields of `CallInfo`.
mod frame {
    pub const FUNCTION: u64 = 0;
    pub const CALLER: u64 = 16;
    pub const SAVED_PC: u64 = 32;
}

/// The fields of `Proto`.
mod prototype {
    pub const INSTRUCTION_COUNT: u64 = 24;
    pub const ABSOLUTE_LINE_COUNT: u64 = 40;
    pub const DEFINITION_LINE: u64 = 44;
    pub const INSTRUCTIONS: u64 = 64;
    pub const LINE_CHANGES: u64 = 88;
    pub const ABSOLUTE_LINES: u64 = 96;
    pub const SOURCE: u64 = 112;
}

#[derive(Clone, Copy)]
pub struct Symbols {
    identification: u64,
    /// The addresses of the functions through which a program runs a state or a coroutine.
    protected_call: u64,
    resume: u64,
}

impl Symbols {
    pub fn find(export: &dyn Fn(&CStr) -> Option<u64>) -> Option<Self> {
        Some(Self {
            identification: export(c"lua_ident")?,
            protected_call: export(c"lua_pcallk").unwrap_or(0),
            resume: export(c"lua_resume").unwrap_or(0),
        })
    }

    pub(super) fn check_version(&self, memory: &impl ProcessMemory) -> Result<(), LayoutError> {
        // The text starts like `$LuaVersion: Lua 5.4.4 `.
        let text: [u8; 23] = memory.bytes(self.identification, 0).ok_or(LayoutError::NotReady)?;
        let [.., major, _, minor, _, patch, after] = text;
        let digit = |byte: u8| char::from(byte).to_digit(10);
        let is_5_4 = [major, minor] == *b"54";
        if is_5_4 && (patch >= b'3' || after != b' ') {
            return Ok(());
        }
        let (name, numbers) = match [digit(major), digit(minor)] {
            _ if is_5_4 => ("Lua before 5.4.3", [None; 2]),
            numbers @ [Some(_), Some(_)] => ("Lua", numbers),
            _ => ("Lua before 5.2", [None; 2]),
        };
        Err(LayoutError::Unsupported(UnsupportedVersion { name, numbers, supported: "Lua 5.4" }))
    }
}

pub(super) fn walk(
    symbols: &Symbols,
    memory: &impl ProcessMemory,
    thread: &Thread<'_>,
    sink: &mut FrameSink<'_>,
) -> Option<()> {
    sink.set_anchors(Anchors::Callers);
    let mut states = [(0, 0); MAX_NESTED_COROUTINES];
    let mut steps = 0..FrameSink::MAX_STEPS;
    for &(_, state) in find_states(&Shared(memory), thread, &mut states)? {
        let mut frame = memory.u64(state, state::INNERMOST_FRAME)?;
        while frame != state + state::BASE_FRAME {
            let is_innermost = steps.next()? == 0;
            let result = add_frame(memory, frame, is_innermost.then_some(thread), sink);
            // A function that returns or makes a tail call overwrites its own slot before it leaves.
            if result.is_none() && !is_innermost {
                return None;
            }
            frame = memory.u64(frame, frame::CALLER)?;
        }
        let is_main = memory.u64(state, state::GLOBAL_STATE)? == state + state::SIZE;
        sink.end_group(if is_main { symbols.protected_call } else { symbols.resume });
    }
    Some(())
}

/// Finds the thread's running states. Returns each with its jump buffer, innermost first.
fn find_states<'a>(
    memory: &impl ProcessMemory,
    thread: &Thread<'_>,
    states: &'a mut [(u64, u64)],
) -> Option<&'a [(u64, u64)]> {
    let mut count = 0;
    let mut search_end = u64::MAX;
    for (slot, state) in thread.stack_pointers(memory) {
        if slot > search_end {
            break;
        }
        let jump_buffer = memory.u64(state, state::JUMP_BUFFER).unwrap_or(0);
        let is_running = jump_buffer >= thread.sp
            && jump_buffer.abs_diff(slot) < MAX_JUMP_BUFFER_DISTANCE
            && memory.u8(state, TYPE) == Some(types::STATE)
            && memory.u64(state, state::BASE_FRAME + frame::CALLER) == Some(0);
        if is_running && !states.get(..count)?.contains(&(jump_buffer, state)) {
            *states.get_mut(count)? = (jump_buffer, state);
            count += 1;
            // The main state is the outermost one. It is allocated together with the global state.
            if memory.u64(state, state::GLOBAL_STATE)? == state + state::SIZE {
                search_end = jump_buffer;
            }
        }
    }
    let states = states.get_mut(..count)?;
    states.sort_unstable();
    Some(states)
}

/// `running_thread` is given for the innermost frame, whose stored instruction may be out of date.
fn add_frame(
    memory: &impl ProcessMemory,
    frame: u64,
    running_thread: Option<&Thread<'_>>,
    sink: &mut FrameSink<'_>,
) -> Option<()> {
    let slot = memory.u64(frame, frame::FUNCTION)?;
    let value = memory.u64(slot, 0)?;
    // A closure of either kind has its code at this offset.
    let code_of_closure = || memory.u64(value, 24);
    match memory.u8(slot, TYPE)? {
        types::C_FUNCTION => sink.end_group(value),
        types::C_CLOSURE => sink.end_group(code_of_closure()?),
        types::LUA_CLOSURE => {
            add_lua_frame(memory, frame, code_of_closure()?, running_thread, sink)?
        }
        _ => return None,
    }
    Some(())
}

fn add_lua_frame(
    memory: &impl ProcessMemory,
    frame: u64,
    prototype: u64,
    running_thread: Option<&Thread<'_>>,
    sink: &mut FrameSink<'_>,
) -> Option<()> {
    (memory.u8(prototype, TYPE)? == types::PROTOTYPE).then_some(())?;
    let start = memory.u64(prototype, prototype::INSTRUCTIONS)?;
    let count = u64::from(memory.u32(prototype, prototype::INSTRUCTION_COUNT)?);
    let end = start.checked_add(count * INSTRUCTION_SIZE + 1)?;
    let stored = memory.u64(frame, frame::SAVED_PC).filter(|pc| (start..end).contains(pc))?;
    let after_first = start + INSTRUCTION_SIZE..end;
    let live = running_thread
        .and_then(|thread| thread.live_instruction_pointer(memory, after_first, INSTRUCTION_SIZE));
    // Both pointers are past the current instruction.
    let position = ((live.unwrap_or(stored) - start) / INSTRUCTION_SIZE).saturating_sub(1);

    let definition_line = memory.u32(prototype, prototype::DEFINITION_LINE)?;
    match file_of(memory, prototype) {
        Some((text, len)) => sink.file.push_from(memory, text, len)?,
        None => sink.file.push(b"[string]"),
    }
    if definition_line == 0 {
        sink.function.push(b"main chunk");
    } else {
        sink.function.push_definition_line(definition_line);
    }
    sink.add_frame(line_at(memory, prototype, position, definition_line).unwrap_or(0))
}

/// The address and the length of the name of a function's source. Code that was loaded from a string has
/// that string in place of a name, which must stay out of the capture.
fn file_of(memory: &impl ProcessMemory, prototype: u64) -> Option<(u64, u64)> {
    let source = memory.u64(prototype, prototype::SOURCE)?;
    let len = match memory.u8(source, TYPE)? {
        types::SHORT_STRING => memory.u8(source, 11)?.into(),
        types::LONG_STRING => memory.u64(source, 16)?,
        _ => return None,
    };
    matches!(memory.u8(source, 24)?, b'@' | b'=').then_some((source + 25, len.checked_sub(1)?))
}

/// Each instruction has its change of line, and at least every 128th has its absolute line in a second table.
fn line_at(
    memory: &impl ProcessMemory,
    prototype: u64,
    position: u64,
    definition_line: u32,
) -> Option<u32> {
    let absolute_lines = memory.u64(prototype, prototype::ABSOLUTE_LINES)?;
    let count = u64::from(memory.u32(prototype, prototype::ABSOLUTE_LINE_COUNT)?);
    let mut line = definition_line;
    let mut next = 0;
    for index in (position / 128).saturating_sub(1)..count.min(position + 1) {
        let at = u64::from(memory.u32(absolute_lines, 8 * index)?);
        if at > position {
            break;
        }
        line = memory.u32(absolute_lines, 8 * index + 4)?;
        next = at + 1;
    }
    let changes = memory.u64(prototype, prototype::LINE_CHANGES).filter(|&table| table != 0)?;
    let changes = ByteStream::new(memory, changes.wrapping_add(next), position + 1 - next);
    Some(changes.fold(line, |line, change| line.wrapping_add_signed((change as i8).into())))
}
