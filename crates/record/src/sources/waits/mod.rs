//! The sources of waits, which are the time that threads spend off the CPU.
//!
//! With perf events, the kernel's context [`switches`] say exactly when a thread waits. Without
//! them, the scheduler's totals are [`polled`]. In both cases the [`inspector`] takes a snapshot of
//! a thread while it is blocked, which needs no signal. While a thread waits for a mutex, [`holders`] polls who has it.

mod batcher;
mod cause;
mod holders;
mod inspector;
mod polled;
mod stack;
mod switches;
mod target;
mod timeline;

pub use batcher::{Wait, WaitBatcher};
pub use inspector::{Inspection, ThreadInspector, ThreadSnapshot};
pub use polled::PolledWaitSource;
pub use stack::BlockedStackWalker;
pub use switches::SwitchWaitSource;
