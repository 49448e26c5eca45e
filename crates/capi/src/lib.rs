//! The functions of `syscap.h`, which documents them and what they ask of their arguments.

#![expect(missing_docs, clippy::missing_safety_doc, reason = "the header is their documentation")]

mod labels;
mod profiler;

use std::ffi::{CStr, c_char, c_int, c_void};

use syscap::__private::{self as collector, Caller, CounterId, Message};
use syscap::{Time, is_active};

/// # Safety
///
/// `text` is null or a C string that outlives the result.
#[inline(always)]
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    /// Most names end before a call to `strlen` would have begun.
    const SHORT: usize = 12;
    if text.is_null() {
        return b"";
    }
    // SAFETY: the caller's promise; no byte past the NUL is read.
    unsafe {
        match (0..SHORT).find(|&at| *text.add(at) == 0) {
            Some(len) => std::slice::from_raw_parts(text.cast(), len),
            None => CStr::from_ptr(text).to_bytes(),
        }
    }
}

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
        // SAFETY: the header asks for C strings or null.
        unsafe { collector::mark(bytes(group), bytes(name), span, Message::Ready(bytes(message))) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_log(level: c_int, domain: *const c_char, message: *const c_char) {
    if is_active() {
        // SAFETY: the header asks for C strings or null.
        unsafe { collector::log(level as u16, bytes(domain), Message::Ready(bytes(message))) }
    }
}

pub struct Counter {
    words: [Vec<u8>; 3],
    is_float: bool,
    id: CounterId,
}

impl Counter {
    /// # Safety
    ///
    /// Each of `words` is null or a C string.
    unsafe fn create(words: [*const c_char; 3], is_float: bool) -> Box<Self> {
        // SAFETY: the caller's promise.
        let words = words.map(|word| unsafe { bytes(word) }.to_vec());
        Box::new(Self { words, is_float, id: CounterId::new() })
    }

    fn set(&self, whole: i64, float: f64) {
        let bits = if self.is_float { float.to_bits() } else { whole as u64 };
        collector::set_counter(
            &self.id,
            &|| self.words.each_ref().map(Vec::as_slice),
            self.is_float,
            bits,
        );
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_counter_new_int(
    category: *const c_char,
    name: *const c_char,
    description: *const c_char,
) -> Box<Counter> {
    // SAFETY: the header asks for C strings or null.
    unsafe { Counter::create([category, name, description], false) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_counter_new_float(
    category: *const c_char,
    name: *const c_char,
    description: *const c_char,
) -> Box<Counter> {
    // SAFETY: the header asks for C strings or null.
    unsafe { Counter::create([category, name, description], true) }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_set_int(counter: Option<&Counter>, value: i64) {
    if let Some(counter) = counter.filter(|_| is_active()) {
        counter.set(value, value as f64);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_set_float(counter: Option<&Counter>, value: f64) {
    if let Some(counter) = counter.filter(|_| is_active()) {
        counter.set(value as i64, value);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_free(counter: Option<Box<Counter>>) {
    drop(counter);
}

/// Leaves the exported function that it is inlined into out of the stack.
#[inline(always)]
fn thread_stack(entering: Option<bool>) {
    if is_active() {
        collector::thread_stack(&Caller::here(1), entering);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_sample() {
    thread_stack(None);
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_trace_enter() {
    thread_stack(Some(true));
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_trace_leave() {
    thread_stack(Some(false));
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_allocated(address: *const c_void, size: usize) {
    if is_active() && size > 0 {
        collector::allocation(Some(&Caller::here(1)), address.addr(), size);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_freed(address: *const c_void) {
    syscap::freed(address);
}
