//! Detects the tools that a preloaded library conflicts with, so that it can disable itself.
//!
//! A debugger stops at the sampler's signal. valgrind and the sanitizers replace the allocator and
//! the handling of signals themselves, and would report or miss errors because of the hooks.

use core::ffi::CStr;

use super::objects;
use crate::sys;

/// One function that each sanitizer's runtime exports. UndefinedBehaviorSanitizer does not
/// conflict.
const SANITIZERS: [&CStr; 5] =
    [c"__asan_init", c"__lsan_init", c"__tsan_init", c"__msan_init", c"__hwasan_init"];

/// Returns why the library must be disabled in this process, as a clause for a warning. Call this
/// only before the first thread starts.
pub fn conflict() -> Option<&'static str> {
    if objects().any(|object| object.file_name().starts_with(b"vgpreload_")) {
        return Some("it runs under valgrind");
    }
    if objects().any(|object| SANITIZERS.iter().any(|name| object.defines(name))) {
        return Some("it is built with a sanitizer");
    }
    let is_traced =
        sys::status_number(b"TracerPid").is_some_and(|tracer| tracer != 0 && !is_recorder(tracer));
    is_traced.then_some("it runs under a debugger or a tracer")
}

/// Whether the thread `tracer` is the recorder's, which may trace an interpreter before its libraries start.
fn is_recorder(tracer: u32) -> bool {
    let mut name = [0; 16];
    let path = sys::numbered_path(b"/proc/", tracer, b"/comm");
    let name =
        CStr::from_bytes_until_nul(&path).ok().and_then(|path| sys::read_file(path, &mut name));
    name.and_then(|name| name.strip_suffix(b"\n"))
        == Some(syscap_rt::script::TRACER_NAME.as_bytes())
}
