//! Reports for the terminal, and the same reports as JSON.

pub mod annotate;
mod callers;
pub(crate) mod columns;
mod counters;
pub mod diff;
mod diff_marks;
mod explanation;
mod flat;
mod functions;
mod header;
mod lines;
mod logs;
mod marks;
mod options;
mod outline;
mod own_code;
mod processes;
mod report;
pub mod stacks;
mod style;
mod table;
mod terminal;
mod tree;
mod verdict;
mod waits;

pub use counters::counter_json;
pub use options::{Options, Sort, View};
pub use own_code::own_code_hint;
pub use report::{print, print_summary, to_json};
pub use terminal::TerminalSize;
