//! The tools beside which a preloaded library must stand aside.
//!
//! A debugger stops at the sampler's signal. valgrind and the sanitizers replace the allocator and
//! the handling of signals themselves, and would report or miss errors because of the hooks.

use core::ffi::CStr;

use super::objects;
use crate::sys;

/// A function that the runtime of each sanitizer exports. UndefinedBehaviorSanitizer is no conflict.
const SANITIZERS: [&CStr; 5] =
    [c"__asan_init", c"__lsan_init", c"__tsan_init", c"__msan_init", c"__hwasan_init"];

/// Why this process must be left alone, as the end of a sentence. Call this only before the first
/// thread starts.
pub fn conflict() -> Option<&'static str> {
    if objects().any(|object| object.file_name().starts_with(b"vgpreload_")) {
        return Some("it runs under valgrind");
    }
    if objects().any(|object| SANITIZERS.iter().any(|name| object.defines(name))) {
        return Some("it is built with a sanitizer");
    }
    let is_traced = sys::status_number(b"TracerPid").is_some_and(|tracer| tracer != 0);
    is_traced.then_some("it runs under a debugger or a tracer")
}
