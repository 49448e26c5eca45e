//! The library that the recorder preloads to follow allocations.
//!
//! `hooks` stand in front of the allocator. Each takes its `thread`'s turn, asks `picking`
//! whether the block is recorded, and tells a `stream`.
//!
//! It is an internal crate: any release may change any of it.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod hooks;
mod picking;
mod stacks;
mod stream;
mod thread;

use std::ffi::{CStr, c_void};

use stream::Stream;
use thread::{Thread, Turn};

/// Tells the recorder that the library is there, and what it will miss.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = {
    extern "C" fn start() {
        let Some(turn) = Turn::take() else { return };
        // SAFETY: the handler makes one system call at most.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        let (ours, malloc, new) =
            (file_at(start as *const c_void), file_with(c"malloc"), file_with(c"_Znwm"));
        let is_standard =
            |file: &[u8]| [&b"libstdc++"[..], b"libc++"].iter().any(|it| file.starts_with(it));
        Stream::with(&turn, |stream| {
            match new {
            _ if malloc != ours && !malloc.is_empty() => stream.warn(malloc, "has its own malloc, which cannot be hooked, so its allocations are missing"),
            // That of a program is most often the standard library's, linked in.
            [b'l', b'i', b'b', ..] if !is_standard(new) => stream.warn(new, "has its own C++ new, which cannot be hooked, so what goes through that may be missing"),
            _ => {}
        }
        });
    }
    start
};

extern "C" fn after_fork() {
    let thread = Thread::current();
    // Otherwise all children would pick the same blocks.
    thread.random.set(0);
    thread.bytes_to_sample.set(0);
    // A signal handler that forks may return into a hook.
    thread.stream.get().filter(|_| thread.is_busy()).into_iter().for_each(Stream::detach);
}

/// The name of the file that gives the program `function`, or none.
fn file_with(function: &CStr) -> &'static [u8] {
    // SAFETY: the name is a C string. The second call clears what a failed search leaves for the program.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        libc::dlerror();
        file_at(address)
    }
}

/// None for a stub, which stands for a function whose address a position-dependent program takes.
fn file_at(address: *const c_void) -> &'static [u8] {
    const RTLD_DL_SYMENT: i32 = 1;
    const SHN_UNDEF: u16 = 0;
    // SAFETY: the description is plain data. If the call succeeds, its name is a C string, and the
    // symbol is null or the loader's.
    let path = unsafe {
        let (mut found, mut symbol): (libc::Dl_info, _) =
            (std::mem::zeroed(), std::ptr::null_mut());
        let is_found = libc::dladdr1(address, &mut found, &mut symbol, RTLD_DL_SYMENT) != 0
            && !found.dli_fname.is_null()
            && symbol.cast::<libc::Elf64_Sym>().as_ref().is_none_or(|it| it.st_shndx != SHN_UNDEF);
        if is_found { CStr::from_ptr(found.dli_fname).to_bytes() } else { b"" }
    };
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}
