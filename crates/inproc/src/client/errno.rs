//! Keeps syscap's calls to the C library from changing `errno` or acting as cancellation points.

use std::ffi::c_int;

/// Runs `work` with thread cancellation disabled, and restores `errno` afterwards.
///
/// The program may send an event between a failed call and its check of `errno`, or from a thread
/// that will be cancelled at its next cancellation point.
pub fn preserving_errno<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
    }
    // SAFETY: `errno` and `cancel_state` belong to this thread, and are valid throughout.
    unsafe {
        let errno = *libc::__errno_location();
        let mut cancel_state = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
        let result = work();
        pthread_setcancelstate(cancel_state, &mut cancel_state);
        *libc::__errno_location() = errno;
        result
    }
}
