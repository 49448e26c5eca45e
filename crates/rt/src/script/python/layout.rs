//! The offsets in CPython's structures, for each version.
//!
//! Up to 3.12 they are constants from that version's headers. From 3.13 on, `_PyRuntime` starts with
//! `_Py_DebugOffsets`, a table of offsets whose own order depends on the version.

use core::ffi::CStr;

use super::lines::LineFormat;
use crate::script::memory::ProcessMemory;
use crate::script::version::{LayoutError, UnsupportedVersion};

#[derive(Clone, Copy)]
pub struct Symbols {
    runtime: u64,
    code_type: u64,
    evaluator: u64,
    version: Version,
}

#[derive(Clone, Copy)]
enum Version {
    /// The address of `Py_Version`, which exists from 3.11 on.
    At(u64),
    Minor(u32),
    Before38,
}

/// How frames relate to native calls of the evaluation loop.
#[derive(Clone, Copy)]
pub enum Evaluator {
    /// Each frame has its own call of the function at this address.
    OneCallPerFrame(u64),
    /// The thread state points to a `_PyCFrame` with these fields. `is_entry` is a field of a frame, in
    /// the version that has no entry frames.
    CFrames {
        current_frame: u64,
        previous: u64,
        is_entry: Option<u64>,
    },
    EntryFrames,
}

/// How a frame gives its current instruction.
#[derive(Clone, Copy)]
pub enum Position {
    /// By a number, which counts units of `scale` bytes.
    Index { scale: i64 },
    /// By a pointer into the instructions, which start at `code_start` in the code object.
    Pointer { code_start: u64 },
    /// By a pointer into the thread's own copy of the instructions, as free-threaded builds have.
    ThreadLocalPointer { frame_index: u64, code_copies: u64 },
}

/// Two addresses, and then the offsets of fields, which are named for their structure.
#[derive(Clone, Copy)]
pub struct Layout {
    pub first_interpreter: u64,
    pub code_type: u64,
    pub interpreter_next: u64,
    pub first_thread: u64,
    pub thread_next: u64,
    pub thread_id: u64,
    pub current_frame: u64,
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_position: u64,
    pub frame_owner: u64,
    pub code_name: u64,
    pub code_file: u64,
    pub code_lines: u64,
    pub code_first_line: u64,
    pub object_type: u64,
    pub bytes_len: u64,
    pub bytes_data: u64,
    pub string_len: u64,
    pub string_state: u64,
    pub ascii_data: u64,
    pub compact_data: u64,
    /// The position of the bit field `kind` in a string's state.
    pub string_kind_shift: u32,
    pub has_qualified_names: bool,
    pub evaluator: Evaluator,
    pub position: Position,
    pub line_format: LineFormat,
}

/// Where the sections of `_Py_DebugOffsets` start, in words.
struct DebugSections {
    thread: u64,
    /// The distance from the start of the thread's section to `thread_id`.
    thread_id: u64,
    frame: u64,
    code: u64,
    object: u64,
    bytes: u64,
}

fn unsupported(name: &'static str, numbers: [Option<u32>; 2]) -> LayoutError {
    LayoutError::Unsupported(UnsupportedVersion {
        name,
        numbers,
        supported: "a release of Python 3.8 to 3.15",
    })
}

impl Symbols {
    pub fn find(export: &dyn Fn(&CStr) -> Option<u64>) -> Option<Self> {
        let code_type = export(c"PyCode_Type")?;
        // Each of these functions first appeared in that version.
        let additions = [(10, c"Py_NewRef"), (9, c"PyCMethod_New"), (8, c"PyConfig_Read")];
        let version = export(c"Py_Version").map(Version::At).unwrap_or_else(|| {
            let newest = additions.into_iter().find(|(_, name)| export(name).is_some());
            newest.map_or(Version::Before38, |(minor, _)| Version::Minor(minor))
        });
        Some(Self {
            runtime: export(c"_PyRuntime").unwrap_or(0),
            code_type,
            evaluator: export(c"_PyEval_EvalFrameDefault").unwrap_or(0),
            version,
        })
    }

    pub(in crate::script) fn layout(
        &self,
        memory: &impl ProcessMemory,
    ) -> Result<Layout, LayoutError> {
        const FINAL_RELEASE: u8 = 0xF;
        let [level, _, minor, major] = match self.version {
            Version::At(address) => memory.bytes(address, 0).ok_or(LayoutError::NotReady)?,
            Version::Minor(minor) => [FINAL_RELEASE << 4, 0, minor as u8, 3],
            Version::Before38 => return Err(unsupported("Python before", [Some(3), Some(8)])),
        };
        let numbers = [Some(major.into()), Some(minor.into())];
        if level >> 4 != FINAL_RELEASE {
            return Err(unsupported("a pre-release of Python", numbers));
        }
        let sections = match (major, minor) {
            (3, 8..=12) => return Ok(self.fixed_layout(minor)),
            (3, 13) => DebugSections {
                thread: 19,
                thread_id: 5,
                frame: 28,
                code: 34,
                object: 44,
                bytes: 64,
            },
            (3, 14) => DebugSections {
                thread: 22,
                thread_id: 5,
                frame: 31,
                code: 39,
                object: 50,
                bytes: 74,
            },
            (3, 15) => DebugSections {
                thread: 22,
                thread_id: 8,
                frame: 39,
                code: 47,
                object: 58,
                bytes: 86,
            },
            _ => return Err(unsupported("Python", numbers)),
        };
        self.described_layout(memory, minor, &sections).ok_or(LayoutError::NotReady)
    }

    fn fixed_layout(&self, minor: u8) -> Layout {
        let v3_8 = Layout {
            first_interpreter: self.runtime + 32,
            code_type: self.code_type,
            interpreter_next: 0,
            first_thread: 8,
            thread_next: 8,
            thread_id: 176,
            current_frame: 24,
            frame_previous: 24,
            frame_code: 32,
            frame_position: 104,
            frame_owner: 0,
            code_name: 112,
            code_file: 104,
            code_lines: 120,
            code_first_line: 40,
            object_type: 8,
            bytes_len: 16,
            bytes_data: 32,
            string_len: 16,
            string_state: 32,
            ascii_data: 48,
            compact_data: 72,
            string_kind_shift: 2,
            has_qualified_names: false,
            evaluator: Evaluator::OneCallPerFrame(self.evaluator),
            position: Position::Index { scale: 1 },
            line_format: LineFormat::Increments,
        };
        let v3_11 = Layout {
            first_interpreter: self.runtime + 40,
            first_thread: 16,
            thread_id: 152,
            current_frame: 56,
            frame_previous: 48,
            frame_position: 56,
            code_name: 128,
            code_file: 112,
            code_lines: 136,
            code_first_line: 72,
            has_qualified_names: true,
            evaluator: Evaluator::CFrames { current_frame: 8, previous: 16, is_entry: Some(68) },
            position: Position::Pointer { code_start: 184 },
            line_format: LineFormat::Locations,
            ..v3_8
        };
        match minor {
            ..=9 => v3_8,
            10 => Layout {
                frame_position: 96,
                position: Position::Index { scale: 2 },
                line_format: LineFormat::Ranges,
                ..v3_8
            },
            11 => v3_11,
            _ => Layout {
                first_thread: 72,
                thread_id: 136,
                frame_previous: 8,
                frame_code: 0,
                frame_owner: 70,
                code_first_line: 68,
                ascii_data: 40,
                compact_data: 56,
                evaluator: Evaluator::CFrames { current_frame: 0, previous: 8, is_entry: None },
                position: Position::Pointer { code_start: 192 },
                ..v3_11
            },
        }
    }

    fn described_layout(
        &self,
        memory: &impl ProcessMemory,
        minor: u8,
        &DebugSections { thread, thread_id, frame, code, object, bytes }: &DebugSections,
    ) -> Option<Layout> {
        (memory.bytes(self.runtime, 0)? == *b"xdebugpy").then_some(())?;
        let entry = |index: u64| memory.u64(self.runtime, 8 * index);
        let string = bytes + 3;
        let has_thread_local_code = entry(2)? != 0 && minor >= 14;
        Some(Layout {
            first_interpreter: self.runtime.wrapping_add(entry(5)?),
            code_type: self.code_type,
            interpreter_next: entry(8)?,
            first_thread: entry(9)?,
            thread_next: entry(thread + 2)?,
            thread_id: entry(thread + thread_id)?,
            current_frame: entry(thread + 4)?,
            frame_previous: entry(frame + 1)?,
            frame_code: entry(frame + 2)?,
            frame_position: entry(frame + 3)?,
            frame_owner: entry(frame + 5)?,
            code_name: entry(code + 3)?,
            code_file: entry(code + 1)?,
            code_lines: entry(code + 4)?,
            code_first_line: entry(code + 5)?,
            object_type: entry(object + 1)?,
            bytes_len: entry(bytes + 1)?,
            bytes_data: entry(bytes + 2)?,
            string_len: entry(string + 2)?,
            string_state: entry(string + 1)?,
            ascii_data: entry(string + 3)?,
            compact_data: entry(string + 3)?.wrapping_add(16),
            // The builds that have thread-local code also give the preceding field a whole byte.
            string_kind_shift: if has_thread_local_code { 8 } else { 2 },
            has_qualified_names: true,
            evaluator: Evaluator::EntryFrames,
            position: if has_thread_local_code {
                Position::ThreadLocalPointer {
                    frame_index: entry(frame + 7)?,
                    code_copies: entry(code + 10)?,
                }
            } else {
                Position::Pointer { code_start: entry(code + 9)? }
            },
            line_format: LineFormat::Locations,
        })
    }
}
