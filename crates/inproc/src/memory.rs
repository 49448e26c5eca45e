//! Memory straight from the kernel, since an event may come from inside the allocator.

use core::ffi::c_int;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::process::PROCESS;
use crate::sys::{self, portable_call};

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A preloaded library takes at most one part in this many of a limit on address space or data.
const SHARE_OF_LIMIT: u64 = 32;
static IS_LIMITED: AtomicBool = AtomicBool::new(false);

/// From now on, mappings leave nearly all of `ulimit -v` and `ulimit -d` to the program.
pub fn limit_address_space() {
    IS_LIMITED.store(true, Relaxed);
}

fn is_within_share(len: usize) -> bool {
    let limit =
        || sys::soft_limit(libc::RLIMIT_AS as _).min(sys::soft_limit(libc::RLIMIT_DATA as _));
    !IS_LIMITED.load(Relaxed)
        || (PROCESS.mapped_bytes.load(Relaxed) + len) as u64 <= limit() / SHARE_OF_LIMIT
}

/// Pages that are unmapped when this is dropped.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

impl Mapping {
    pub fn anonymous(len: usize, protection: c_int) -> Option<Self> {
        Self::new(len, protection, PRIVATE, -1)
    }

    /// Maps the start of the file `fd`.
    pub fn new(len: usize, protection: c_int, flags: c_int, fd: c_int) -> Option<Self> {
        is_within_share(len).then_some(())?;
        // SAFETY: the kernel chooses an address that nothing uses.
        let start =
            unsafe { portable_call!(SYS_mmap, mmap(0usize, len, protection, flags, fd, 0)) };
        let start = NonNull::new(start.ok()? as *mut u8)?;
        PROCESS.mapped_bytes.fetch_add(len, Relaxed);
        Some(Self { start, len })
    }

    /// Keeps the pages mapped, and returns where they start.
    pub fn leak(self) -> *mut u8 {
        core::mem::ManuallyDrop::new(self).start()
    }

    /// Takes back pages that were [leaked](Self::leak). `None` if `start` is null.
    ///
    /// # Safety
    ///
    /// `len` is the length that they had, and nothing else uses them.
    pub unsafe fn reclaim(start: *mut u8, len: usize) -> Option<Self> {
        NonNull::new(start).map(|start| Self { start, len })
    }

    /// Puts `len` bytes of a file, from `offset` on, at `at` bytes into this mapping.
    pub fn share(&mut self, at: usize, len: usize, fd: c_int, offset: usize) -> Option<()> {
        (at + len <= self.len).then_some(())?;
        let (place, flags) = (self.start().wrapping_add(at), libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the pages that are replaced are this mapping's own, and nothing borrows them.
        unsafe {
            // After `mlockall`, an accessible mapping would be made resident at once, all of it.
            portable_call!(SYS_mmap, mmap(place, len, libc::PROT_NONE, flags, fd, offset)).ok()?;
            let _ = portable_call!(SYS_munlock, munlock(place, len));
        }
        self.protect(at, len, READ_WRITE)
    }

    /// Sets the protection of `len` bytes, from `at` bytes into this mapping on.
    pub fn protect(&mut self, at: usize, len: usize, protection: c_int) -> Option<()> {
        let place = (at + len <= self.len).then(|| self.start().wrapping_add(at))?;
        // SAFETY: the pages are this mapping's own, and nothing borrows them.
        unsafe { portable_call!(SYS_mprotect, mprotect(place, len, protection)) }.ok().map(drop)
    }

    /// Leaves the mapping out of the child of a `fork`, which must then never touch it.
    pub fn keep_from_children(&self) {
        let advice = libc::MADV_DONTFORK;
        // SAFETY: the pages are this mapping's own.
        let _ = unsafe { portable_call!(SYS_madvise, madvise(self.start(), self.len, advice)) };
    }

    /// In such a child, puts private memory where the mapping was.
    pub fn replace_in_child(&self) {
        let (start, flags) = (self.start(), PRIVATE | libc::MAP_FIXED_NOREPLACE);
        // SAFETY: the flags keep the call from replacing anything.
        let _ = unsafe {
            portable_call!(SYS_mmap, mmap(start, self.len, READ_WRITE, flags, -1isize, 0))
        };
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's own.
        let _ = unsafe { portable_call!(SYS_munmap, munmap(self.start(), self.len)) };
        // The child of a `fork` starts its count anew, so it may not include this mapping.
        let less = |bytes: usize| Some(bytes.saturating_sub(self.len));
        let _ = PROCESS.mapped_bytes.fetch_update(Relaxed, Relaxed, less);
    }
}
