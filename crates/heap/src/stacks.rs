//! Numbers the stacks that a ring has told of. Each is its caller's number and one return address.

use syscap_inproc::memory::{Mapping, READ_WRITE};

/// With more than this, a stream starts anew.
const MAX_STACKS: u32 = 1 << 22;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    outer: u32,
    /// 0 in a free entry.
    number: u32,
}

/// A table with open addressing. All zeros are an empty one.
pub struct Stacks {
    entries: *mut Entry,
    /// 0 or a power of two.
    capacity: usize,
    count: u32,
}

impl Stacks {
    pub const EMPTY: Self = Self { entries: core::ptr::null_mut(), capacity: 0, count: 0 };

    #[inline(always)]
    fn entries(&mut self) -> &mut [Entry] {
        if self.capacity == 0 {
            return &mut [];
        }
        // SAFETY: they are a mapping of the table's own.
        unsafe { core::slice::from_raw_parts_mut(self.entries, self.capacity) }
    }

    /// The stack's entry, or the free one where it belongs.
    #[inline(always)]
    fn entry(&mut self, outer: u32, address: u64) -> Option<&mut Entry> {
        let mask = self.capacity.wrapping_sub(1);
        let mut at = ((address ^ u64::from(outer) << 32 ^ u64::from(outer) << 7)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            >> 38) as usize;
        loop {
            let entry = *self.entries().get(at & mask)?;
            if entry.number == 0 || (entry.outer, entry.address) == (outer, address) {
                return self.entries().get_mut(at & mask);
            }
            at += 1;
        }
    }

    #[inline(always)]
    pub fn find(&mut self, outer: u32, address: u64) -> Option<u32> {
        self.entry(outer, address).map(|entry| entry.number).filter(|&number| number != 0)
    }

    /// Gives a new stack the next number. Without memory for it, it gets another next time.
    pub fn add(&mut self, outer: u32, address: u64) -> u32 {
        self.count += 1;
        let number = self.count;
        if (2 * number as usize <= self.capacity || self.grow())
            && let Some(entry) = self.entry(outer, address)
        {
            *entry = Entry { address, outer, number };
        }
        number
    }

    pub fn is_full(&self) -> bool {
        self.count > MAX_STACKS
    }

    fn grow(&mut self) -> bool {
        let capacity = (2 * self.count as usize).next_power_of_two().max(1024);
        let Some(room) = Mapping::anonymous(capacity * size_of::<Entry>(), READ_WRITE) else {
            return false;
        };
        let mut old = core::mem::replace(
            self,
            Self { entries: room.leak().cast(), capacity, count: self.count },
        );
        for old in old.entries().iter().filter(|entry| entry.number != 0) {
            self.entry(old.outer, old.address).into_iter().for_each(|entry| *entry = *old);
        }
        true
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        // SAFETY: the entries are null, or a mapping of the table's own.
        drop(unsafe { Mapping::reclaim(self.entries.cast(), self.capacity * size_of::<Entry>()) });
    }
}
