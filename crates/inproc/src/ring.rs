//! A ring, mapped for writing.

use syscap_rt::ring::{Header, Producer};

use crate::memory::Mapping;
use crate::sys::{Fd, page_size};

/// The header's page, then the body twice in a row, so that no frame wraps.
pub struct Ring {
    mapping: Mapping,
    body: *mut u8,
    producer: Producer,
}

impl Ring {
    /// `file` is a page and `size` more bytes long, and the ring in it is empty.
    pub fn map(file: &Fd, size: u32) -> Option<Self> {
        let (page, len, fd) = (page_size(), size as usize, file.0);
        let mut mapping = Mapping::anonymous(page + 2 * len, libc::PROT_NONE)?;
        mapping.share(0, page + len, fd, 0)?;
        mapping.share(page + len, len, fd, page)?;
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

    /// How many bytes the recorder has not read yet.
    pub fn backlog(&self) -> u32 {
        self.producer.used(&self.header().head).unwrap_or(self.size())
    }

    /// Lets `write` fill up to `most` bytes, and sends as many as it returns. False if there is no room.
    #[inline(always)]
    pub fn send(&mut self, most: usize, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> bool {
        // SAFETY: as in `header`, which would borrow the producer too.
        let header: &Header = unsafe { &*self.mapping.start().cast() };
        let Some(at) = self.producer.reserve(&header.head, most as u32) else { return false };
        // SAFETY: `at` is inside the body and `most` is less than its size, so the second copy holds
        // what runs over. The recorder leaves reserved bytes alone.
        let room = unsafe { core::slice::from_raw_parts_mut(self.body.add(at as usize), most) };
        // The ring is far larger than the cache, so fetch what the next few frames will need.
        #[cfg(target_arch = "x86_64")]
        for ahead in [1024, 1088] {
            // SAFETY: a prefetch is a hint, and cannot fault.
            unsafe {
                core::arch::asm!("prefetchw [{}]", in(reg) room.as_ptr().wrapping_add(ahead), options(nostack, preserves_flags, readonly))
            };
        }
        if let Some(len) = write(room) {
            self.producer.commit(&header.tail, len.min(most) as u32);
        }
        true
    }
}
