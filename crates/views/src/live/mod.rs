//! The live view of `syscap top`.
//!
//! Each second's profile is reduced to a [`Slice`], and a [`Window`] sums the latest slices. The
//! [`Screen`] draws a window in a terminal, and [`print_snapshot`] prints it as plain text.

mod screen;
mod snapshot;
mod window;

pub use screen::{Action, Screen};
pub use snapshot::print_snapshot;
pub use window::{Slice, Window};
