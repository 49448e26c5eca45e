//! The library that the recorder preloads to follow allocations.
//!
//! The [`hooks`] stand in front of the allocator. Each takes its [`thread`]'s reentrancy guard, asks
//! [`picking`] whether the block is recorded, and sends the event through a [`stream`]. What cannot be
//! sent is counted in [`losses`].
//!
//! It is an internal crate: any release may change any of it.

#![no_std]
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod hooks;
mod losses;
mod picking;
mod pool;
mod stacks;
mod stream;
mod thread;

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use syscap_inproc::preload::{self, Hook};
use syscap_inproc::{address, process};
use syscap_rt::heap;
use syscap_rt::ring::Header;
use thread::{Guard, Thread};

/// The values of [`INTERVAL`] before the environment has been read, and when nothing is recorded.
const UNKNOWN: u64 = u64::MAX;
const OFF: u64 = u64::MAX - 1;

/// See [`heap::INTERVAL`].
static INTERVAL: AtomicU64 = AtomicU64::new(UNKNOWN);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = announce;

/// Looks up the real functions, all at once. The first hook to be called does this, which is before
/// any thread starts, since starting one allocates.
#[cold]
fn resolve_hooks() {
    static ARE_RESOLVED: AtomicBool = AtomicBool::new(false);
    if !ARE_RESOLVED.swap(true, Relaxed) {
        hooks::real::ALL.iter().copied().for_each(Hook::resolve);
    }
}

/// Decides whether this process is recorded, and returns the new value of [`INTERVAL`].
#[cold]
fn start() -> u64 {
    // The loader may allocate before the C library has an environment.
    if !preload::has_c_library() || address::environment().is_null() {
        return UNKNOWN;
    }
    INTERVAL.store(OFF, Relaxed);
    resolve_hooks();
    let interval = address::number(heap::INTERVAL).filter(|_| preload::start(heap::RECORDER));
    match interval.map(|interval| (interval, preload::conflict())) {
        Some((interval, None)) => INTERVAL.store(interval, Relaxed),
        Some((_, Some(reason))) => {
            warn("'s allocations were not recorded: ", reason.as_bytes());
            switch_off();
        }
        None => switch_off(),
    }
    INTERVAL.load(Relaxed)
}

/// Tells the recorder that the library is there, and what it will miss.
extern "C" fn announce() {
    let Some(guard) = Guard::take() else { return };
    // SAFETY: the handler makes one system call at most.
    unsafe { preload::register_fork_handlers(None, None, Some(after_fork)) };
    losses::connect();
    pool::with_stream(&guard, |_| {});
    let is_standard = |file: &[u8]| file.starts_with(b"libstdc++") || file.starts_with(b"libc++");
    if preload::other_provider(c"malloc").is_some() {
        warn(" has its own malloc, which cannot be hooked, so its allocations are missing", b"");
    } else if let Some(file) = preload::other_provider(c"_Znwm")
        // That of an executable is most often the standard library's, linked in.
        && file.starts_with(b"lib")
        && !is_standard(file)
    {
        let text = b" has its own C++ new, which cannot be hooked, so what goes through that may be missing";
        syscap_inproc::link::warn(Header::HEAP, &[file, text]);
    }
}

/// Has the report warn of this program. The two parts continue a sentence that starts with its name.
fn warn(first: &str, second: &[u8]) {
    preload::warn(Header::HEAP, [first.as_bytes(), second]);
}

/// Stops recording for good, and sends the program's calls straight to the real functions.
fn switch_off() {
    INTERVAL.store(OFF, Relaxed);
    process::stop(process::epoch());
    hooks::real::ALL.iter().copied().for_each(Hook::bypass);
}

extern "C" fn after_fork() {
    let thread = Thread::current();
    // Otherwise all children would pick the same blocks.
    thread.random.set(0);
    thread.bytes_to_sample.set(0);
    // A signal handler that forks may return into a hook.
    if let Some(stream) = thread.stream.get().filter(|_| thread.holds_stream.get()) {
        stream.detach();
    }
}
