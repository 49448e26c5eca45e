//! The library that the recorder preloads for the signal sampler. It starts the sampler in each
//! program ([`sampling`]) and in each thread ([`threads`]), and shares the sampler's signals with
//! the program ([`signals`]).
//!
//! This crate is internal: any release may change any of it.

#![no_std]
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod owner;
mod sampling;
mod sandboxing;
mod signals;
mod thread_exit;
mod threads;

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use syscap_inproc::preload::{self, Hook};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start_once;

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    signals::real::ALL.iter().chain(threads::real::ALL).chain(sandboxing::real::ALL).copied()
}

/// Initialises the library. Every hook calls this too, because another library's constructor may
/// run before this one's.
extern "C" fn start_once() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.load(SeqCst) || !preload::has_c_library() {
        return;
    }
    HAS_STARTED.store(true, SeqCst);
    for hook in all_hooks() {
        hook.resolve();
    }
    if !sampling::start() {
        for hook in all_hooks() {
            hook.bypass();
        }
    }
}
