//! Memory that is mapped directly from the kernel, because an event may come from inside the
//! allocator.

use core::ffi::c_int;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::process_state::PROCESS;
use crate::sys::{self, portable_call};

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A preloaded library uses at most the limit on address space or data, divided by this.
const LIMIT_DIVISOR: u64 = 32;
/// The size of the library's own code and data, or 0 if mappings are not restricted.
static LIBRARY_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Restricts later mappings, so that they leave nearly all of `ulimit -v` and `ulimit -d` to the
/// program.
pub fn limit_address_space(library_bytes: usize) {
    LIBRARY_BYTES.store(library_bytes.max(1), Relaxed);
}

fn is_within_budget(len: usize) -> bool {
    let limit =
        || sys::soft_limit(libc::RLIMIT_AS as _).min(sys::soft_limit(libc::RLIMIT_DATA as _));
    let library = LIBRARY_BYTES.load(Relaxed);
    library == 0
        || (library + PROCESS.mapped_bytes.load(Relaxed) + len) as u64 <= limit() / LIMIT_DIVISOR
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
        if !is_within_budget(len) {
            return None;
        }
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

    /// Takes ownership of pages that were [leaked](Self::leak). Returns `None` if `start` is null.
    ///
    /// # Safety
    ///
    /// `len` is the length of the leaked mapping, and nothing else uses its pages.
    pub unsafe fn reclaim(start: *mut u8, len: usize) -> Option<Self> {
        NonNull::new(start).map(|start| Self { start, len })
    }

    /// Maps `len` bytes of a file, starting at `offset`, at offset `at` within this mapping.
    pub fn map_file_at(&mut self, at: usize, len: usize, fd: c_int, offset: usize) -> Option<()> {
        if at + len > self.len {
            return None;
        }
        let address = self.start().wrapping_add(at);
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the pages that are replaced are this mapping's own, and nothing borrows them.
        unsafe {
            // After `mlockall`, the kernel would make all of an accessible mapping resident at
            // once. So the pages are unlocked before they are made accessible.
            portable_call!(SYS_mmap, mmap(address, len, libc::PROT_NONE, flags, fd, offset))
                .ok()?;
            let _ = portable_call!(SYS_munlock, munlock(address, len));
        }
        self.protect(at, len, READ_WRITE)
    }

    /// Sets the protection of `len` bytes at offset `at` within this mapping.
    pub fn protect(&mut self, at: usize, len: usize, protection: c_int) -> Option<()> {
        let address = (at + len <= self.len).then(|| self.start().wrapping_add(at))?;
        // SAFETY: the pages are this mapping's own, and nothing borrows them.
        unsafe { portable_call!(SYS_mprotect, mprotect(address, len, protection)) }.ok().map(drop)
    }

    /// Leaves the mapping out of the child of a `fork`, which must then never touch it.
    pub fn exclude_from_fork(&self) {
        let advice = libc::MADV_DONTFORK;
        // SAFETY: the pages are this mapping's own.
        let _ = unsafe { portable_call!(SYS_madvise, madvise(self.start(), self.len, advice)) };
    }

    /// In the child of a `fork` that this mapping was left out of, maps private memory in its
    /// place.
    pub fn replace_in_child(&self) {
        let start = self.start();
        let flags = PRIVATE | libc::MAP_FIXED_NOREPLACE;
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
        // The child of a `fork` counts from zero, so its count may not include this mapping.
        let subtract = |bytes: usize| Some(bytes.saturating_sub(self.len));
        let _ = PROCESS.mapped_bytes.fetch_update(Relaxed, Relaxed, subtract);
    }
}
