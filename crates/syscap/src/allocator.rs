//! Shows a Rust program's own allocator to `syscap record --heap`.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;

/// Lets `syscap record --heap` see what goes through a global allocator other than the system's.
///
/// ```
/// # use std::alloc::System as Jemalloc;
/// #[global_allocator]
/// static ALLOCATOR: syscap::Allocator<Jemalloc> = syscap::Allocator::new(Jemalloc);
/// ```
///
/// Without that recorder it adds a load and a branch to each call. What the inner allocator takes
/// from `malloc` or `mmap` meanwhile is not counted again. The program must be linked dynamically.
#[derive(Debug)]
pub struct Allocator<A>(A);

impl<A> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

/// The heap library's: it takes the old block or null, the new size or 0, and what does the work.
type Hook = unsafe extern "C" fn(
    *mut u8,
    usize,
    unsafe extern "C" fn(*mut c_void) -> *mut u8,
    *mut c_void,
) -> *mut u8;

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
#[inline(always)]
fn hook() -> Option<Hook> {
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    const UNKNOWN: *mut c_void = std::ptr::dangling_mut();
    static HOOK: AtomicPtr<c_void> = AtomicPtr::new(UNKNOWN);
    #[cold]
    fn look_up() {
        // The search may allocate, and that comes here if `malloc` is made of this allocator.
        HOOK.store(std::ptr::null_mut(), Relaxed);
        if syscap_inproc::address::variable(syscap_rt::heap::INTERVAL).is_some() {
            // SAFETY: the name is a C string.
            HOOK.store(
                unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"syscap_heap_hook_1".as_ptr()) },
                Relaxed,
            );
        }
    }
    if HOOK.load(Relaxed) == UNKNOWN {
        look_up();
    }
    // SAFETY: it is null, or the function of that name, whose signature is fixed.
    unsafe { std::mem::transmute::<*mut c_void, Option<Hook>>(HOOK.load(Relaxed)) }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))))]
fn hook() -> Option<Hook> {
    None
}

#[inline(always)]
fn hooked<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut work: F) -> *mut u8 {
    unsafe extern "C" fn call<F: FnMut() -> *mut u8>(work: *mut c_void) -> *mut u8 {
        // SAFETY: the hook passes on what it is given below.
        unsafe { (*work.cast::<F>())() }
    }
    match hook() {
        // SAFETY: the hook calls `work` once, and returns its result.
        Some(hook) => unsafe { hook(old, size, call::<F>, (&raw mut work).cast()) },
        None => work(),
    }
}

// SAFETY: each call goes to the inner allocator once, unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        hooked(std::ptr::null_mut(), layout.size(), || unsafe { self.0.alloc(layout) })
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        hooked(std::ptr::null_mut(), layout.size(), || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        hooked(block, size, || unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        hooked(block, 0, || {
            // SAFETY: the caller's promise.
            unsafe { self.0.dealloc(block, layout) };
            std::ptr::null_mut()
        });
    }
}
