//! Reads and edits the environment, before the program has looked at it.

use core::ffi::{CStr, c_char};

use syscap_inproc::{env, sys};
use syscap_rt::launcher::ADDED_VARIABLE;

/// What a removed variable is replaced with. Some programs find the auxiliary vector by the end of
/// the list, so the list cannot shrink.
const REMOVED: &CStr = c"SYSCAP_LAUNCHER_ADDED=";
/// A copy that can be written to, since bash splits each entry in place.
static mut REMOVED_COPY: [u8; REMOVED.count_bytes() + 1] =
    *REMOVED.to_bytes_with_nul().first_chunk().unwrap();

/// The places in the list of variables. The list must exist.
fn slots() -> impl Iterator<Item = *mut *const c_char> {
    let list = env::environment().cast_mut();
    // SAFETY: the list ends with a null pointer, and no other thread has started.
    (0..).map(move |index| list.wrapping_add(index)).take_while(|&it| !unsafe { *it }.is_null())
}

fn entry(slot: *mut *const c_char) -> &'static CStr {
    // SAFETY: `slot` is from `slots`, so it holds a C string.
    unsafe { CStr::from_ptr(*slot) }
}

/// Each `NAME=VALUE`, except those that were removed.
pub fn entries() -> impl Iterator<Item = &'static CStr> {
    slots().map(entry).filter(|&entry| entry != REMOVED)
}

/// Removes the variables that were added for an ancestor of this process.
pub fn remove_inherited() -> Option<()> {
    let mut names = env::variable(ADDED_VARIABLE)?.split(|&byte| byte == b':');
    let owner: i32 = str::from_utf8(names.next()?).ok()?.parse().ok()?;
    if owner == sys::pid() {
        return None;
    }
    let names = names.chain([ADDED_VARIABLE.to_bytes()]);
    for slot in slots() {
        let name = entry(slot).to_bytes().split(|&byte| byte == b'=').next()?;
        if names.clone().any(|added| added == name) {
            // SAFETY: the list is writable, and the library is never unloaded.
            unsafe { *slot = (&raw mut REMOVED_COPY).cast() };
        }
    }
    Some(())
}
