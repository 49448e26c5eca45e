//! A ring that the kernel writes records into.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::crowd::Overflow;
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

/// A page of control fields, then `size` bytes of records. Positions count bytes since the start.
/// The kernel moves the head, and writes nothing between the tail and the head.
pub struct Mapping {
    map: MmapRaw,
    pub size: usize,
}

impl Mapping {
    /// `size` is a power of two, and at least a page.
    pub fn new(owner: &Counter, size: usize) -> io::Result<Self> {
        let len = rustix::param::page_size() + size;
        Ok(Self { map: MmapOptions::new().len(len).map_raw(owner.as_fd().as_raw_fd())?, size })
    }

    pub fn head(&self) -> u64 {
        self.cell(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    pub fn tail(&self) -> &AtomicU64 {
        self.cell(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// The word at `position`, which the kernel may be overwriting.
    pub fn word(&self, position: u64) -> u64 {
        self.cell(self.offset_of(position)).load(Ordering::Relaxed)
    }

    fn offset_of(&self, position: u64) -> usize {
        self.map.len() - self.size + (position as usize & (self.size - 1))
    }

    fn cell(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.map.len());
        // SAFETY: the word is aligned and lies in the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset & !7).cast()) }
    }
}

/// The records between `tail` and `head` are the reader's until it moves `tail`.
pub struct Ring {
    mapping: Arc<Mapping>,
    owner: Counter,
    /// Once other threads may empty the ring, positions count in this copy of its records.
    copy: Option<(Arc<Overflow>, Vec<u8>)>,
    tail: u64,
    head: u64,
    pub cpu: u32,
    pub content: Content,
}

impl Ring {
    pub fn map(owner: Counter, size: usize, cpu: u32, content: Content) -> io::Result<Self> {
        let mapping = Arc::new(Mapping::new(&owner, size)?);
        Ok(Self { mapping, owner, copy: None, tail: 0, head: 0, cpu, content })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// Lets other threads empty it from now on.
    pub fn share(&mut self, has_copies: bool) -> Weak<Overflow> {
        let (overflow, _) = self.copy.get_or_insert_with(|| {
            (self.tail, self.head) = (0, 0);
            let has_copies = has_copies && self.content == Content::Samples;
            (Arc::new(Overflow::new(self.mapping.clone(), has_copies)), Vec::new())
        });
        Arc::downgrade(overflow)
    }

    /// Takes in the records that the kernel has finished since the last call.
    pub fn refresh(&mut self) {
        match &mut self.copy {
            None => self.head = self.mapping.head(),
            Some((overflow, copy)) => {
                *copy = copy.split_off(self.tail as usize);
                overflow.take_all(copy);
                (self.tail, self.head) = (0, copy.len() as u64);
            }
        }
    }

    /// The time of each record that is in view, oldest first.
    pub fn times(&self) -> impl Iterator<Item = u64> {
        self.records().map_while(|(position, time_at)| self.word(position + time_at as u64))
    }

    /// How many more threads there will be after the records that are in view.
    pub fn new_threads(&self) -> isize {
        let headers = self.records().filter_map(|(position, _)| self.word(position));
        headers.map(|header| records::new_threads(header.to_ne_bytes())).sum()
    }

    /// Where each is, and where in it its time is.
    fn records(&self) -> impl Iterator<Item = (u64, usize)> {
        let mut next = self.tail;
        std::iter::from_fn(move || {
            let (position, (len, time_at)) = (next, self.header(next)?);
            next += len as u64;
            Some((position, time_at))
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
        if self.copy.is_none() {
            self.mapping.tail().store(self.tail, Ordering::Release);
        }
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
        if let Some((_, copy)) = &self.copy {
            return copy.get(position as usize..)?.get(..len);
        }
        let (map, start) = (&self.mapping.map, self.mapping.offset_of(position));
        // SAFETY: the range lies inside the mapping, and between `tail` and `head`, where the kernel
        // does not write. The ring is not shared, so `tail` cannot move while the slice borrows `self`.
        Some(unsafe {
            std::slice::from_raw_parts(map.as_ptr().add(start), len.min(map.len() - start))
        })
    }
}
