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
    let list = Some(environment()).filter(|list| !list.is_null())?;
    // SAFETY: the list holds C strings up to a null pointer, and no thread changes it meanwhile.
    let entries = (0..).map_while(|index| unsafe {
        let entry = *list.add(index);
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    });
    let mut values =
        entries.filter_map(|entry| entry.strip_prefix(name.to_bytes())?.strip_prefix(b"="));
    values.next().filter(|value| !value.is_empty())
}

/// Reads a variable and parses its value.
pub fn parse<T: core::str::FromStr>(name: &CStr) -> Option<T> {
    str::from_utf8(variable(name)?).ok()?.parse().ok()
}
