//! Utilities that the crates of the `syscap` command share. They know nothing about profiles.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

pub mod clock;
pub mod files;
pub mod interpreters;
pub mod out_of_memory;
pub mod procfs;
pub mod text;
pub mod varint;
