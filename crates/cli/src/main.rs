//! The `syscap` command: parses arguments, connects the other crates, and prints.
//!
//! Data flows one way. `syscap-record` writes a capture, which `syscap-capture` encodes.
//! `syscap-profile` loads a capture into a profile, and `syscap-views` renders a profile as text,
//! as a web page, or in another tool's format.
//!
//! `commands` has one module for each subcommand. `messages` prints what all the crates log.

#![cfg_attr(fuzzing, no_main, allow(dead_code, unused_imports))]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the syscap command runs on Linux, on x86-64 and AArch64");

mod choice;
mod commands;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod messages;
mod status_line;

#[cfg_attr(not(fuzzing), global_allocator)]
static ALLOCATOR: syscap_base::out_of_memory::Allocator = syscap_base::out_of_memory::Allocator;

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    messages::install();
    commands::run().into()
}
