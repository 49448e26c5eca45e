//! The self-profiler, which a program starts to sample its own threads.
//!
//! A *run* lasts from a start to a stop, and a process has at most one at a time. Each run has a
//! background thread, which keeps a timer on every sampled thread. Signal handlers write samples
//! to rings, as they do for a recorder, and the background thread drains those into the capture.
//!
//! Only the signal handlers here are async-signal-safe. The rest allocates and locks.

mod background;
mod capture_file;
mod capture_writer;
mod destination;
mod mappings;
mod metadata;
mod ring_reader;
mod run;
mod sampled_threads;
mod settings;
mod signals;
mod state;
mod tasks;

pub use settings::{Output, Settings};
pub use signals::chain_signal;
pub use state::{add_this_thread, enable_toggle, is_running, path, start, stop, unregister};
