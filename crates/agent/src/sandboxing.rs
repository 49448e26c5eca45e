//! Hooks `prctl`, to learn that the program is about to add a seccomp filter.
//!
//! The filter may kill the program for a system call that only the sampler makes. A program without
//! privilege must give up new privileges before it adds one, by whichever call it then does so.

use core::ffi::{c_int, c_ulong};

use syscap_inproc::{export_hooks, sys};

use crate::{sampling, signals};

export_hooks!(prctl);

/// The real function is variadic, which both architectures call like this one.
unsafe extern "C" fn prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) -> c_int {
    crate::start_once();
    if matches!(option, libc::PR_SET_NO_NEW_PRIVS | libc::PR_SET_SECCOMP) && sampling::is_running()
    {
        sys::note_seccomp_filters(None);
        if sampling::is_kernel_only() {
            signals::stop_sampling("it is about to restrict its own system calls");
        }
    }
    type Prctl = unsafe extern "C" fn(c_int, ...) -> c_int;
    // SAFETY: `Prctl` is the signature of `prctl`, and the arguments come from the program.
    unsafe { real::prctl.next::<Prctl>().map_or(-1, |prctl| prctl(option, a, b, c, d)) }
}
