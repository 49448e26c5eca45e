//! Turns a failed allocation into a clear error message, where Rust would abort.
//!
//! Stable Rust has no hook for allocation failures, so the global allocator itself ends the
//! process. Nothing needs cleaning up, because temporary files and unfinished outputs have no
//! names.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};

/// The message and the exit status, which are prepared while there is still memory.
static EXIT: OnceLock<(String, u8)> = OnceLock::new();

thread_local! {
    static CALLER_HANDLES_FAILURE: Cell<bool> = const { Cell::new(false) };
}

/// After this call, running out of memory ends the process with a message and `status`.
pub fn exit_when_exhausted(status: u8) {
    let limits = [(Resource::As, "-v"), (Resource::Data, "-d")];
    let tightest = limits
        .into_iter()
        .filter_map(|(resource, flag)| Some((getrlimit(resource).current?, flag)))
        .min();
    let remedy = match tightest {
        Some((bytes, flag)) => format!("raise `ulimit {flag}`, which is {}", bytes / 1024),
        None => "use a smaller input, or a machine with more memory".into(),
    };
    EXIT.get_or_init(|| {
        (format!("syscap: there is not enough memory for this input; {remedy}\n"), status)
    });
}

/// Reports that memory has run out, and exits. Returns only if [`exit_when_exhausted`] was not
/// called.
#[cold]
pub fn exhausted() {
    if let Some((message, status)) = EXIT.get() {
        let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
        // SAFETY: `_exit` runs no code of this process.
        unsafe { libc::_exit((*status).into()) }
    }
}

/// Runs `work`, which handles allocation failures itself. Every large allocation in `work` must be
/// fallible, as in `try_reserve` and `read_to_end`.
pub fn fallibly<T>(work: impl FnOnce() -> T) -> T {
    let before = CALLER_HANDLES_FAILURE.replace(true);
    let result = work();
    CALLER_HANDLES_FAILURE.set(before);
    result
}

/// The system allocator, with a check for failure. The binary installs it as its global allocator.
pub struct Allocator;

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() && !CALLER_HANDLES_FAILURE.get() {
        exhausted();
    }
    block
}

// SAFETY: every call goes to the system allocator unchanged, and `checked` neither allocates nor
// unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.realloc(block, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
