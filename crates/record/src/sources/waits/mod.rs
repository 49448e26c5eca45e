//! The sources of waits, which are the time that threads spend off the CPU.
//!
//! With perf events, the kernel's context [`switches`] say exactly when a thread waits. Without
//! them, the scheduler's totals are [`polled`]. In both cases the [`inspector`] takes a snapshot of
//! a thread while it is blocked, which needs no signal.

mod batcher;
mod cause;
mod inspector;
mod polled;
mod stack;
mod switches;
mod timeline;

pub use polled::PolledWaitSource;
pub use switches::SwitchWaitSource;
