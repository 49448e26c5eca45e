//! The C functions for the self-profiler.

use std::cell::Cell;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use syscap::{Clock, Profiler, Stacks};

use crate::text::c_bytes;

const CHOSEN_THREADS: u32 = 1;
const TOGGLE_BY_SIGUSR2: u32 = 2;
const HOST_OWNS_SIGNALS: u32 = 4;
const ENVIRONMENT: u32 = 8;
const KNOWN_FLAGS: u32 = CHOSEN_THREADS | TOGGLE_BY_SIGUSR2 | HOST_OWNS_SIGNALS | ENVIRONMENT;

/// Options of this size or more are taken to be uninitialised, and not from a newer header.
const OPTIONS_SIZE_LIMIT: usize = 4096;

/// The header's `syscap_profiler_options`. A field that is zero has its default.
#[repr(C)]
pub struct Options {
    size: usize,
    path: *const c_char,
    address: *const c_char,
    fd: c_int,
    rate: u32,
    clock: u32,
    stacks: u32,
    flags: u32,
    reserved: u32,
}

thread_local! {
    static LAST_ERROR: Cell<Option<CString>> = const { Cell::new(None) };
}

/// Converts a result to an option, and stores any error for `syscap_error`.
fn store_error<T>(result: io::Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            let _ = LAST_ERROR.try_with(|last| last.set(CString::new(error.to_string()).ok()));
            None
        }
    }
}

fn invalid(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, text)
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_error() -> *const c_char {
    let peek = |last: &Cell<Option<CString>>| {
        let error = last.take();
        let text = error.as_deref().map(|text| text.as_ptr());
        last.set(error);
        text
    };
    LAST_ERROR.try_with(peek).ok().flatten().unwrap_or(c"".as_ptr())
}

/// Copies the caller's options. Options from a newer header are accepted if their extra fields are
/// all zero.
///
/// # Safety
///
/// `given` is null, or points to as many bytes as its `size` field says.
unsafe fn read_options(given: *const Options) -> io::Result<Options> {
    // SAFETY: all zeros are valid options, and no more than `size` bytes are read.
    unsafe {
        let mut options: Options = std::mem::zeroed();
        let Some(&size) = given.cast::<usize>().as_ref() else { return Ok(options) };
        if !(size_of::<Options>()..OPTIONS_SIZE_LIMIT).contains(&size) {
            return Err(invalid("the options' size is not sizeof(syscap_profiler_options)"));
        }
        options = given.read();
        let extra_fields =
            std::slice::from_raw_parts(given.add(1).cast::<u8>(), size - size_of::<Options>());
        if options.flags & !KNOWN_FLAGS != 0
            || options.reserved != 0
            || extra_fields.iter().any(|&byte| byte != 0)
        {
            return Err(invalid("the options need a newer syscap library"));
        }
        Ok(options)
    }
}

/// # Safety
///
/// The strings in `options` are null or C strings.
unsafe fn build(options: &Options) -> io::Result<Profiler> {
    let clock = match options.clock {
        0 => Clock::Cpu,
        1 => Clock::Wall,
        _ => return Err(invalid("the options' clock is not a SYSCAP_CLOCK_ constant")),
    };
    let stacks = match options.stacks {
        0 => Stacks::Mixed,
        1 => Stacks::Labels,
        2 => Stacks::Native,
        _ => return Err(invalid("the options' stacks field is not a SYSCAP_STACKS_ constant")),
    };
    // SAFETY: the caller passes a C string or null.
    let path = unsafe { c_bytes(options.path) };
    // SAFETY: the caller passes a C string or null.
    let address = unsafe { c_bytes(options.address) };
    let mut builder = Profiler::builder()
        .clock(clock)
        .stacks(stacks)
        .address(&String::from_utf8_lossy(address))
        .chosen_threads(options.flags & CHOSEN_THREADS != 0)
        .toggle_by_sigusr2(options.flags & TOGGLE_BY_SIGUSR2 != 0)
        .host_owns_signals(options.flags & HOST_OWNS_SIGNALS != 0);
    if options.rate != 0 {
        builder = builder.rate(options.rate);
    }
    builder = match (path, options.fd) {
        ([], 0) => builder,
        (path, 0) => builder.path(OsStr::from_bytes(path)),
        ([], fd @ 1..) => {
            // SAFETY: the descriptor is only duplicated, which fails if it is not open.
            let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
            builder.file(
                copy.map_err(|error| invalid(&format!("cannot use descriptor {fd}: {error}")))?,
            )
        }
        _ => return Err(invalid("give either a path or a descriptor above 0")),
    };
    if options.flags & ENVIRONMENT != 0 {
        builder = builder.environment();
    }
    builder.build()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_profiler_new(options: *const Options) -> Option<Box<Profiler>> {
    // SAFETY: the header requires null or options with a correct size.
    store_error(unsafe { read_options(options).and_then(|options| build(&options)) }).map(Box::new)
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_start_from_env(
    out: Option<&mut MaybeUninit<Option<Box<Profiler>>>>,
) -> bool {
    let started = store_error(Profiler::start_from_env());
    let is_ok = started.is_some();
    let profiler = started.flatten().map(Box::new);
    if let Some(out) = out {
        out.write(profiler);
    } else {
        // The caller cannot stop the profiler, so it runs until the process exits.
        std::mem::forget(profiler);
    }
    is_ok
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_start(profiler: Option<&Profiler>) -> bool {
    store_error(profiler.ok_or_else(|| invalid("the profiler is NULL")).and_then(Profiler::start))
        .is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_stop(profiler: Option<&Profiler>) -> bool {
    store_error(profiler.map_or(Ok(()), Profiler::stop)).is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_is_running(profiler: Option<&Profiler>) -> bool {
    profiler.is_some_and(Profiler::is_running)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_profiler_path(
    profiler: Option<&Profiler>,
    buffer: *mut u8,
    size: usize,
) -> usize {
    let path = profiler.and_then(Profiler::path).unwrap_or_default();
    let path = path.as_os_str().as_bytes();
    if size > 0 && !buffer.is_null() {
        let len = path.len().min(size - 1);
        // SAFETY: the header requires a buffer of `size` bytes.
        unsafe {
            buffer.copy_from_nonoverlapping(path.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    path.len()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_add_this_thread(profiler: Option<&Profiler>) {
    if let Some(profiler) = profiler {
        profiler.add_this_thread();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_free(profiler: Option<Box<Profiler>>) {
    drop(profiler);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_chain_signal(info: *const c_void, context: *const c_void) -> bool {
    // SAFETY: the header requires a signal handler's arguments.
    unsafe { Profiler::chain_signal(info, context) }
}
