//! The library that the recorder preloads where it cannot use perf events. It starts the signal
//! sampler in each program and thread, and keeps the timers' signal between the program and the sampler.
//!
//! It is an internal crate: any release may change any of it.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod signals;
mod threads;

use std::ffi::{CStr, c_char, c_int};

use syscap::__private::inside::sampler::preloaded as sampler;

/// glibc passes a constructor the program's arguments.
#[used]
#[unsafe(link_section = ".init_array")]
static START: unsafe extern "C" fn(c_int, *const *const c_char) = {
    unsafe extern "C" fn start(count: c_int, arguments: *const *const c_char) {
        // SAFETY: the loader passes `count` C strings.
        let arguments =
            (0..count as usize).map(|at| unsafe { CStr::from_ptr(*arguments.add(at)) }.to_bytes());
        start_once(arguments);
    }
    start
};

fn start_once<'a>(arguments: impl Iterator<Item = &'a [u8]>) {
    signals::look_up_all();
    sampler::start(arguments, signals::real_sigaction);
}
