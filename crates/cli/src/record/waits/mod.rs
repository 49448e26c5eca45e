//! Records the time that threads spend off the CPU.
//!
//! The kernel's [`switches`] say exactly when that is; without perf events it is [`polled`]. Either
//! way the recorder takes a [`sight`] of a thread while it is blocked, which needs no signal.

mod cause;
mod log;
mod polled;
mod sight;
mod stack;
mod switches;

pub use polled::Polled;
pub use switches::Switches;
