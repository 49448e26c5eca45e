//! Gets symbols for JIT code from node and java.
//!
//! [`launch`] adds the options that make such a runtime list its JIT code in a perf map, and
//! [`perf_map`] removes those files afterwards. The `syscap-symbols` crate reads them.

mod added_options;
mod code_lists;
mod invocation;
mod java;
pub mod launch;
mod node;
pub mod perf_map;

pub use code_lists::CodeListRequester;
pub use invocation::{Environment, program_of};
