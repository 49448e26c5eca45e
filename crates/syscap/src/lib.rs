//! Puts a program's own marks, logs and counters on its profile's timeline.
//!
//! ```
//! use syscap::{Counter, Level};
//!
//! static QUEUE: Counter<i64> = Counter::new("app", "queue", "jobs that wait");
//!
//! for number in 0..3 {
//!     let _frame = syscap::scope!("ui", "frame", "number {number}");
//!     QUEUE.set(40);
//!     syscap::log!(Level::Info, "app", "drawing frame {number}");
//! }
//! ```
//!
//! Run the program under `syscap record` or `sysprof-cli`. When nothing records, each call is one
//! load and one branch, and its arguments are not evaluated. On other systems than Linux it is nothing.
//!
//! Each thread writes to a ring of its own in shared memory, which it makes at its first event.
//! After that an event takes no lock, allocation or system call. If the ring is full, the event is
//! dropped and counted; the program never waits for syscap. Events may come from a signal handler,
//! from a thread-local's destructor and from the child of a `fork`. One that interrupts another on
//! the same thread is dropped and counted.
//!
//! A program can also profile itself, with no recorder: see `Profiler`, and for interpreters [`Label`].
//!
//! # Features
//!
//! - `profiler`, on by default: `Profiler`.
//! - `tracing`: `init_tracing` and `TracingLayer` turn spans into marks and events into logs.
//! - `log`: `init_log` and `Logger` pass on what the `log` crate gets.

mod allocator;
mod bridge;
#[cfg_attr(not(all(target_os = "linux", target_endian = "little")), path = "no_collector.rs")]
mod collector;
mod counter;
mod label;
mod level;
#[cfg(feature = "profiler")]
mod profiler;
mod scope;
mod text;
mod time;

pub use allocator::Allocator;
#[cfg(feature = "log")]
pub use bridge::log::{Logger, init_log};
#[cfg(feature = "tracing")]
pub use bridge::tracing::{TracingLayer, init_tracing};
use collector::Caller;
pub use counter::{Counter, Number};
pub use label::{Label, Pause};
pub use level::Level;
#[cfg(feature = "profiler")]
pub use profiler::{Clock, Profiler, ProfilerBuilder, Stacks};
pub use scope::Scope;
pub use time::Time;

/// What the macros and the C library call. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::collector::{
        Caller, CounterId, allocation, log, mark, set_counter, thread_stack, with_labels,
    };
    pub use crate::label::count_pauses;
    pub use crate::text::Message;
}

/// Whether a recorder takes this process's events. Use it to skip work that only serves them.
#[inline(always)]
pub fn is_active() -> bool {
    collector::is_active()
}

/// Marks a span of time that is over: `mark!(group, name, start..end)`, with an optional message.
///
/// The group keeps 23 bytes, the name 39 and the message 4,000. Marks are summed by group and name,
/// so put what varies in the message.
///
/// ```
/// let start = syscap::Time::now();
/// let rows = 12;
/// syscap::mark!("db", "query", start..syscap::Time::now(), "{rows} rows");
/// ```
#[macro_export]
macro_rules! mark {
    ($group:expr, $name:expr, $span:expr $(,)?) => {
        $crate::mark!($group, $name, $span, "")
    };
    ($group:expr, $name:expr, $span:expr, $($message:tt)+) => {
        if $crate::is_active() {
            $crate::__private::mark(
                ::core::primitive::str::as_bytes(&$group),
                ::core::primitive::str::as_bytes(&$name),
                $span,
                ::core::format_args!($($message)+).into(),
            );
        }
    };
}

/// Starts a mark that ends when the returned [`Scope`] is dropped: `scope!(group, name)`, with an
/// optional message, which is formatted at once and keeps 200 bytes.
///
/// ```
/// let path = "notes.txt";
/// let _loading = syscap::scope!("io", "load", "{path}");
/// ```
#[macro_export]
macro_rules! scope {
    ($group:expr, $name:expr $(,)?) => {
        $crate::scope!($group, $name, "")
    };
    ($group:expr, $name:expr, $($message:tt)+) => {
        if $crate::is_active() {
            $crate::Scope::__start(&$group, &$name, ::core::format_args!($($message)+))
        } else {
            $crate::Scope::__inactive()
        }
    };
}

/// Logs a message: `log!(level, domain, message)`. The domain keeps 31 bytes and the message 4,000.
///
/// ```
/// syscap::log!(syscap::Level::Warning, "net", "no answer after {} ms", 500);
/// ```
#[macro_export]
macro_rules! log {
    ($level:expr, $domain:expr, $($message:tt)+) => {
        if $crate::is_active() {
            $crate::__private::log(
                $crate::Level::__severity($level),
                ::core::primitive::str::as_bytes(&$domain),
                ::core::format_args!($($message)+).into(),
            );
        }
    };
}

/// Records the calling thread's stack as a sample. It counts under `--metric own-samples`, and stands
/// for no CPU time.
///
/// Stacks need no frame pointers, and keep 256 frames. Each page of the thread's stack
/// costs a system call the first time, to learn that it can be read.
#[inline(always)]
pub fn sample() {
    if is_active() {
        collector::thread_stack(&Caller::here(0), None);
    }
}

/// Records that the calling function was entered, with its stack.
#[inline(always)]
pub fn trace_enter() {
    if is_active() {
        collector::thread_stack(&Caller::here(0), Some(true));
    }
}

/// Records that the calling function is about to return, with its stack.
#[inline(always)]
pub fn trace_leave() {
    if is_active() {
        collector::thread_stack(&Caller::here(0), Some(false));
    }
}

/// Records that `size` bytes were allocated at `address`, with the caller's stack. It allocates
/// nothing itself, so an allocator may call it.
#[inline(always)]
pub fn allocated<T: ?Sized>(address: *const T, size: usize) {
    if is_active() && size > 0 {
        collector::allocation(Some(&Caller::here(0)), address.addr(), size);
    }
}

/// Records that the block at `address` was freed.
#[inline(always)]
pub fn freed<T: ?Sized>(address: *const T) {
    if is_active() {
        collector::allocation(None, address.addr(), 0);
    }
}
