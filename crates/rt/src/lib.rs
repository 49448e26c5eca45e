//! The part of syscap that may run in a signal handler or inside `malloc`.
//!
//! This crate has no `std` and no `alloc`, so it cannot lock or allocate. It is internal: any
//! release may change any of it.

#![no_std]
#![deny(clippy::panic, clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

pub mod agent;
pub mod event;
pub mod heap;
pub mod label;
pub mod launcher;
pub mod period;
pub mod ring;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod script;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod unwind;
pub mod weights;
