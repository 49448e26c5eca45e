//! The code that the preloaded libraries share: how they hook functions, when they disable
//! themselves, and how they work without linking a C library.

mod conflicts;
mod deno;
mod freestanding;
mod hooks;

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

pub use conflicts::conflict;
pub use deno::hide_from_deno;
pub use freestanding::{asan_default_options, register_fork_handlers};
pub use hooks::Hook;

use crate::loader::link_map::{self, Entry};
use crate::{address, env, link, memory, process_state, sys, weak_address};

/// Whether the process has a C library. A Go program may have only the loader, and nothing else in
/// this crate may be used then.
pub fn has_c_library() -> bool {
    weak_address!("environ") != 0 && weak_address!("getauxval") != 0
}

/// Prepares the runtime for a preloaded library, whose recorder is named in the variable `recorder`.
/// Returns false if there is no such recorder.
pub fn start(recorder: &CStr) -> bool {
    let library = crate::loader::find(start as *const () as u64);
    memory::limit_address_space(library.map_or(0, |library| library.size()));
    process_state::wipe_on_fork();
    sys::note_seccomp_filters(crate::env::parse(syscap_rt::agent::SECCOMP_FILTERS_VARIABLE));
    // The launcher library may yet execute the program again, and so does this itself.
    if crate::env::variable(syscap_rt::launcher::RECORDER_VARIABLE).is_none() {
        hide_from_deno();
    }
    let names = [c"__vdso_clock_gettime", c"__kernel_clock_gettime"];
    let clock = objects().find_map(|object| names.iter().find_map(|name| object.function(name)));
    sys::VDSO_CLOCK_GETTIME.store(clock.unwrap_or(0) as *mut (), Relaxed);
    address::load_from(recorder)
}

/// Sends a warning about this program for the report to show. `parts` continue a sentence that
/// starts with the program's name.
pub fn warn(protocol: u32, parts: [&[u8]; 2]) {
    link::send_warning(protocol, &[sys::until_nul(&sys::thread_name()), parts[0], parts[1]]);
}

/// The loaded objects. The preloaded libraries read this list only before a second thread starts:
/// as the program starts, and in its first call to `pthread_create`.
fn objects() -> impl Iterator<Item = &'static Entry> + Clone {
    // SAFETY: no other thread exists, so none can load or unload a library.
    unsafe { link_map::entries() }
}

fn is_this_library(object: &Entry) -> bool {
    unsafe extern "C" {
        /// The linker's name for the dynamic section of the file that refers to it.
        static _DYNAMIC: u8;
    }
    object.dynamic_section == &raw const _DYNAMIC as u64
}

/// The address of the function `name` that the program would call without this library's hook. Call
/// this only before the first thread starts.
pub fn next_function(name: &CStr) -> Option<usize> {
    objects()
        .skip_while(|object| !is_this_library(object))
        .skip(1)
        .find_map(|object| object.function(name))
}

/// The address that the loader gives the symbol `name`. Call this only before the first thread starts.
pub fn exported_address(name: &CStr) -> Option<u64> {
    objects().find_map(|object| object.address(name))
}

/// The file name of the object from which the program gets `function`, unless that is this library.
/// The executable's name may be empty. Call this only before the first thread starts.
pub fn other_provider(function: &CStr) -> Option<&'static [u8]> {
    let provider = objects().find(|object| object.defines(function))?;
    (!is_this_library(provider)).then(|| provider.file_name())
}

/// Finds the program's arguments on the stack, because musl does not pass them to a constructor.
/// The result is empty if the environment has been moved, or if this is not the main thread.
pub fn arguments() -> impl Iterator<Item = &'static [u8]> {
    // The kernel puts the argument count, the arguments, a null pointer and the environment on the
    // stack, below the `AT_RANDOM` bytes.
    let environment = env::environment();
    let stack = &raw const environment as usize..sys::auxv(libc::AT_RANDOM);
    let is_in_place = sys::tid() == sys::pid() && stack.contains(&(environment as usize));
    let before = |count: usize| environment.wrapping_sub(count + 2);
    let counts =
        (0..).take_while(|&count| is_in_place && stack.contains(&(before(count) as usize)));
    // SAFETY: each word lies on the stack, above this frame.
    let mut words = counts.map(|count| (count, unsafe { *before(count) } as usize));
    let end_of_pointers = words.find(|&(_, word)| word < stack.start);
    let count =
        end_of_pointers.filter(|&(count, word)| word == count).map_or(0, |(count, _)| count);
    // SAFETY: the words between the count and the null pointer are C strings.
    (0..count).rev().map(move |index| unsafe {
        CStr::from_ptr(*environment.sub(index + 2) as *const c_char).to_bytes()
    })
}
