//! The functions of `syscap.h`. The header documents them and their safety requirements.

#![expect(missing_docs, clippy::missing_safety_doc, reason = "the header is their documentation")]

mod counter;
mod labels;
mod profiler;
mod text;

use std::ffi::{c_char, c_int, c_void};

use syscap::__private::{self as client, Caller, Message};
use syscap::{Time, is_active};
use text::c_bytes;

/// The stack frames to leave out of a captured stack: only that of the exported function.
const OWN_FRAMES: usize = 1;

#[unsafe(no_mangle)]
pub extern "C" fn syscap_is_active() -> bool {
    is_active()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_now() -> i64 {
    Time::now().as_nanos()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_mark(
    start: i64,
    duration: i64,
    group: *const c_char,
    name: *const c_char,
    message: *const c_char,
) {
    if is_active() {
        let span = Time::from_nanos(start)..Time::from_nanos(start.saturating_add(duration));
        // SAFETY: the header requires C strings or null.
        unsafe {
            client::mark(c_bytes(group), c_bytes(name), span, Message::Bytes(c_bytes(message)))
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_log(level: c_int, domain: *const c_char, message: *const c_char) {
    if is_active() {
        // SAFETY: the header requires C strings or null.
        unsafe { client::log(level as u16, c_bytes(domain), Message::Bytes(c_bytes(message))) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_sample() {
    if is_active() {
        client::sample(&Caller::here(OWN_FRAMES));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_trace_enter() {
    if is_active() {
        client::trace(&Caller::here(OWN_FRAMES), true);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_trace_leave() {
    if is_active() {
        client::trace(&Caller::here(OWN_FRAMES), false);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_allocated(address: *const c_void, size: usize) {
    if is_active() && size > 0 {
        client::allocated(&Caller::here(OWN_FRAMES), address.addr(), size);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_freed(address: *const c_void) {
    syscap::freed(address);
}
