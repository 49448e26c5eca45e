//! Finds binaries, unwinds the stacks of other processes, and resolves addresses to symbols.
//!
//! A [`BinaryStore`] finds the [`Binary`] that a process mapped, and a [`ProcessTable`] tracks where
//! each process has it. With those, a [`StackWalker`] turns registers and stack memory into addresses,
//! and a [`Symbolizer`] turns an address into functions, files and lines.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

pub mod address_map;
mod binary;
mod debuginfod;
mod demangle;
pub mod disassemble;
mod dwarf;
mod file_copy;
mod function_code;
mod go;
mod image;
pub mod jit;
mod kernel;
mod mapped;
pub mod maps;
mod memory;
mod mounts;
mod open_files;
mod plt;
mod process_table;
mod root;
pub mod runtime;
mod space;
mod store;
mod symbolizer;
mod walker;

pub use binary::{Binary, Segment};
pub use image::file_contains;
pub use kernel::KernelSymbols;
pub use mapped::open_regular;
pub use memory::{PagedMemory, RemoteMemory, StackCopy};
pub use process_table::{Process, ProcessTable};
pub use space::{MappedModule, ProcessCode};
pub use store::{BinaryStore, Discovery, Identity, Module, SymbolDirs};
pub use symbolizer::Symbolizer;
pub use walker::{StackWalker, truncation_cause};
