//! The questions that views ask of a profile. Most start from a [`Selection`].

mod activity;
mod calls;
mod code_finder;
mod critical_path;
mod deadlocks;
mod filter;
mod hot_lines;
mod interpreter_frames;
mod mark_groups;
mod metric_choice;
mod parallelism;
mod pattern;
mod quality;
mod recursion;
mod releases;
mod row_sums;
mod selection;
mod shown_stacks;
mod thread_time;
mod timed;

pub use activity::{Activity, TaskId};
pub use calls::{CallNode, CallTree};
pub use code_finder::{CodeFinder, MissingCode};
pub use critical_path::{CriticalPath, PathStep};
pub use deadlocks::Deadlock;
pub use filter::{Filter, Frames, ThreadFilter};
pub use hot_lines::HotLines;
pub use mark_groups::{GroupBy, MarkGroup};
pub use parallelism::{Parallelism, SerialPhase};
pub use pattern::FramePattern;
pub use quality::Quality;
pub use selection::Selection;
pub use thread_time::ThreadTime;
pub use timed::TimedValue;
