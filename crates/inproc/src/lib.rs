//! The runtime inside a profiled process: its link to the recorder, its rings, the unwinding of its
//! own stacks, and the signal sampler. The `syscap` crate and the preloaded libraries are built on it.
//!
//! Most of this code can run in a signal handler or inside `malloc`. So it has no `std`, takes no
//! lock, allocates nothing, and makes its system calls [directly](sys). Of the C library it uses only
//! `environ`, `getauxval`, `_dl_find_object` and, on old kernels, `pthread_atfork`.
//!
//! It is an internal crate: any release may change any of it.

#![cfg_attr(not(test), no_std)]
#![cfg(all(target_os = "linux", target_endian = "little"))]
#![allow(
    missing_docs,
    clippy::new_without_default,
    reason = "only syscap's own crates see these items"
)]

pub mod address;
pub mod link;
pub mod local;
pub mod memory;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod preload;
pub mod process;
pub mod ring;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod sampler;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "no_stack.rs")]
pub mod stack;
pub mod sys;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod loader;
