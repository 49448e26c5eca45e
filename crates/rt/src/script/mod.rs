//! Walks the script frames of CPython, Ruby, PHP and Lua.
//!
//! An interpreter changes its frames within microseconds, and a late walk looks valid but is wrong. So a
//! thread's frames are read only while it stands still: by its own signal handler or allocation hook, or
//! by the recorder while the thread is blocked or stopped. The same walkers serve all of these, because
//! they read through [`ProcessMemory`]. They call nothing in the interpreter, and they write nothing.
//!
//! A thread can be interrupted while it changes its frames. So the walkers check the type of each object
//! that they follow, and bound every loop.

mod lua;
mod memory;
mod php;
mod python;
mod ruby;
mod stack;
mod text;
mod thread;
mod version;

use core::ffi::CStr;

pub use memory::ProcessMemory;
use stack::FrameSink;
pub use stack::{NOT_READ, NativeStack, ScriptStack};
pub use text::DEFINITION_LINE_SEPARATOR;
pub use thread::Thread;
use version::LayoutError;
pub use version::UnsupportedVersion;

use crate::label::Label;

/// The variable that, if it is 1, keeps the preloaded libraries from reading script frames.
pub const NO_SCRIPTS_VARIABLE: &CStr = c"SYSCAP_NO_SCRIPT_FRAMES";
/// The name of the threads with which the recorder traces interpreters.
pub const TRACER_NAME: &str = "syscap-tracer";

/// The exported symbols through which an interpreter is read.
#[derive(Clone, Copy)]
pub struct Interpreter(Symbols);

#[derive(Clone, Copy)]
enum Symbols {
    Python(python::Symbols),
    Ruby(ruby::Symbols),
    Php(php::Symbols),
    Lua(lua::Symbols),
}

#[derive(Clone, Copy)]
enum Layout {
    Python(python::Layout),
    Ruby(&'static ruby::Layout),
    Php(php::Layout),
    Lua(lua::Symbols),
}

impl Interpreter {
    /// Finds the interpreter in a process. `export` returns the address of an exported symbol.
    pub fn find(export: &dyn Fn(&CStr) -> Option<u64>) -> Option<Self> {
        let symbols = python::Symbols::find(export)
            .map(Symbols::Python)
            .or_else(|| ruby::Symbols::find(export).map(Symbols::Ruby))
            .or_else(|| php::Symbols::find(export).map(Symbols::Php))
            .or_else(|| lua::Symbols::find(export).map(Symbols::Lua));
        symbols.map(Self)
    }

    /// Checks that the interpreter's version is one whose frames can be read.
    pub fn check_version(&self, memory: &impl ProcessMemory) -> Result<(), UnsupportedVersion> {
        match self.layout(memory) {
            Err(LayoutError::Unsupported(version)) => Err(version),
            Ok(_) | Err(LayoutError::NotReady) => Ok(()),
        }
    }

    fn layout(&self, memory: &impl ProcessMemory) -> Result<Layout, LayoutError> {
        match &self.0 {
            Symbols::Python(symbols) => symbols.layout(memory).map(Layout::Python),
            Symbols::Ruby(symbols) => symbols.layout(memory).map(Layout::Ruby),
            Symbols::Php(symbols) => symbols.layout(memory).map(Layout::Php),
            Symbols::Lua(symbols) => symbols.check_version(memory).map(|()| Layout::Lua(*symbols)),
        }
    }
}

/// Walks the script frames of one thread.
#[derive(Clone, Copy)]
pub struct ScriptWalker {
    interpreter: Interpreter,
    /// The layout of the interpreter's structures, once its version has been read.
    layout: Option<Layout>,
    /// Where the thread's state was at the last walk. This is only a hint, and is checked each time.
    last_state: u64,
}

impl ScriptWalker {
    /// Creates a walker for one of the interpreter's threads.
    pub const fn new(interpreter: Interpreter) -> Self {
        Self { interpreter, layout: None, last_state: 0 }
    }

    /// Fills `stack` with the frames of `thread`, which must not run meanwhile. `intern` returns the word
    /// that stands for a frame. The stack is empty if the thread runs no script, and has the one frame
    /// [`NOT_READ`] if its frames are inconsistent at this instant.
    pub fn walk(
        &mut self,
        memory: &impl ProcessMemory,
        thread: &Thread<'_>,
        stack: &mut ScriptStack,
        intern: &mut dyn FnMut(&Label<'_>) -> u64,
    ) -> Result<(), UnsupportedVersion> {
        let mut sink = FrameSink::new(stack, intern);
        let layout = match &self.layout {
            Some(layout) => layout,
            None => match self.interpreter.layout(memory) {
                Ok(layout) => self.layout.insert(layout),
                Err(LayoutError::NotReady) => return Ok(()),
                Err(LayoutError::Unsupported(version)) => return Err(version),
            },
        };
        let result = match layout {
            Layout::Python(layout) => layout.walk(memory, thread, &mut self.last_state, &mut sink),
            Layout::Ruby(layout) => layout.walk(memory, thread, &mut self.last_state, &mut sink),
            Layout::Php(layout) => layout.walk(memory, thread, &mut sink),
            Layout::Lua(symbols) => lua::walk(symbols, memory, thread, &mut sink),
        };
        sink.finish(result.is_some());
        Ok(())
    }
}
