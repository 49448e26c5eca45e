//! Executes the running program again, with further options and variables.

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null;

use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_inproc::sys::{self, Errno, Fd};
use syscap_inproc::{call, preload};
use syscap_rt::launcher::{AFTER_SUBCOMMAND, OPTION, READS, VARIABLE, WRITES};

use crate::environment;

/// Applies the recorder's `items`. Returns only if there are none, or if they cannot be applied.
pub fn with_items<'a>(
    executable: &CStr,
    items: impl Iterator<Item = (u8, &'a CStr)> + Clone,
) -> Option<()> {
    let tagged =
        |wanted| items.clone().filter(move |&(tag, _)| tag == wanted).map(|(_, text)| text);
    // The words that stay before the options: the program's name, and perhaps a subcommand.
    let kept = 1 + tagged(AFTER_SUBCOMMAND).count();
    // This also ends the repetition, should the recorder ever give the same answer twice.
    let mut given = preload::arguments().skip(kept);
    let is_applied = tagged(OPTION).all(|option| given.next() == Some(option.to_bytes()))
        && tagged(VARIABLE).all(|added| environment::entries().any(|entry| entry == added));
    if is_applied || !tagged(READS).all(can_read) || !tagged(WRITES).all(can_create_file_in) {
        return None;
    }

    // Each argument is the start of a C string.
    let arguments = || preload::arguments().map(|argument| argument.as_ptr().cast::<c_char>());
    arguments().nth(kept - 1)?;
    let variables = || environment::entries().map(CStr::as_ptr);
    let argument_count = arguments().count() + tagged(OPTION).count();
    let count = argument_count + variables().count() + tagged(VARIABLE).count() + 2;
    let pointers = (arguments().take(kept))
        .chain(tagged(OPTION).map(CStr::as_ptr))
        .chain(arguments().skip(kept))
        .chain([null()])
        .chain(variables())
        .chain(tagged(VARIABLE).map(CStr::as_ptr))
        .chain([null()]);

    let memory = Mapping::anonymous(count * size_of::<usize>(), READ_WRITE)?;
    // SAFETY: the mapping is aligned, holds `count` null pointers, and has no other user.
    let slots = unsafe { core::slice::from_raw_parts_mut(memory.start().cast(), count) };
    for (slot, pointer) in slots.iter_mut().zip(pointers) {
        *slot = pointer;
    }
    let new_variables = slots.get(argument_count + 1..)?;
    let executable = original_path(executable);
    // SAFETY: both lists hold C strings, and end with a null pointer.
    unsafe { call!(SYS_execve, executable.as_ptr(), slots.as_ptr(), new_variables.as_ptr()) }
        .ok()?;
    None
}

/// The path by which the program was executed, if that is still its own file. The kernel names a
/// process after that path, which may be a symbolic link.
fn original_path(executable: &CStr) -> &CStr {
    let identity = |path: &CStr| {
        // SAFETY: the array is larger than the `stat` that the kernel writes to it, and the path is a C string.
        unsafe {
            let mut file = [0u64; 32];
            call!(SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), &raw mut file, 0).ok()?;
            // The structure starts with the device and the inode.
            Some([file[0], file[1]])
        }
    };
    let given = sys::auxv(libc::AT_EXECFN) as *const c_char;
    // SAFETY: the kernel put that C string on the stack.
    let given = (!given.is_null()).then(|| unsafe { CStr::from_ptr(given) });
    given
        .filter(|given| identity(given).is_some() && identity(given) == identity(executable))
        .unwrap_or(executable)
}

fn open(path: &CStr, flags: c_int) -> Result<Fd, Errno> {
    // SAFETY: the path is a C string.
    let fd =
        unsafe { call!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags | libc::O_CLOEXEC, 0o600) };
    Ok(Fd(fd? as c_int))
}

// The process may be in a sandbox, which the recorder cannot see. So it tries for itself.

fn can_read(path: &CStr) -> bool {
    open(path, libc::O_RDONLY).is_ok()
}

fn can_create_file_in(folder: &CStr) -> bool {
    // The kernel checks the permissions before it finds that a file system has no unnamed files.
    matches!(open(folder, libc::O_TMPFILE | libc::O_WRONLY), Ok(_) | Err(Errno(libc::EOPNOTSUPP)))
}
