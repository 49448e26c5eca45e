//! Records a capture.
//!
//! A [`Session`] runs one loop on one thread. Each round of the loop waits until there is work, and
//! then drains every source. A source turns what it reads into typed events, and emits them through
//! a context that also tracks the recorded processes. The session encodes the events as a capture.
//! Meanwhile a second thread resolves the sampled addresses to symbols.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

pub mod cgroup;
mod child;
mod client_rings;
mod context;
#[cfg(test)]
mod fake_sink;
pub mod fuzz;
mod inherited;
mod options;
mod output;
mod poll;
mod preload;
mod processes;
mod runtimes;
mod script_snapshot;
mod session;
mod signals;
pub mod snapshot;
mod source;
pub mod sources;
mod symbolizer;
mod syscall_table;
mod sysprofd;
mod target;

pub use child::LaunchError;
pub use options::Segmentation;
pub use options::{Options, Sampler};
pub use session::{ExcerptRequest, Progress, Session, Status, StatusDisplay};
pub use target::Target;
