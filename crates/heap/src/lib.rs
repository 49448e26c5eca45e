//! The library that the recorder preloads to record allocations.
//!
//! The [`hooks`] interpose on the allocator. Each takes its [`thread`]'s reentrancy guard, asks
//! [`sampling`] whether to record the block, and sends the event through a [`stream`] from the
//! [`pool`]. Events that cannot be sent are counted in [`losses`].
//!
//! This crate is internal: any release may change any of it.

#![no_std]
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod deep_binding;
mod hooks;
mod losses;
mod pool;
mod sampling;
mod stack_table;
mod stream;
mod thread;
mod writer;

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hooks::real;
use syscap_inproc::{env, link, preload, process, script};
use syscap_rt::heap;
use syscap_rt::ring::Header;
use thread::{ReentrancyGuard, ThreadState};

/// The value of [`INTERVAL`] before the environment has been read.
const UNKNOWN: u64 = u64::MAX;
/// The value of [`INTERVAL`] when nothing is recorded.
const OFF: u64 = u64::MAX - 1;

/// The mean number of bytes between sampled allocations, 0 to record all of them, [`UNKNOWN`] or
/// [`OFF`].
static INTERVAL: AtomicU64 = AtomicU64::new(UNKNOWN);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

/// Looks up all the real functions. The first hook to be called does this. That is before any
/// thread starts, because starting a thread allocates.
#[cold]
fn resolve_hooks() {
    static ARE_RESOLVED: AtomicBool = AtomicBool::new(false);
    if !ARE_RESOLVED.swap(true, Relaxed) {
        for hook in hooks::real::ALL {
            hook.resolve();
        }
    }
}

/// Decides whether this process is recorded, and returns the new value of [`INTERVAL`].
#[cold]
fn start() -> u64 {
    // The loader may allocate before the C library has an environment.
    if !preload::has_c_library() || env::environment().is_null() {
        return UNKNOWN;
    }
    INTERVAL.store(OFF, Relaxed);
    resolve_hooks();
    let interval =
        env::parse(heap::INTERVAL_VARIABLE).filter(|_| preload::start(heap::RECORDER_VARIABLE));
    match interval.map(|interval| (interval, preload::conflict())) {
        Some((interval, None)) => {
            // SAFETY: this function gets here once, at the first allocation, before any thread starts.
            unsafe {
                script::find_interpreter();
                deep_binding::start(
                    [&real::malloc, &real::calloc, &real::realloc, &real::free]
                        .map(|hook| hook.next_address()),
                );
            }
            INTERVAL.store(interval, Relaxed);
        }
        Some((_, Some(reason))) => {
            warn("'s allocations were not recorded: ", reason.as_bytes());
            disable();
        }
        None => disable(),
    }
    INTERVAL.load(Relaxed)
}

/// Tells the recorder that the library is loaded, and warns of allocations that it cannot see.
extern "C" fn on_load() {
    let Some(guard) = ReentrancyGuard::enter() else { return };
    // SAFETY: the handler makes one system call at most.
    unsafe { preload::register_fork_handlers(None, None, Some(after_fork)) };
    losses::connect();
    pool::with_stream(&guard, |_| {});
    let is_standard = |file: &[u8]| file.starts_with(b"libstdc++") || file.starts_with(b"libc++");
    if preload::other_provider(c"malloc").is_some() {
        warn(" has its own malloc, which cannot be hooked, so its allocations are missing", b"");
    } else if let Some(file) = preload::other_provider(c"_Znwm")
        // An executable's `operator new` is usually the standard library's, linked statically.
        && file.starts_with(b"lib")
        && !is_standard(file)
    {
        let text = b" has its own C++ new, which cannot be hooked, so allocations made with new may be missing";
        link::send_warning(Header::HEAP, &[file, text]);
    }
}

/// Sends a warning about this program for the report to show. The two parts continue a sentence
/// that starts with the program's name.
fn warn(first: &str, second: &[u8]) {
    preload::warn(Header::HEAP, [first.as_bytes(), second]);
}

/// Permanently stops recording, and routes the program's calls directly to the real functions.
fn disable() {
    INTERVAL.store(OFF, Relaxed);
    process::stop(process::epoch());
    for hook in hooks::real::ALL {
        hook.bypass();
    }
}

extern "C" fn after_fork() {
    let thread = ThreadState::current();
    // Reseed, or all children would sample the same blocks.
    thread.random.set(0);
    thread.bytes_to_sample.set(0);
    // A signal handler that forks may return into a hook.
    if let Some(stream) = thread.stream.get().filter(|_| thread.has_locked_stream.get()) {
        stream.detach();
    }
}
