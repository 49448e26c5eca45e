//! Walks the frames of PHP. `executor_globals` points to the innermost frame, and each frame has its
//! function, its current instruction, and its caller.

use core::ffi::CStr;

use super::memory::ProcessMemory;
use super::stack::{Anchors, FrameSink};
use super::text::Text;
use super::thread::Thread;
use super::version::{LayoutError, UnsupportedVersion};

const INSTRUCTION_SIZE: u64 = 32;
const INSTRUCTION_LINE: u64 = 24;
const CLASS_NAME: u64 = 8;
const SUPPORTED: &str = "PHP 8.0 to 8.5 without thread safety";

/// The fields of `zend_execute_data`.
mod frame {
    pub const INSTRUCTION: u64 = 0;
    pub const FUNCTION: u64 = 24;
    pub const CALL_FLAGS: u64 = 40;
    pub const CALLER: u64 = 48;

    pub const ENDS_EVALUATOR: u32 = 1 << 17;
}

/// The fields that every `zend_function` has, and its kinds.
mod function {
    pub const KIND: u64 = 0;
    pub const NAME: u64 = 8;
    pub const CLASS: u64 = 16;

    pub const INTERNAL: u8 = 1;
    pub const USER: u8 = 2;
    pub const EVAL: u8 = 4;
}

#[derive(Clone, Copy)]
pub struct Symbols {
    /// The address of `executor_globals`, which thread-safe builds lack.
    globals: Option<u64>,
    modules: u64,
    evaluator: u64,
}

#[derive(Clone, Copy)]
pub struct Layout {
    evaluator: u64,
    /// The address of the pointer to the innermost frame.
    current_frame: u64,
    /// The offsets of fields in `zend_op_array`. The function's first line follows its file.
    instruction_count: u64,
    instructions: u64,
    file: u64,
}

impl Symbols {
    pub fn find(export: &dyn Fn(&CStr) -> Option<u64>) -> Option<Self> {
        Some(Self {
            evaluator: export(c"execute_ex")?,
            modules: export(c"module_registry")?,
            globals: export(c"executor_globals"),
        })
    }

    pub(super) fn layout(&self, memory: &impl ProcessMemory) -> Result<Layout, LayoutError> {
        let unsupported = |name, number| {
            LayoutError::Unsupported(UnsupportedVersion {
                name,
                numbers: [number, None],
                supported: SUPPORTED,
            })
        };
        let globals = self.globals.ok_or(unsupported("thread-safe PHP", None))?;
        let [current_frame, instruction_count, instructions, file] =
            match self.api_version(memory).ok_or(LayoutError::NotReady)? {
                20200930 | 20210902 => [488, 68, 72, 144],
                20220829 => [488, 80, 88, 152],
                20230831 => [488, 76, 80, 144],
                20240924 => [488, 96, 104, 168],
                20250925 => [512, 96, 104, 168],
                ..20200930 => return Err(unsupported("PHP before", Some(8))),
                api => return Err(unsupported("the PHP with API version", Some(api))),
            };
        let current_frame = globals + current_frame;
        Ok(Layout {
            evaluator: self.evaluator,
            current_frame,
            instruction_count,
            instructions,
            file,
        })
    }

    /// PHP exports no version number, but each module that it has registered holds that of its API.
    fn api_version(&self, memory: &impl ProcessMemory) -> Option<u32> {
        // The first module may be registered half-way, but it is whole once there is a second one.
        (memory.u32(self.modules, 24)? > 1).then_some(())?;
        let first_module = memory.u64(memory.u64(self.modules, 16)?, 0)?;
        memory.u32(first_module, 4).filter(|date| (20_000_000..21_000_000).contains(date))
    }
}

impl Layout {
    pub(super) fn walk(
        &self,
        memory: &impl ProcessMemory,
        thread: &Thread<'_>,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        // The frames belong to the main thread. Any other thread is an extension's.
        if !thread.is_main {
            return Some(());
        }
        sink.set_anchors(Anchors::CallsOf(self.evaluator));
        let mut frame = memory.u64(self.current_frame, 0)?;
        for depth in 0..FrameSink::MAX_STEPS {
            if frame == 0 {
                return Some(());
            }
            let function = memory.u64(frame, frame::FUNCTION)?;
            let kind = if function == 0 {
                function::INTERNAL
            } else {
                memory.u8(function, function::KIND)?
            };
            if kind != function::INTERNAL {
                matches!(kind, function::USER | function::EVAL).then_some(())?;
                self.add_frame(memory, frame, function, (depth == 0).then_some(thread), sink)?;
                if memory.u32(frame, frame::CALL_FLAGS)? & frame::ENDS_EVALUATOR != 0 {
                    sink.end_numbered_group();
                }
            }
            frame = memory.u64(frame, frame::CALLER)?;
        }
        None
    }

    /// `running_thread` is given for the innermost frame, whose stored instruction may be out of date.
    fn add_frame(
        &self,
        memory: &impl ProcessMemory,
        frame: u64,
        function: u64,
        running_thread: Option<&Thread<'_>>,
        sink: &mut FrameSink<'_>,
    ) -> Option<()> {
        let name = memory.u64(function, function::NAME)?;
        let class = memory.u64(function, function::CLASS)?;
        if name == 0 {
            sink.function.push(b"{main}");
        } else {
            if class != 0 {
                push_string(memory, memory.u64(class, CLASS_NAME)?, &mut sink.function)?;
                sink.function.push(b"::");
            }
            push_string(memory, name, &mut sink.function)?;
        }
        push_string(memory, memory.u64(function, self.file)?, &mut sink.file)?;

        let start = memory.u64(function, self.instructions)?;
        let count = u64::from(memory.u32(function, self.instruction_count)?);
        let code = start..start.checked_add(count * INSTRUCTION_SIZE)?;
        let live = running_thread.and_then(|thread| {
            thread.live_instruction_pointer(memory, code.clone(), INSTRUCTION_SIZE)
        });
        let stored = memory.u64(frame, frame::INSTRUCTION).filter(|stored| code.contains(stored));
        sink.add_frame(match live.or(stored) {
            Some(instruction) => memory.u32(instruction, INSTRUCTION_LINE)?,
            // While an exception unwinds a frame, the frame runs an instruction of the engine's.
            None => 0,
        })
    }
}

/// Appends a `zend_string`.
fn push_string<const N: usize>(
    memory: &impl ProcessMemory,
    string: u64,
    text: &mut Text<N>,
) -> Option<()> {
    const STRING_TYPE: u32 = 6;
    (memory.u32(string, 4)? & 0xF == STRING_TYPE).then_some(())?;
    text.push_from(memory, string + 24, memory.u64(string, 16)?)
}
