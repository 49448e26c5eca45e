//! The C functions for counters.

use std::ffi::c_char;

use syscap::__private::{CounterId, set_counter};
use syscap::is_active;

use crate::text::c_bytes;

/// The header's `syscap_counter`.
pub struct Counter {
    /// The category, the name and the description.
    strings: [Vec<u8>; 3],
    is_float: bool,
    id: CounterId,
}

impl Counter {
    /// # Safety
    ///
    /// Each of `strings` is null or a C string.
    unsafe fn create(strings: [*const c_char; 3], is_float: bool) -> Box<Self> {
        // SAFETY: the caller passes C strings or null.
        let strings = strings.map(|text| unsafe { c_bytes(text) }.to_vec());
        Box::new(Self { strings, is_float, id: CounterId::new() })
    }

    /// Sends whichever form of the value matches the counter's type.
    fn set(&self, integer: i64, float: f64) {
        let bits = if self.is_float { float.to_bits() } else { integer as u64 };
        set_counter(&self.id, &|| self.strings.each_ref().map(Vec::as_slice), self.is_float, bits);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_counter_new_int(
    category: *const c_char,
    name: *const c_char,
    description: *const c_char,
) -> Box<Counter> {
    // SAFETY: the header requires C strings or null.
    unsafe { Counter::create([category, name, description], false) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_counter_new_float(
    category: *const c_char,
    name: *const c_char,
    description: *const c_char,
) -> Box<Counter> {
    // SAFETY: the header requires C strings or null.
    unsafe { Counter::create([category, name, description], true) }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_set_int(counter: Option<&Counter>, value: i64) {
    if let Some(counter) = counter
        && is_active()
    {
        counter.set(value, value as f64);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_set_float(counter: Option<&Counter>, value: f64) {
    if let Some(counter) = counter
        && is_active()
    {
        counter.set(value as i64, value);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_counter_free(counter: Option<Box<Counter>>) {
    drop(counter);
}
