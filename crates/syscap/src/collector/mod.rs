//! Sends events to the recorder.
//!
//! `thread` holds each thread's ring, and `labels` its stack of labels. The rings and the link to the
//! recorder come from `syscap-inproc`. Nothing here allocates or locks.

#![allow(missing_docs, reason = "only the macros and the C library see these items")]

mod key;
pub mod labels;
mod thread;

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

pub use labels::with_labels;
pub use syscap_inproc::process::is_active;
pub use syscap_inproc::stack::Caller;
use syscap_rt::event;
use thread::{Event, send};

use crate::Time;
use crate::text::{Message, format_into};

const LONGEST_MESSAGE: usize = 4000;
const DEEPEST_STACK: usize = 256;

#[inline]
pub fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit systems")]
    let (seconds, nanos) = (i64::from(time.tv_sec), i64::from(time.tv_nsec));
    seconds * 1_000_000_000 + nanos
}

/// Runs `work` without the program noticing: an event may come between a failed call and the look
/// at its `errno`, or in a thread that is to be cancelled at its next call.
pub fn preserving_errno<T>(work: impl FnOnce() -> T) -> T {
    const CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
    }
    // SAFETY: the location is this thread's own, and always valid; so is `cancels`.
    unsafe {
        let (errno, mut cancels) = (*libc::__errno_location(), 0);
        pthread_setcancelstate(CANCEL_DISABLE, &mut cancels);
        let result = work();
        pthread_setcancelstate(cancels, &mut cancels);
        *libc::__errno_location() = errno;
        result
    }
}

impl Message<'_> {
    /// The most that it takes in a frame, with its NUL and padding.
    #[inline(always)]
    fn room(&self) -> usize {
        8 + match self {
            Self::Ready(text) => text.len().min(LONGEST_MESSAGE),
            Self::Format(_) => LONGEST_MESSAGE,
        }
    }

    /// Writes it at `at`, and returns its length.
    #[inline(always)]
    fn put(self, room: &mut [u8], at: usize) -> usize {
        match self {
            Self::Ready(text) => {
                let text = event::cut(text, LONGEST_MESSAGE);
                event::put_text(room, at, text);
                text.len()
            }
            Self::Format(arguments) => format_into(&mut room[at..at + LONGEST_MESSAGE], arguments),
        }
    }
}

/// Inlined, so that a constant group, name and message become a few stores.
#[inline(always)]
pub fn mark(group: &[u8], name: &[u8], span: Range<Time>, message: Message<'_>) {
    let (start, end) = (span.start.as_nanos(), span.end.as_nanos());
    send(event::MARK + message.room(), |Event { room, sender, .. }| {
        let message = message.put(room, event::MARK);
        event::mark(room, sender.at(start), end.saturating_sub(start).max(0), group, name, message)
    });
}

/// `severity` is a level of GLib's.
pub fn log(severity: u16, domain: &[u8], message: Message<'_>) {
    let time = now();
    send(event::LOG + message.room(), |Event { room, sender, .. }| {
        let message = message.put(room, event::LOG);
        event::log(room, sender.at(time), severity, domain, message)
    });
}

/// A counter's number, and the process in which the recorder was told of it.
#[derive(Default)]
pub struct CounterId {
    number: AtomicU32,
    defined_in: AtomicU32,
}

impl CounterId {
    /// One that has no number yet.
    pub const fn new() -> Self {
        Self { number: AtomicU32::new(0), defined_in: AtomicU32::new(0) }
    }

    /// Sysprof's recorder copies ids as they are, beside its own, which start at 1. Starting at a
    /// place that depends on the process keeps most of them apart.
    #[inline]
    fn get(&self, pid: i32) -> u32 {
        const IDS: u32 = 1 << 24;
        const SYSPROFS_OWN: u32 = 1 << 16;
        static LAST: AtomicU32 = AtomicU32::new(0);
        if self.number.load(Ordering::Relaxed) == 0 {
            let new = LAST.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
            // If another thread came first, its number stands.
            let _ = self.number.compare_exchange(0, new, Ordering::Relaxed, Ordering::Relaxed);
        }
        let place = (pid as u32 % 0xFF00 * 256).wrapping_add(self.number.load(Ordering::Relaxed));
        SYSPROFS_OWN + place % (IDS - SYSPROFS_OWN)
    }
}

/// `words` gives the category, the name and the description.
pub fn set_counter<'a>(
    id: &CounterId,
    words: &dyn Fn() -> [&'a [u8]; 3],
    is_float: bool,
    bits: u64,
) {
    let time = now();
    send(event::DEFINITION + event::VALUE, |Event { room, sender, .. }| {
        let (origin, number) = (sender.at(time), id.get(sender.pid));
        let mut len = 0;
        // Both go in one piece, so a definition is never dropped while its value is kept.
        if id.defined_in.load(Ordering::Relaxed) != sender.epoch {
            len = event::definition(room, origin, number, is_float, words(), bits);
            id.defined_in.store(sender.epoch, Ordering::Relaxed);
        }
        len + event::value(&mut room[len..], origin, number, bits)
    });
}

/// A sample, or with `entering` a trace.
#[inline(never)]
pub fn thread_stack(caller: &Caller, entering: Option<bool>) {
    let time = now();
    send(event::THREAD_STACK + 8 * DEEPEST_STACK, |Event { room, sender, walker }| {
        let depth = walker.walk(caller, &mut room[event::THREAD_STACK..], sender.is_syscap);
        event::thread_stack(room, sender.at(time), entering, depth)
    });
}

/// With a size of 0, a free.
#[inline(never)]
pub fn allocation(caller: Option<&Caller>, address: usize, size: usize) {
    let (time, deepest) = (now(), caller.map_or(0, |_| DEEPEST_STACK));
    send(event::ALLOCATION + 8 * deepest, |Event { room, sender, walker }| {
        let addresses = &mut room[event::ALLOCATION..];
        let depth = caller.map_or(0, |caller| walker.walk(caller, addresses, sender.is_syscap));
        event::allocation(room, sender.at(time), address as u64, size as u64, depth)
    });
}
