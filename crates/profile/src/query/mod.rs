//! The questions that views ask of a profile. Most start from a [`Selection`].

mod calls;
mod filter;
mod hot_lines;
mod interpreter_frames;
mod metric_choice;
mod pattern;
mod quality;
mod selection;
mod shown_stacks;
mod thread_time;
mod timed;

pub use calls::{CallNode, CallTree};
pub use filter::{Filter, Frames, ThreadFilter};
pub use hot_lines::HotLines;
pub use pattern::FramePattern;
pub use quality::Quality;
pub use selection::Selection;
pub use thread_time::ThreadTime;
pub use timed::TimedValue;
