//! The library that the recorder preloads for the signal sampler. It starts the sampler in each program
//! and thread ([`sampling`], [`threads`]), and shares the sampler's signals with the program ([`signals`]).
//!
//! It is an internal crate: any release may change any of it.

#![no_std]
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod sampling;
mod signals;
mod threads;

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use syscap_inproc::preload::{self, Hook};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start_once;

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    signals::real::ALL.iter().chain(threads::real::ALL).copied()
}

/// Every hook calls this too, since another library's constructor may run before this one's.
extern "C" fn start_once() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.load(SeqCst) || !preload::has_c_library() {
        return;
    }
    HAS_STARTED.store(true, SeqCst);
    all_hooks().for_each(Hook::resolve);
    if !sampling::start() {
        all_hooks().for_each(Hook::bypass);
    }
}
