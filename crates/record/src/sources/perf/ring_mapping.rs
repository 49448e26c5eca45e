//! The memory that the recorder shares with the kernel for one perf ring.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::sys::PerfEvent;

/// A page of control fields, followed by `size` bytes of records.
///
/// A position is the number of bytes written since the ring was created, so it never wraps. The
/// kernel advances the head, and does not write between the tail and the head.
pub struct RingMapping {
    map: MmapRaw,
    size: usize,
}

impl RingMapping {
    /// Maps the ring of `owner`. `size` must be a power of two, and at least a page.
    pub fn new(owner: &PerfEvent, size: usize) -> io::Result<Self> {
        let len = rustix::param::page_size() + size;
        Ok(Self { map: MmapOptions::new().len(len).map_raw(owner.as_fd().as_raw_fd())?, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn head(&self) -> u64 {
        self.atomic_at(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    pub fn tail(&self) -> &AtomicU64 {
        self.atomic_at(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// Reads the word at `position`, which the kernel may be overwriting.
    pub fn word(&self, position: u64) -> u64 {
        self.atomic_at(self.offset_of(position)).load(Ordering::Relaxed)
    }

    /// Borrows `len` bytes at `position`, or fewer if the ring wraps around before their end.
    ///
    /// # Safety
    /// The bytes must lie between the tail and the head for as long as the slice lives.
    pub unsafe fn contiguous_bytes(&self, position: u64, len: usize) -> &[u8] {
        let start = self.offset_of(position);
        let len = len.min(self.map.len() - start);
        // SAFETY: the range lies inside the mapping, and the caller guarantees that the kernel does
        // not write to it.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(start), len) }
    }

    fn offset_of(&self, position: u64) -> usize {
        self.map.len() - self.size + (position as usize & (self.size - 1))
    }

    fn atomic_at(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.map.len());
        // SAFETY: the word is aligned and lies in the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset & !7).cast()) }
    }
}
