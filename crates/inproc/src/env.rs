//! Reads environment variables without locking or allocating.

use core::ffi::{CStr, c_char};

/// The C library's `environ`, which is null until the C library has been initialised.
pub fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: a program may not change its environment while another thread reads it.
    unsafe { environ }
}

/// Reads a variable, treating an empty one as unset. This avoids `getenv`, which shells replace,
/// and the standard library's lock, which a forked child may find locked.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: the address is that of a C string, which no thread changes meanwhile.
    let value = unsafe { CStr::from_ptr(value_address(name)?) }.to_bytes();
    (!value.is_empty()).then_some(value)
}

/// The address of the C string that holds a variable's value.
pub fn value_address(name: &CStr) -> Option<*const c_char> {
    let list = Some(environment()).filter(|list| !list.is_null())?;
    // SAFETY: the list holds C strings up to a null pointer, and no thread changes it meanwhile.
    let mut entries = (0..).map_while(|index| unsafe {
        let entry = *list.add(index);
        (!entry.is_null()).then(|| (entry, CStr::from_ptr(entry).to_bytes()))
    });
    entries.find_map(|(entry, text)| {
        text.strip_prefix(name.to_bytes())?.strip_prefix(b"=")?;
        Some(entry.wrapping_add(name.count_bytes() + 1))
    })
}

/// Reads a variable and parses its value.
pub fn parse<T: core::str::FromStr>(name: &CStr) -> Option<T> {
    str::from_utf8(variable(name)?).ok()?.parse().ok()
}
