//! The questions that views ask of a profile. Most start from a [`Selection`].

mod calls;
mod filter;
mod metric_choice;
mod quality;
mod selection;
mod thread_time;
mod timed;

pub use calls::{CallNode, CallTree};
pub use filter::{Filter, ThreadFilter};
pub use quality::Quality;
pub use selection::Selection;
pub use thread_time::ThreadTime;
pub use timed::TimedValue;
