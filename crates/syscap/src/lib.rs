//! Puts a program's own marks, logs and counters on its profile's timeline.
//!
//! ```
//! use syscap::{Counter, Level};
//!
//! static QUEUE: Counter<i64> = Counter::new("app", "queue", "jobs in the queue");
//!
//! for number in 0..3 {
//!     let _frame = syscap::scope!("ui", "frame", "number {number}");
//!     QUEUE.set(40);
//!     syscap::log!(Level::Info, "app", "drawing frame {number}");
//! }
//! ```
//!
//! Run the program under `syscap record` or `sysprof-cli`. Without a recorder, each call costs one
//! load and one branch, and its arguments are not evaluated. On systems other than Linux, calls
//! compile to nothing.
//!
//! Each thread writes to its own ring buffer in shared memory, which it creates at its first event.
//! After that, an event needs no lock, allocation or system call. If the ring is full, the event is
//! dropped and counted; the program never waits for syscap. Events may be sent from a signal
//! handler, from a thread-local's destructor and from the child of a `fork`. An event that
//! interrupts another on the same thread is dropped and counted.
//!
//! A program can also profile itself without a recorder: see `Profiler`. An interpreter can add its
//! scripts' functions to those samples with [`Label`].
//!
//! # Features
//!
//! - `profiler`, on by default: `Profiler` samples the program from inside.
//! - `tracing`: `init_tracing` and `TracingLayer` turn spans into marks and events into logs.
//! - `log`: `init_log` and `Logger` forward the records of the `log` crate.

mod allocator;
mod bridge;
#[cfg(not(all(target_os = "linux", target_endian = "little")))]
#[path = "no_client.rs"]
mod client;
mod counter;
mod label;
mod level;
#[cfg(feature = "profiler")]
mod profiler;
mod scope;
mod time;

pub use allocator::Allocator;
#[cfg(feature = "log")]
pub use bridge::log::{Logger, init_log};
#[cfg(feature = "tracing")]
pub use bridge::tracing::{TracingLayer, init_tracing};
pub use counter::{Counter, Number};
pub use label::{Label, Pause};
pub use level::Level;
#[cfg(feature = "profiler")]
pub use profiler::{Clock, Profiler, ProfilerBuilder, Stacks};
pub use scope::Scope;
#[cfg(all(target_os = "linux", target_endian = "little"))]
use syscap_inproc::client;
pub use time::Time;

/// The entry points for the macros and the C library. They are not part of the API.
#[doc(hidden)]
pub mod __private {
    use std::ops::Range;

    use crate::Time;
    pub use crate::client::{
        Caller, CounterId, Message, allocated, log, sample, set_counter, trace, with_label_stack,
    };
    pub use crate::label::adjust_pause_depth;

    #[inline(always)]
    pub fn mark(group: &[u8], name: &[u8], span: Range<Time>, message: Message<'_>) {
        crate::client::mark(group, name, span.start.as_nanos()..span.end.as_nanos(), message);
    }
}

/// Returns whether this process's events are being recorded. Use it to skip work that is needed only
/// for events.
#[inline(always)]
pub fn is_active() -> bool {
    client::is_active()
}

/// Marks a span of time that has ended: `mark!(group, name, start..end)`, with an optional message.
///
/// The group is truncated to 23 bytes, the name to 39 and the message to 4,000. Reports add up marks
/// by group and name, so put details that vary in the message.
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
/// optional message, which is formatted immediately and truncated to 200 bytes.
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

/// Logs a message: `log!(level, domain, message)`.
///
/// The domain is truncated to 31 bytes and the message to 4,000.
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

/// Records the calling thread's stack as a sample. The sample counts under `--metric own-samples`,
/// and represents no CPU time.
///
/// Stacks need no frame pointers, and are truncated to 256 frames. The first time that a page of the
/// thread's stack is read, a system call checks that it is readable.
#[inline(always)]
pub fn sample() {
    if is_active() {
        client::sample(&client::Caller::here(0));
    }
}

/// Records that the calling function was entered, with its stack.
#[inline(always)]
pub fn trace_enter() {
    if is_active() {
        client::trace(&client::Caller::here(0), true);
    }
}

/// Records that the calling function is about to return, with its stack.
#[inline(always)]
pub fn trace_leave() {
    if is_active() {
        client::trace(&client::Caller::here(0), false);
    }
}

/// Records that `size` bytes were allocated at `address`, with the caller's stack. This function
/// does not allocate, so an allocator may call it.
#[inline(always)]
pub fn allocated<T: ?Sized>(address: *const T, size: usize) {
    if is_active() && size > 0 {
        client::allocated(&client::Caller::here(0), address.addr(), size);
    }
}

/// Records that the block at `address` was freed.
#[inline(always)]
pub fn freed<T: ?Sized>(address: *const T) {
    if is_active() {
        client::freed(address.addr());
    }
}
