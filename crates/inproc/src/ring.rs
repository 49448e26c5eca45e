//! Maps a ring into memory, and writes to it.

use syscap_rt::ring::{Header, Producer};

use crate::memory::Mapping;
use crate::sys::{Fd, page_size};

/// A mapped ring: the header's page, then the body twice in a row, so that a capture frame is
/// contiguous even where it wraps around.
pub struct Ring {
    mapping: Mapping,
    body: *mut u8,
    producer: Producer,
}

impl Ring {
    /// Maps the empty ring in `file`, which holds one page and then a body of `size` bytes.
    pub fn map(file: &Fd, size: u32) -> Option<Self> {
        let page = page_size();
        let len = size as usize;
        let fd = file.0;
        let mut mapping = Mapping::anonymous(page + 2 * len, libc::PROT_NONE)?;
        mapping.map_file_at(0, page + len, fd, 0)?;
        mapping.map_file_at(page + len, len, fd, page)?;
        Some(Self {
            body: mapping.start().wrapping_add(page),
            mapping,
            producer: Producer::new(size),
        })
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the page is mapped while `self` lives, and the header is all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    pub fn body(&self) -> *mut u8 {
        self.body
    }

    pub fn size(&self) -> u32 {
        ((self.mapping.size() - page_size()) / 2) as u32
    }

    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// The number of bytes that the recorder has not read yet.
    pub fn backlog(&self) -> u32 {
        self.producer.used(&self.header().head).unwrap_or(self.size())
    }

    /// Lets `write` fill up to `max_len` bytes, and sends as many as it returns. Returns false if
    /// the ring is too full.
    #[inline(always)]
    pub fn send(&mut self, max_len: usize, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
        // SAFETY: the page is mapped while `self` lives, and the header is all atomics. Calling
        // `header` here would borrow the producer too.
        let header: &Header = unsafe { &*self.mapping.start().cast() };
        let Some(at) = self.producer.reserve(&header.head, max_len as u32) else { return false };
        // SAFETY: `at` is inside the body and `max_len` is less than its size, so the second copy
        // holds any bytes that extend past the end. The recorder does not touch reserved bytes.
        let buffer =
            unsafe { core::slice::from_raw_parts_mut(self.body.add(at as usize), max_len) };
        // The ring is far larger than the cache, so prefetch the lines that the next few writes
        // will need.
        #[cfg(target_arch = "x86_64")]
        for ahead in [1024, 1088] {
            // SAFETY: a prefetch is a hint, and cannot fault.
            unsafe {
                core::arch::asm!("prefetchw [{}]", in(reg) buffer.as_ptr().wrapping_add(ahead), options(nostack, preserves_flags, readonly))
            };
        }
        if let Some(len) = write(buffer) {
            self.producer.commit(&header.tail, len.min(max_len) as u32);
        }
        true
    }
}
