//! The event model, the stack type, and their encoding in a capture file. Sources emit [`Event`]s to a
//! [`Sink`]. The [`Encoder`] writes them as Sysprof's capture frames and syscap's extensions, and
//! [`decode`] reads them back. `docs/format.md` specifies the file.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

mod add_symbols;
pub mod arguments;
pub mod code;
mod compress;
mod damage;
mod decoder;
mod embedded;
mod encoder;
mod event;
pub mod folder;
pub mod heap;
mod input;
mod merge;
mod method;
mod output;
pub mod overlap;
mod read_ahead;
mod stack;
pub mod symbols;
pub mod sysprof_symbols;
pub mod totals;
mod tree;
pub mod waits;

pub use syscap_metadata as metadata;

pub use add_symbols::copy_with_symbols;
pub use compress::{Compression, read_whole};
pub use damage::{damage_warnings, damaged_file_warning};
pub use decoder::{FileSummary, decode};
pub use embedded::{EmbeddedFiles, embed};
pub use encoder::Encoder;
pub use event::{ChildCapture, Event, MappedCode, SampleOrigin, Sink, emit_metadata};
pub use input::Input;
pub use merge::merge;
pub use method::describe_method;
pub use output::Output;
pub use stack::{
    Frame, FrameNames, KernelMarker, ScriptFrame, Stack, StackBuf, TRUNCATED, instruction_address,
};
pub use tree::{NodeId, Tree};

/// The function and the library of an address at which nothing was mapped.
pub const UNKNOWN: &str = "[unknown]";
/// The path of code that no file holds, such as a JIT compiler's output.
pub const ANONYMOUS: &str = "[anon]";
/// The library name of the kernel's own functions.
pub const KERNEL: &str = "[kernel]";
/// The embedded file that lists the kernel's symbols.
pub const KALLSYMS: &str = "/proc/kallsyms";
