//! Reports the calls of a Rust global allocator to the preloaded heap library.

use std::ffi::c_void;

/// The heap library's entry point. It calls `work(context)` once, and returns the result.
type Hook = unsafe extern "C" fn(
    old_block: *mut u8,
    new_size: usize,
    work: unsafe extern "C" fn(*mut c_void) -> *mut u8,
    context: *mut c_void,
) -> *mut u8;

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[inline(always)]
fn hook() -> Option<Hook> {
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    const UNKNOWN: *mut c_void = std::ptr::dangling_mut();
    static HOOK: AtomicPtr<c_void> = AtomicPtr::new(UNKNOWN);
    #[cold]
    fn look_up() {
        // `dlsym` may allocate, which re-enters this code if `malloc` is built on this allocator.
        HOOK.store(std::ptr::null_mut(), Relaxed);
        if crate::env::variable(syscap_rt::heap::INTERVAL_VARIABLE).is_some() {
            // SAFETY: the name is a C string.
            let hook = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"syscap_heap_hook_1".as_ptr()) };
            HOOK.store(hook, Relaxed);
        }
    }
    if HOOK.load(Relaxed) == UNKNOWN {
        look_up();
    }
    // SAFETY: the pointer is null or `syscap_heap_hook_1`, whose signature never changes.
    unsafe { std::mem::transmute::<*mut c_void, Option<Hook>>(HOOK.load(Relaxed)) }
}

#[cfg(not(all(target_env = "gnu", not(target_feature = "crt-static"))))]
#[inline(always)]
fn hook() -> Option<Hook> {
    None
}

/// Runs `work`, an allocator's operation, under the heap library if that is loaded.
///
/// # Safety
///
/// `old_block` is the block that `work` frees or resizes, or null. `new_size` is the size of the
/// block that `work` returns, or 0.
#[inline(always)]
pub unsafe fn with_heap_hook<F: FnMut() -> *mut u8>(
    old_block: *mut u8,
    new_size: usize,
    mut work: F,
) -> *mut u8 {
    unsafe extern "C" fn call<F: FnMut() -> *mut u8>(work: *mut c_void) -> *mut u8 {
        // SAFETY: the hook passes back the pointer to `work` that it is given below.
        unsafe { (*work.cast::<F>())() }
    }
    match hook() {
        // SAFETY: the hook calls `work` once, and returns its result.
        Some(hook) => unsafe { hook(old_block, new_size, call::<F>, (&raw mut work).cast()) },
        None => work(),
    }
}
