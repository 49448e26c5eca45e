//! Reads the strings that C programs pass.

use std::ffi::{CStr, c_char};

/// Returns the bytes of a C string, or none for a null pointer.
///
/// # Safety
///
/// `text` is null or a C string that outlives the result.
#[inline(always)]
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    /// Most names are shorter than this, and scanning them inline is faster than calling `strlen`.
    const INLINE_SCAN_BYTES: usize = 12;
    if text.is_null() {
        return b"";
    }
    // SAFETY: the caller passes a C string, and no byte past the NUL is read.
    unsafe {
        match (0..INLINE_SCAN_BYTES).find(|&index| *text.add(index) == 0) {
            Some(len) => std::slice::from_raw_parts(text.cast(), len),
            None => CStr::from_ptr(text).to_bytes(),
        }
    }
}
