//! Walks the frames of Ruby.
//!
//! Ruby keeps a thread's *execution context* in thread-local storage, which recent versions do not export.
//! But the context points to its innermost *tag*, a jump buffer on the native stack, and the function that
//! set the tag keeps a pointer to the context beside it. So the context is found on the native stack, also
//! in a fiber. It has an array of control frames, each with an instruction sequence (`iseq`).

use core::ffi::CStr;

use super::memory::{ProcessMemory, Shared};
use super::stack::{Anchors, FrameSink};
use super::text::Text;
use super::thread::Thread;
use super::version::{LayoutError, UnsupportedVersion};

/// The greatest distance on the stack between a tag and the pointer to its context.
const MAX_TAG_DISTANCE: u64 = 2048;
const MAX_POINTERS_BEFORE_TAG: usize = 1024;
const MAX_NESTED_BLOCKS: usize = 256;

/// The fields of `rb_execution_context_t`.
mod context {
    pub const STACK: u64 = 0;
    pub const STACK_WORDS: u64 = 8;
    pub const INNERMOST_FRAME: u64 = 16;
    pub const TAG: u64 = 24;
}

/// The fields of `rb_control_frame_t`, and the flags in the first word of its environment.
mod frame {
    pub const PC: u64 = 0;
    pub const ISEQ: u64 = 16;
    pub const ENVIRONMENT: u64 = 32;

    pub const IS_LOCAL: u64 = 0x2;
    pub const ENDS_EVALUATOR: u64 = 0x20;
    pub const IS_C: u64 = 0x80;
    pub const KIND_MASK: u64 = 0x7FFF_0001;
    pub const DUMMY: u64 = 0x7999_0001;
}

/// The fields of `rb_iseq_constant_body`.
mod body {
    pub const CODE_WORDS: u64 = 4;
    pub const CODE: u64 = 8;
    pub const PATH: u64 = 64;
    pub const BASE_LABEL: u64 = 72;
    pub const LABEL: u64 = 80;
}

/// The bits in the first word of an object.
mod flags {
    pub const TYPE: u64 = 0x1F;
    pub const STRING: u64 = 0x05;
    pub const IS_FROZEN: u64 = 0x800;
    /// For a string, this means that its bytes are not embedded. For an array, it means that they are.
    pub const EMBEDDING: u64 = 0x2000;

    /// The type of an internal object, together with its kind.
    pub const INTERNAL_TYPE: u64 = 0xF01F;
    pub const SPECIAL_VARIABLES: u64 = 0x201A;
    pub const METHOD_ENTRY: u64 = 0x601A;
    pub const ISEQ: u64 = 0x701A;
}

#[derive(Clone, Copy)]
pub struct Symbols {
    api_version: u64,
}

pub struct Layout {
    frame_size: u64,
    /// The offset of `insns_info` in the body of an `iseq`.
    line_table: u64,
    /// Whether a short string has its length in its flags.
    has_length_in_flags: bool,
    singleton_flag: u64,
    class_names: ClassNames,
}

/// Where a class has its name, and where a singleton class has the object that it is attached to.
enum ClassNames {
    /// In the first entry of its table of instance variables.
    FirstTableEntry,
    /// Among its instance variables, where the name cannot be told from one of the script's values.
    Unreadable,
    Fields {
        name: u64,
        attached: u64,
    },
}

const V3_1: Layout = Layout {
    frame_size: 64,
    line_table: 120,
    has_length_in_flags: true,
    singleton_flag: 0x1000,
    class_names: ClassNames::FirstTableEntry,
};
const V3_2: Layout = Layout {
    line_table: 112,
    has_length_in_flags: false,
    class_names: ClassNames::Unreadable,
    ..V3_1
};
const V3_3: Layout =
    Layout { frame_size: 56, class_names: ClassNames::Fields { name: 152, attached: 128 }, ..V3_2 };
const V3_4: Layout = Layout { singleton_flag: 0x2000, ..V3_3 };
const V4_0: Layout =
    Layout { class_names: ClassNames::Fields { name: 152, attached: 136 }, ..V3_4 };

impl Symbols {
    pub fn find(export: &dyn Fn(&CStr) -> Option<u64>) -> Option<Self> {
        Some(Self { api_version: export(c"ruby_api_version")? })
    }

    pub(super) fn layout(
        &self,
        memory: &impl ProcessMemory,
    ) -> Result<&'static Layout, LayoutError> {
        match [0, 4].map(|offset| memory.u32(self.api_version, offset)) {
            [Some(3), Some(1)] => Ok(&V3_1),
            [Some(3), Some(2)] => Ok(&V3_2),
            [Some(3), Some(3)] => Ok(&V3_3),
            [Some(3), Some(4)] => Ok(&V3_4),
            [Some(4), Some(0)] => Ok(&V4_0),
            [None, _] => Err(LayoutError::NotReady),
            numbers => Err(LayoutError::Unsupported(UnsupportedVersion {
                name: "Ruby",
                numbers,
                supported: "Ruby 3.1 to 4.0",
            })),
        }
    }
}

impl Layout {
    pub(super) fn walk(
        &self,
        memory: &impl ProcessMemory,
        thread: &Thread<'_>,
        last_context: &mut u64,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let frames_of = |(slot, context)| {
            Some((context, self.control_frames(&Shared(memory), thread, slot, context)?))
        };
        // Looking for the last context first spares reading what every other word points to.
        let known = thread.stack_pointers(memory).take(MAX_POINTERS_BEFORE_TAG);
        let known = known.filter(|&(_, word)| word == *last_context);
        let Some((context, frames)) =
            known.chain(thread.stack_pointers(memory)).find_map(frames_of)
        else {
            return Some(());
        };
        *last_context = context;
        for (step, frame) in frames.step_by(self.frame_size as usize).enumerate() {
            (step < FrameSink::MAX_STEPS).then_some(())?;
            let environment = memory.u64(frame, frame::ENVIRONMENT)?;
            let flags = memory.u64(environment, 0)?;
            if flags & frame::IS_C == 0 && flags & frame::KIND_MASK != frame::DUMMY {
                self.add_frame(memory, frame, environment, sink)?;
                if flags & frame::ENDS_EVALUATOR != 0 {
                    sink.end_numbered_group();
                }
            }
        }
        Some(())
    }

    /// The addresses of the control frames, if the word `context` in the stack's `slot` points to the
    /// thread's context.
    fn control_frames(
        &self,
        memory: &impl ProcessMemory,
        thread: &Thread<'_>,
        slot: u64,
        context: u64,
    ) -> Option<core::ops::Range<u64>> {
        let tag = memory.u64(context, context::TAG)?;
        (tag >= thread.sp && tag.abs_diff(slot) < MAX_TAG_DISTANCE).then_some(())?;
        let start = memory.u64(context, context::STACK)?;
        let words = memory
            .u64(context, context::STACK_WORDS)
            .filter(|words| (256..1 << 32).contains(words))?;
        let end = start.checked_add(8 * words)?;
        let innermost = memory.u64(context, context::INNERMOST_FRAME)?;
        ((start..end).contains(&innermost) && (end - innermost).is_multiple_of(self.frame_size))
            .then_some(innermost..end)
    }

    fn add_frame(
        &self,
        memory: &impl ProcessMemory,
        frame: u64,
        environment: u64,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let iseq = memory.u64(frame, frame::ISEQ)?;
        has_internal_type(memory, iseq, flags::ISEQ).then_some(())?;
        let body = memory.u64(iseq, 16)?;
        let code = memory.u64(body, body::CODE)?;
        let code_words = u64::from(memory.u32(body, body::CODE_WORDS)?);
        if sink.is_empty() {
            // An instruction is the address of its implementation, inside the evaluation loop. The last
            // word of the code is an instruction, since `leave` has no operand.
            sink.set_anchors(Anchors::CallsOf(memory.u64(code, 8 * code_words.checked_sub(1)?)?));
        }
        self.push_name(memory, body, environment, &mut sink.function)?;
        let (path, len) = self.path(memory, memory.u64(body, body::PATH)?)?;
        sink.file.push_from(memory, path, len)?;

        // The program counter points past the current instruction. JIT code may not have set it yet.
        let next = memory.u64(frame, frame::PC)?.wrapping_sub(code) / 8;
        let position = if next <= code_words { next.saturating_sub(1) } else { 0 };
        sink.add_frame(self.line_at(memory, body, position).unwrap_or(0))
    }

    /// Writes a name such as `block in Account#deposit`, as the backtraces of Ruby 3.4 do.
    fn push_name<const N: usize>(
        &self,
        memory: &impl ProcessMemory,
        body: u64,
        environment: u64,
        name: &mut Text<N>,
    ) -> Option<()> {
        let (label, label_len) = self.string(memory, memory.u64(body, body::LABEL)?)?;
        let (method, method_len) = self.string(memory, memory.u64(body, body::BASE_LABEL)?)?;
        let Some(prefix_len) = label_len.checked_sub(method_len) else {
            return name.push_from(memory, label, label_len);
        };
        name.push_from(memory, label, prefix_len)?;
        let prefix_len = name.as_bytes().len();
        if self.push_class(memory, environment, name).is_none() {
            name.truncate(prefix_len);
        }
        name.push_from(memory, method, method_len)
    }

    /// Appends `Class#` or `Class.`, if the frame is inside a method of a class that has a name.
    fn push_class<const N: usize>(
        &self,
        memory: &impl ProcessMemory,
        environment: u64,
        name: &mut Text<N>,
    ) -> Option<()> {
        let mut class = memory.u64(method_entry(memory, environment)?, 32)?;
        let is_singleton = memory.u64(class, 0)? & self.singleton_flag != 0;
        if is_singleton {
            class = self.class_field(memory, class, true)?;
            let is_class_or_module = matches!(memory.u64(class, 0)? & flags::TYPE, 2 | 3);
            is_class_or_module.then_some(())?;
        }
        let path = self.class_field(memory, class, false)?;
        let (text, len) = self.string(memory, path)?;
        let is_name = memory.u64(path, 0)? & flags::IS_FROZEN != 0
            && memory.u8(text, 0)?.is_ascii_uppercase();
        is_name.then_some(())?;
        let start = name.as_bytes().len();
        name.push_from(memory, text, len)?;
        let is_in_constant =
            |byte: &u8| byte.is_ascii_alphanumeric() || b":_".contains(byte) || !byte.is_ascii();
        name.as_bytes().iter().skip(start).all(is_in_constant).then_some(())?;
        name.push(if is_singleton { b"." } else { b"#" });
        Some(())
    }

    /// The name of a class, or the object that a singleton class is attached to.
    fn class_field(
        &self,
        memory: &impl ProcessMemory,
        class: u64,
        is_singleton: bool,
    ) -> Option<u64> {
        match self.class_names {
            ClassNames::Fields { name, attached } => {
                memory.u64(class, if is_singleton { attached } else { name })
            }
            ClassNames::Unreadable => None,
            ClassNames::FirstTableEntry => {
                const ENTRY_SIZE: u64 = 24;
                const ID_SCOPE: u64 = 0xE;
                let table = memory.u64(memory.u64(class, 24)?, 8)?;
                let entry = memory
                    .u64(table, 48)?
                    .wrapping_add(memory.u64(table, 32)?.wrapping_mul(ENTRY_SIZE));
                // The interpreter's own variables have keys without a scope, unlike the script's.
                (memory.u64(entry, 8)? & ID_SCOPE == 0).then_some(())?;
                memory.u64(entry, 16)
            }
        }
    }

    /// A path is a string, or an array of the path as it was given and the absolute one, which may be nil.
    fn path(&self, memory: &impl ProcessMemory, path: u64) -> Option<(u64, u64)> {
        self.string(memory, path).or_else(|| {
            let is_embedded = memory.u64(path, 0)? & flags::EMBEDDING != 0;
            let elements = if is_embedded { path + 16 } else { memory.u64(path, 32)? };
            [8, 0].into_iter().find_map(|offset| self.string(memory, memory.u64(elements, offset)?))
        })
    }

    /// The address and the length of a string's bytes.
    fn string(&self, memory: &impl ProcessMemory, string: u64) -> Option<(u64, u64)> {
        let flags = memory.u64(string, 0).filter(|flags| flags & flags::TYPE == flags::STRING)?;
        Some(if flags & flags::EMBEDDING != 0 {
            (memory.u64(string, 24)?, memory.u64(string, 16)?)
        } else if self.has_length_in_flags {
            (string + 16, flags >> 14 & 0x1F)
        } else {
            (string + 24, memory.u64(string, 16)?)
        })
    }

    fn line_at(&self, memory: &impl ProcessMemory, body: u64, position: u64) -> Option<u32> {
        const ENTRY_SIZE: u64 = 12;
        let entries = memory.u64(body, self.line_table)?;
        let count = u64::from(memory.u32(body, self.line_table + 16)?);
        let rank = if count > 1 {
            rank(memory, memory.u64(body, self.line_table + 24)?, position)?
        } else {
            1
        };
        let index = rank.checked_sub(1).filter(|&index| index < count)?;
        memory.u32(entries, index * ENTRY_SIZE).filter(|&line| line as i32 > 0)
    }
}

fn has_internal_type(memory: &impl ProcessMemory, object: u64, kind: u64) -> bool {
    memory.u64(object, 0).is_some_and(|flags| flags & flags::INTERNAL_TYPE == kind)
}

/// The entry of the method in which a frame's code is written. A block's environment leads to the method's.
fn method_entry(memory: &impl ProcessMemory, mut environment: u64) -> Option<u64> {
    for _ in 0..MAX_NESTED_BLOCKS {
        if memory.u64(environment, 0)? & frame::IS_LOCAL == 0 {
            environment = memory.u64(environment.wrapping_sub(8), 0)? & !3;
            continue;
        }
        let mut entry = memory.u64(environment.wrapping_sub(16), 0)?;
        if has_internal_type(memory, entry, flags::SPECIAL_VARIABLES) {
            entry = memory.u64(entry, 8)?;
        }
        return has_internal_type(memory, entry, flags::METHOD_ENTRY).then_some(entry);
    }
    None
}

/// The number of line entries that start at or before `position`.
///
/// The table has a bit for each position. The counts for the first 54 are stored in seven bits each. After
/// them come blocks of 512 bits, each with its starting count and the counts before its 64-bit words.
fn rank(memory: &impl ProcessMemory, table: u64, position: u64) -> Option<u64> {
    let Some(position) = position.checked_sub(54) else {
        return Some(memory.u64(table, position / 9 * 8)? >> (position % 9 * 7) & 0x7F);
    };
    let block = table.wrapping_add(48 + position / 512 * 80);
    let word = position % 512 / 64;
    let before_word = if word == 0 { 0 } else { memory.u64(block, 8)? >> ((word - 1) * 9) & 0x1FF };
    let in_word = (memory.u64(block, 16 + 8 * word)? << (63 - position % 64)).count_ones();
    Some(u64::from(memory.u32(block, 0)?) + before_word + u64::from(in_word))
}
