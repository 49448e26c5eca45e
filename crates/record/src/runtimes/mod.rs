//! Makes JIT runtimes list their code. The `syscap-symbols` crate reads the lists.
//!
//! node, Deno and Bun list their code only if they start with certain options, and the JVM needs one
//! for whole stacks. [`RuntimeLauncher`] adds those, also where the command starts the runtime in
//! turn. The JVM and .NET can be asked while they run, which [`CodeListRequester`] does.

mod added_options;
mod bun;
mod code_lists;
mod deno;
mod invocation;
mod java;
mod launch;
mod launch_log;
mod list_files;
mod node;
mod option_server;
mod options;
mod v8;
mod wrappers;

pub use code_lists::CodeListRequester;
pub use invocation::{Environment, program_of};
pub use launch::RuntimeLauncher;
pub use launch_log::LaunchLog;
