//! The library that the recorder preloads into a command that may start a JIT runtime.
//!
//! It has no hooks, and leaves other programs alone. In a runtime, its constructor [asks the
//! recorder](recorder) for the options that make the runtime list its code, and [executes the
//! runtime again](restart) with them. The second time, the recorder finds the options in place and
//! has none to add. After any failure the constructor returns, and the program runs unchanged.
//!
//! This crate is internal: any release may change any of it.

#![no_std]
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod environment;
mod recorder;
mod restart;

use core::ffi::CStr;

use syscap_inproc::{call, env, preload};
use syscap_rt::launcher::{self, MAX_ANSWER_BYTES, RECORDER_VARIABLE};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    if preload::has_c_library() {
        environment::remove_inherited();
        add_options();
        preload::hide_from_deno();
    }
}

/// Returns only if the program is to run as it is.
fn add_options() -> Option<()> {
    let socket_name = env::variable(RECORDER_VARIABLE)?;
    let mut path = [0; libc::PATH_MAX as usize];
    let executable = executable(&mut path)?;
    let name = executable.to_bytes().rsplit(|&byte| byte == b'/').next()?;
    if launcher::takes_options(name) && preload::conflict().is_none() {
        let mut answer = [0; MAX_ANSWER_BYTES];
        if let Some(items) = recorder::ask(socket_name, &mut answer).and_then(launcher::items) {
            restart::with_items(executable, items);
        }
    }
    None
}

/// The path of the running program. `buffer` must hold zeros.
fn executable(buffer: &mut [u8]) -> Option<&CStr> {
    let link = c"/proc/self/exe".as_ptr();
    // SAFETY: the link is a C string, and the kernel writes no more than `buffer` holds.
    unsafe { call!(SYS_readlinkat, libc::AT_FDCWD, link, buffer.as_mut_ptr(), buffer.len()) }
        .ok()?;
    CStr::from_bytes_until_nul(buffer).ok()
}
