//! Walks the frames of CPython.
//!
//! `_PyRuntime` lists the interpreters, each of which lists its thread states. A thread state leads to
//! the innermost frame, and each frame has its code object, its position there, and its caller.

mod layout;
mod lines;

use layout::{Evaluator, Position};
pub(super) use layout::{Layout, Symbols};

use super::memory::{ByteStream, ProcessMemory, Shared};
use super::stack::{Anchors, FrameSink};
use super::text::Text;
use super::thread::Thread;

const MAX_THREAD_STATES: usize = 8192;
/// A frame with this `owner` or a higher one is not Python code. It marks an entry to the evaluation loop.
const OWNED_BY_INTERPRETER: u8 = 3;
/// The low bits in which a reference on the interpreter's stack has flags.
const REFERENCE_TAG_BITS: u64 = 3;
/// The most bytes that the evaluation loop has on the native stack.
const MAX_EVALUATOR_FRAME_BYTES: u64 = 2048;
const MAX_STRING_CHARACTERS: u64 = 1024;

impl Layout {
    pub(super) fn walk(
        &self,
        memory: &impl ProcessMemory,
        thread: &Thread<'_>,
        last_state: &mut u64,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let shared = Shared(memory);
        let running = |state| Some((state, self.current_frame_of(memory, state, thread)?));
        let found = running(*last_state).or_else(|| self.thread_states(&shared).find_map(running));
        let Some((state, current)) = found else { return Some(()) };
        *last_state = state;
        match self.evaluator {
            Evaluator::OneCallPerFrame(address) => {
                sink.set_anchors(Anchors::CallsOf(address));
                for frame in
                    linked_list(memory, current, self.frame_previous).take(FrameSink::MAX_STEPS)
                {
                    self.add_frame(memory, frame, sink)?;
                    sink.end_numbered_group();
                    if memory.u64(frame, self.frame_previous)? == 0 {
                        return Some(());
                    }
                }
                None
            }
            Evaluator::EntryFrames => self.walk_entry_frames(memory, current, None, sink),
            Evaluator::CFrames { previous, .. } => {
                self.walk_from_cframe(memory, current, sink).or_else(|| {
                    // The loop makes its `_PyCFrame` current just before it fills it in. Until then,
                    // the thread still runs the frames of the previous one.
                    let is_entering = thread.registers.is_some()
                        && current.wrapping_sub(thread.sp) < MAX_EVALUATOR_FRAME_BYTES
                        && !sink.is_full();
                    is_entering.then(|| sink.clear())?;
                    self.walk_from_cframe(memory, memory.u64(current, previous)?, sink)
                })
            }
        }
    }

    fn thread_states(&self, memory: &impl ProcessMemory) -> impl Iterator<Item = u64> {
        let first = memory.u64(self.first_interpreter, 0).unwrap_or(0);
        let interpreters =
            linked_list(memory, first, self.interpreter_next).take(MAX_THREAD_STATES);
        let states = interpreters.flat_map(|interpreter| {
            let first = memory.u64(interpreter, self.first_thread).unwrap_or(0);
            linked_list(memory, first, self.thread_next)
        });
        states.take(MAX_THREAD_STATES)
    }

    /// The state's current frame or `_PyCFrame`, if the state is the thread's and runs code.
    fn current_frame_of(
        &self,
        memory: &impl ProcessMemory,
        state: u64,
        thread: &Thread<'_>,
    ) -> Option<u64> {
        let shared = Shared(memory);
        thread.is_pthread(memory, shared.u64(state, self.thread_id)?).then_some(())?;
        let current = shared.u64(state, self.current_frame)?;
        let runs_code = match self.evaluator {
            // Only the root `_PyCFrame` has no previous one. Another's frame may not be filled in yet.
            Evaluator::CFrames { previous, .. } => shared.u64(current, previous)? != 0,
            _ => current != 0,
        };
        runs_code.then_some(current)
    }

    /// Walks the frames of Python 3.11 or 3.12, where each call of the loop has a `_PyCFrame`.
    fn walk_from_cframe(
        &self,
        memory: &impl ProcessMemory,
        mut cframe: u64,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let Evaluator::CFrames { current_frame, previous, is_entry } = self.evaluator else {
            return None;
        };
        let mut frame = memory.u64(cframe, current_frame)?;
        let Some(is_entry) = is_entry else {
            return self.walk_entry_frames(memory, frame, Some(cframe), sink);
        };
        if frame == 0 {
            return (memory.u64(cframe, previous)? == 0).then_some(());
        }
        for _ in 0..FrameSink::MAX_STEPS {
            self.add_frame(memory, frame, sink)?;
            let caller = memory.u64(frame, self.frame_previous).filter(|&it| it != frame)?;
            if memory.u8(frame, is_entry)? != 0 {
                sink.end_group(cframe);
                cframe = memory.u64(cframe, previous)?;
                (memory.u64(cframe, current_frame)? == caller).then_some(())?;
                if caller == 0 {
                    return Some(());
                }
            }
            frame = caller;
        }
        None
    }

    /// Walks the frames of Python 3.12 or later, where each call of the loop puts an entry frame on the
    /// native stack. Only 3.12 also has a `cframe` for each call. The two must agree, since the links of a
    /// frame that is being entered are stale.
    fn walk_entry_frames(
        &self,
        memory: &impl ProcessMemory,
        mut frame: u64,
        mut cframe: Option<u64>,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        for _ in 0..FrameSink::MAX_STEPS {
            let caller = memory.u64(frame, self.frame_previous).filter(|&it| it != frame)?;
            if memory.u8(frame, self.frame_owner)? < OWNED_BY_INTERPRETER {
                self.add_frame(memory, frame, sink)?;
            } else {
                if let Some(cframe) = cframe.take()
                    && let Evaluator::CFrames { current_frame, previous, .. } = self.evaluator
                {
                    let expected = memory.u64(memory.u64(cframe, previous)?, current_frame)?;
                    let is_beside = cframe.abs_diff(frame) <= MAX_EVALUATOR_FRAME_BYTES;
                    (is_beside && caller == expected).then_some(())?;
                }
                sink.end_group(frame);
                if caller == 0 {
                    return Some(());
                }
            }
            frame = caller;
        }
        None
    }

    fn add_frame(
        &self,
        memory: &impl ProcessMemory,
        frame: u64,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let code = memory.u64(frame, self.frame_code)? & !REFERENCE_TAG_BITS;
        (memory.u64(code, self.object_type)? == self.code_type).then_some(())?;
        let first_line = memory.u32(code, self.code_first_line)?;
        // The interpreter's own trampolines have no line.
        if first_line == 0 {
            return Some(());
        }
        self.push_string(memory, memory.u64(code, self.code_name)?, &mut sink.function)?;
        if !self.has_qualified_names {
            sink.function.push_definition_line(first_line);
        }
        self.push_string(memory, memory.u64(code, self.code_file)?, &mut sink.file)?;

        let table = memory.u64(code, self.code_lines)?;
        let len = memory.u64(table, self.bytes_len)?;
        let table = ByteStream::new(memory, table.wrapping_add(self.bytes_data), len);
        let offset = self.instruction_offset(memory, frame, code)?;
        sink.add_frame(self.line_format.line_at(table, offset, first_line))
    }

    /// The byte offset of the frame's current instruction, which is negative before the first one.
    fn instruction_offset(
        &self,
        memory: &impl ProcessMemory,
        frame: u64,
        code: u64,
    ) -> Option<i64> {
        let start = match self.position {
            Position::Index { scale } => {
                return Some(i64::from(memory.u32(frame, self.frame_position)? as i32) * scale);
            }
            Position::Pointer { code_start } => code.wrapping_add(code_start),
            Position::ThreadLocalPointer { frame_index, code_copies } => {
                // The array of copies starts with its length.
                let index = u64::from(memory.u32(frame, frame_index)?);
                memory.u64(memory.u64(code, code_copies)?, 8 + 8 * index)?
            }
        };
        Some(memory.u64(frame, self.frame_position)?.wrapping_sub(start) as i64)
    }

    /// Appends a `str` object as UTF-8.
    fn push_string<const N: usize>(
        &self,
        memory: &impl ProcessMemory,
        string: u64,
        text: &mut Text<N>,
    ) -> Option<()> {
        const IS_COMPACT: u32 = 1 << 3;
        const IS_ASCII: u32 = 1 << 4;
        let state = memory.u32(string, self.string_state)? >> self.string_kind_shift;
        let len = memory.u64(string, self.string_len)?;
        let width = Some(u64::from(state & 7)).filter(|width| width.is_power_of_two())?;
        if state & IS_COMPACT != 0 && state & IS_ASCII != 0 {
            return text.push_from(memory, string.wrapping_add(self.ascii_data), len);
        }
        let data = if state & IS_COMPACT != 0 {
            string.wrapping_add(self.compact_data)
        } else {
            memory.u64(string, self.compact_data)?
        };
        for index in 0..len.min(MAX_STRING_CHARACTERS) {
            let mut bytes = [0; 4];
            memory.read(data.wrapping_add(index * width), bytes.get_mut(..width as usize)?)?;
            let character = char::from_u32(u32::from_le_bytes(bytes)).filter(|&it| it != '\0');
            text.push(
                character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut bytes).as_bytes(),
            );
        }
        Some(())
    }
}

/// The nodes from `first` on, each of which has the address of the following one at the offset `next`.
fn linked_list(memory: &impl ProcessMemory, first: u64, next: u64) -> impl Iterator<Item = u64> {
    core::iter::successors(Some(first), move |&node| memory.u64(node, next))
        .take_while(|&node| node != 0)
}
