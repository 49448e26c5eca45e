//! Warns of libraries that call the allocator past the hooks, because `RTLD_DEEPBIND` loaded them.
//!
//! `dlopen` cannot be hooked to see that flag, since its behaviour depends on its caller. So a library's
//! bindings are checked when it is closed, and when the program exits.

use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};

use syscap_inproc::loader::bindings;
use syscap_inproc::loader::link_map::{self, Copying, Entry};

use crate::thread::ReentrancyGuard;

/// The last entry that the link map had at the start. Its object is never unloaded.
static LAST_INITIAL_ENTRY: AtomicPtr<Entry> = AtomicPtr::new(core::ptr::null_mut());
/// The addresses of the real `malloc`, `calloc`, `realloc` and `free`.
static ALLOCATOR: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = on_exit;

/// Notes the addresses of the real `allocator` functions, and which libraries are loaded at the start.
///
/// # Safety
///
/// The program must not have started a thread.
pub unsafe fn start(allocator: [u64; 4]) {
    for (stored, address) in ALLOCATOR.iter().zip(allocator) {
        stored.store(address, Relaxed);
    }
    // SAFETY: there is no other thread that could load or unload a library.
    if let Some(last) = unsafe { link_map::entries() }.last() {
        LAST_INITIAL_ENTRY.store(core::ptr::from_ref(last).cast_mut(), Relaxed);
    }
}

pub fn check_before_closing(handle: *mut c_void) {
    check(|| link_map::copy_entry(handle.addr() as u64, Copying::Probed).into_iter());
}

extern "C" fn on_exit() {
    let last = LAST_INITIAL_ENTRY.load(Relaxed);
    if !last.is_null() {
        // SAFETY: the entry is never freed. A program that has loaded no library gets no system call here.
        check(|| bindings::entries_from(unsafe { (&raw const (*last).next).read_volatile() }));
    }
}

fn check<Objects: Iterator<Item = Entry>>(objects: impl FnOnce() -> Objects) {
    let Some(_guard) = ReentrancyGuard::enter() else { return };
    let functions = ALLOCATOR.each_ref().map(|function| function.load(Relaxed));
    // The allocator's own calls may be bound to itself.
    let is_allocator = |object: &Entry| {
        syscap_inproc::loader::find(functions[0])
            .is_some_and(|found| found.contains(object.dynamic_section))
    };
    if !HAS_WARNED.load(Relaxed)
        && objects()
            .any(|object| bindings::calls_any(&object, &functions) && !is_allocator(&object))
        && !HAS_WARNED.swap(true, Relaxed)
    {
        let text = " loaded a library with RTLD_DEEPBIND, whose calls cannot be hooked, so that library's \
                    allocations are missing, and blocks that it freed read as leaked; load it without that flag";
        crate::warn(text, b"");
    }
}
