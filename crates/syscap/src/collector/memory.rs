//! Memory straight from the kernel, since an event may come from inside the allocator.

use std::ffi::c_void;
use std::ptr::NonNull;

pub fn page_size() -> usize {
    // SAFETY: it only reads a value that the loader was given.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// As `mmap`, but past any hook on it, so that the heap library does not take this for the program's.
///
/// # Safety
///
/// As for `mmap`.
pub unsafe fn map(
    start: *mut c_void,
    len: usize,
    protection: i32,
    flags: i32,
    fd: i32,
    offset: libc::off_t,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            const MMAP: libc::c_long = if cfg!(target_arch = "x86_64") { 9 } else { 222 };
            let [protection, flags, fd] = [protection, flags, fd].map(libc::c_long::from);
            libc::syscall(MMAP, start, len, protection, flags, fd, offset) as *mut c_void
        } else {
            libc::mmap(start, len, protection, flags, fd, offset)
        }
    }
}

/// Pages that are unmapped when this is dropped.
pub struct Mapping {
    start: NonNull<u8>,
    pub len: usize,
}

impl Mapping {
    pub fn anonymous(len: usize, protection: i32) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses an address that nothing uses.
        let start = unsafe { map(std::ptr::null_mut(), len, protection, flags, -1, 0) };
        Some(Self { start: NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?, len })
    }

    /// Puts `len` bytes of a file, from `offset` on, at `at` bytes into this mapping.
    pub fn share(&mut self, at: usize, len: usize, fd: i32, offset: usize) -> Option<()> {
        (at + len <= self.len).then_some(())?;
        // SAFETY: the pages that are replaced are this mapping's own, and nothing borrows them.
        let is_placed = unsafe {
            let (place, flags) = (self.start().add(at).cast(), libc::MAP_SHARED | libc::MAP_FIXED);
            // After `mlockall`, an accessible mapping would be made resident at once, all of it.
            libc::mmap(place, len, libc::PROT_NONE, flags, fd, offset as _) == place && {
                libc::munlock(place, len);
                libc::mprotect(place, len, libc::PROT_READ | libc::PROT_WRITE) == 0
            }
        };
        is_placed.then_some(())
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's own.
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}
