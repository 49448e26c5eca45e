//! Reads the environment variables that a privileged program must not trust.

use std::ffi::OsString;

/// Returns the variable's value, or `None` if it is unset or empty, or if the program is setuid.
/// Whoever starts a setuid program must not choose the files that it writes.
pub fn secure_variable(name: &str) -> Option<OsString> {
    // SAFETY: the call only reads the auxiliary vector that the kernel passed.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    std::env::var_os(name).filter(|value| !value.is_empty())
}
