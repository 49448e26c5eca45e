//! Sends a program's marks, logs, counters and stacks to the recorder, and holds its labels.
//!
//! The `syscap` crate wraps this module, and mirrors it with stubs on other systems. The module
//! needs `std` for its thread-locals, but nothing in it allocates or locks.

mod clock;
mod counter;
pub(crate) mod errno;
mod events;
mod heap_hook;
pub(crate) mod labels;
mod message;
mod thread_key;
mod thread_ring;

pub use clock::now;
pub use counter::{CounterId, set_counter};
pub use events::{allocated, freed, log, mark, sample, trace};
pub use heap_hook::with_heap_hook;
pub use labels::with_label_stack;
pub use message::{Message, format_into};

pub use crate::process::is_active;
pub use crate::secure_env::secure_variable;
pub use crate::stack::Caller;
