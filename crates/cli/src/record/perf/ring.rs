//! A ring that the kernel writes records into.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::records;
use super::sys::Counter;

/// What a ring is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Samples,
    /// Forks, execs, maps and exits.
    Processes,
    /// Threads that leave a CPU, are woken and come back.
    Switches,
    /// The time that each thread has spent on this CPU, as it ends.
    Counts,
}

/// A page of control fields, then `size` bytes of records. Positions count bytes since the start,
/// and the records between `tail` and `head` are the reader's until it moves `tail`.
pub struct Ring {
    map: MmapRaw,
    owner: Counter,
    size: usize,
    tail: u64,
    head: u64,
    pub cpu: u32,
    pub content: Content,
}

impl Ring {
    /// `size` is a power of two, and at least a page.
    pub fn map(owner: Counter, size: usize, cpu: u32, content: Content) -> io::Result<Self> {
        let len = rustix::param::page_size() + size;
        let map = MmapOptions::new().len(len).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { map, owner, size, tail: 0, head: 0, cpu, content })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// Takes in the records that the kernel has finished since the last call.
    pub fn refresh(&mut self) {
        self.head =
            self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
    }

    /// The time of each record that is in view, oldest first.
    pub fn times(&self) -> impl Iterator<Item = u64> {
        let mut position = self.tail;
        std::iter::from_fn(move || {
            let (len, time_at) = self.header(position)?;
            let time = self.word(position + time_at as u64);
            position += len as u64;
            time
        })
    }

    /// Lends the oldest record to `read`, then gives its room back to the kernel. One that wraps
    /// around the end is put together in `scratch`.
    pub fn pop<T>(&mut self, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (len, _) = self.header(self.tail)?;
        let first = self.bytes(self.tail, len)?;
        let result = if first.len() == len {
            read(first)
        } else {
            scratch.clear();
            scratch.extend_from_slice(first);
            scratch
                .extend_from_slice(self.bytes(self.tail + first.len() as u64, len - first.len())?);
            read(scratch)
        };
        self.tail += len as u64;
        self.control(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.tail, Ordering::Release);
        Some(result)
    }

    fn header(&self, position: u64) -> Option<(usize, usize)> {
        records::len_and_time_offset(self.word(position)?.to_ne_bytes())
    }

    /// Records are multiples of eight bytes, so a word never wraps.
    fn word(&self, position: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(position, 8)?.try_into().ok()?))
    }

    /// The part of `len` bytes at `position` that comes before the ring's end.
    fn bytes(&self, position: u64, len: usize) -> Option<&[u8]> {
        if position < self.tail || position + len as u64 > self.head {
            return None;
        }
        let start = position as usize % self.size;
        let data = self.map.len() - self.size;
        // SAFETY: the range lies inside the mapping, and between `tail` and `head`, where the kernel
        // does not write. `tail` cannot move while the slice borrows `self`.
        Some(unsafe {
            std::slice::from_raw_parts(
                self.map.as_ptr().add(data + start),
                len.min(self.size - start),
            )
        })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both callers name an aligned 64-bit field of the control page, which lives as long
        // as `self`, and which the kernel accesses only as whole words.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
