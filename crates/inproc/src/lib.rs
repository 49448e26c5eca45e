//! The runtime inside a profiled process: its connection to the recorder, its rings, the unwinding of
//! its own stacks, and the signal sampler. The `syscap` crate and the preloaded libraries use it.
//!
//! Most of this code can run in a signal handler or inside `malloc`. So by default the crate has no
//! `std`, takes no lock, allocates nothing, and makes its system calls [directly](sys). From the C
//! library it then uses only `environ`, `getauxval`, `_dl_find_object` and, on old kernels,
//! `pthread_atfork`.
//!
//! Two features add the modules behind the `syscap` crate, which do use `std` and the C library:
//!
//! - `std` adds `client`, which sends marks, logs and counters, and holds labels.
//! - `profiler` adds `profiler`, the self-profiler.
//!
//! This crate is internal: any release may change any part of it.

#![cfg_attr(not(any(test, feature = "std")), no_std)]
#![cfg(all(target_os = "linux", target_endian = "little"))]
#![allow(
    missing_docs,
    clippy::new_without_default,
    reason = "only syscap's own crates see these items"
)]

pub mod address;
#[cfg(feature = "std")]
pub mod client;
pub mod env;
pub mod link;
pub mod local;
pub mod memory;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod preload;
pub mod process;
#[cfg(all(
    feature = "profiler",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu"
))]
pub mod profiler;
pub mod ring;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod sampler;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod script;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "no_stack.rs")]
pub mod stack;
pub mod sys;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod loader;
mod process_state;
#[cfg(feature = "std")]
mod secure_env;
