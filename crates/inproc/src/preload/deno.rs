//! Keeps the preloaded libraries from changing what Deno allows.

use core::ffi::CStr;

use syscap_rt::launcher::without_version;

use crate::{env, sys};

/// With a list after `--allow-run`, Deno refuses to start any program while `LD_PRELOAD` is set. So in
/// Deno, this takes syscap's libraries out of that variable. Its task runner has no such limit, and
/// starts the processes that matter. Call this before a second thread starts.
pub fn hide_from_deno() {
    let is_deno = without_version(sys::until_nul(&sys::thread_name())) == b"deno";
    if is_deno && super::arguments().nth(1) != Some(b"task") {
        while remove_one_library().is_some() {}
    }
}

fn remove_one_library() -> Option<()> {
    let start = env::value_address(c"LD_PRELOAD")?;
    // SAFETY: the kernel put this C string on the stack, and nothing else refers to it now.
    let list = unsafe {
        let len = CStr::from_ptr(start).count_bytes() + 1;
        core::slice::from_raw_parts_mut(start.cast_mut().cast::<u8>(), len)
    };

    let mut offset = 0usize;
    let text = CStr::from_bytes_until_nul(list).ok()?.to_bytes();
    let path = text.split(|byte| b": ".contains(byte)).find(|path| {
        let is_own = is_own_library(path);
        offset += if is_own { 0 } else { path.len() + 1 };
        is_own
    })?;
    // One separator goes with the path: the one before it, if there is one.
    let removed = path.len() + 1;
    let rest = list.get_mut(offset.saturating_sub(1)..)?;
    rest.get_mut(..removed)?.fill(0);
    rest.rotate_left(removed);
    Some(())
}

/// Whether `path` looks like `/var/cache/syscap/agent-0123abcd.so`.
fn is_own_library(path: &[u8]) -> bool {
    let mut names = path.rsplit(|&byte| byte == b'/');
    names
        .next()
        .is_some_and(|file| matches!(file, [.., b'-', _, _, _, _, _, _, _, _, b'.', b's', b'o']))
        && names.next().is_some_and(|folder| folder.starts_with(b"syscap"))
}
