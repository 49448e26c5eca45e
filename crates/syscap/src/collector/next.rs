//! The functions that a preloaded library's own stand in front of.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// The address, if it has been looked up.
    #[inline(always)]
    pub fn known(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Relaxed))
    }

    /// The first call is not safe in a signal handler. Another library's constructor may make it
    /// before this one's has run.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        if self.known().is_none() {
            // SAFETY: the name is a C string.
            self.address
                .store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) }, Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    ///
    /// `F` is the type of a pointer to the function, which the C library has.
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}
