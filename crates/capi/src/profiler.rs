//! The profiler.

use std::cell::Cell;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use syscap::{Clock, Profiler, Stacks};

use crate::bytes;

const CHOSEN_THREADS: u32 = 1;
const TOGGLE_BY_SIGUSR2: u32 = 2;
const HOST_OWNS_SIGNALS: u32 = 4;
const ENVIRONMENT: u32 = 8;

/// `syscap_profiler_options`. Zeros ask for the defaults.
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
    static ERROR: Cell<Option<CString>> = const { Cell::new(None) };
}

/// Keeps the error for `syscap_error`.
fn noted<T>(result: io::Result<T>) -> Option<T> {
    let note =
        |error: io::Error| ERROR.try_with(|last| last.set(CString::new(error.to_string()).ok()));
    result.map_err(note).ok()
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
    ERROR.try_with(peek).ok().flatten().unwrap_or(c"".as_ptr())
}

/// # Safety
///
/// `given` is null, or as many bytes of options as it says.
unsafe fn read_options(given: *const Options) -> io::Result<Options> {
    // SAFETY: zeros are valid options, and no more is read than the caller promises.
    unsafe {
        let mut options: Options = std::mem::zeroed();
        let Some(&size) = given.cast::<usize>().as_ref() else { return Ok(options) };
        if !(size_of::<Options>()..4096).contains(&size) {
            return Err(invalid("the options' size is not sizeof(syscap_profiler_options)"));
        }
        options = given.read();
        let newer =
            std::slice::from_raw_parts(given.add(1).cast::<u8>(), size - size_of::<Options>());
        if options.flags >= 2 * ENVIRONMENT
            || options.reserved != 0
            || newer.iter().any(|&byte| byte != 0)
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
    let clock = [Clock::Cpu, Clock::Wall]
        .get(options.clock as usize)
        .ok_or_else(|| invalid("there is no such clock"))?;
    let stacks = [Stacks::Mixed, Stacks::Labels, Stacks::Native].get(options.stacks as usize);
    // SAFETY: the caller's promise.
    let (path, address) = unsafe { (bytes(options.path), bytes(options.address)) };
    let mut builder = Profiler::builder()
        .clock(*clock)
        .stacks(*stacks.ok_or_else(|| invalid("there is no such kind of stacks"))?)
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
            // SAFETY: it is only duplicated, which fails if it is not open.
            let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
            builder.file(
                copy.map_err(|error| invalid(&format!("cannot use descriptor {fd}: {error}")))?,
            )
        }
        _ => return Err(invalid("give either a path or a descriptor above 0")),
    };
    if options.flags & ENVIRONMENT != 0 { builder.environment() } else { builder }.build()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_profiler_new(options: *const Options) -> Option<Box<Profiler>> {
    // SAFETY: the header asks for such options.
    noted(unsafe { read_options(options).and_then(|options| build(&options)) }).map(Box::new)
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_start_from_env(
    profiler: Option<&mut MaybeUninit<Option<Box<Profiler>>>>,
) -> bool {
    let started = noted(Profiler::start_from_env());
    let is_done = started.is_some();
    match (profiler, started.flatten().map(Box::new)) {
        (Some(place), started) => _ = place.write(started),
        (None, started) => std::mem::forget(started),
    }
    is_done
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_start(profiler: Option<&Profiler>) -> bool {
    noted(profiler.ok_or_else(|| invalid("the profiler is NULL")).and_then(Profiler::start))
        .is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_stop(profiler: Option<&Profiler>) -> bool {
    noted(profiler.map_or(Ok(()), Profiler::stop)).is_some()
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
    if let Some(room) = size.checked_sub(1).filter(|_| !buffer.is_null()) {
        let len = path.len().min(room);
        // SAFETY: the header asks for `size` bytes.
        unsafe {
            buffer.copy_from_nonoverlapping(path.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    path.len()
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_add_this_thread(profiler: Option<&Profiler>) {
    profiler.into_iter().for_each(Profiler::add_this_thread);
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_profiler_free(profiler: Option<Box<Profiler>>) {
    drop(profiler);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_chain_signal(info: *const c_void, context: *const c_void) -> bool {
    // SAFETY: the header asks for a handler's arguments.
    unsafe { Profiler::chain_signal(info, context) }
}
