//! The `syscap` command.
//!
//! Data flows one way: `record` writes a `capture`, a capture loads into a `profile`, and `report`
//! and `export` show a profile. `commands` has one module for each subcommand, and wires them up.

#![cfg_attr(fuzzing, no_main, allow(dead_code, unused_imports))]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the syscap command runs on Linux, on x86-64 and AArch64");

mod address_map;
mod capture;
mod commands;
mod diff;
mod export;
mod files;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod import;
mod memory;
mod pprof;
mod profile;
mod record;
mod report;
mod symbols;
mod text;
mod viewer;

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    commands::run().into()
}
