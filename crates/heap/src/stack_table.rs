//! Assigns ids to the stacks that have been sent through a ring. Each stack is stored as the id of
//! its caller's stack and one return address.

use syscap_inproc::memory::{Mapping, READ_WRITE};

/// The number of stacks above which a stream resets its table.
const MAX_STACKS: u32 = 1 << 22;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    caller_id: u32,
    /// The stack's id, or 0 in a free entry.
    id: u32,
}

/// A hash table with open addressing. Zeroed memory is a valid, empty table.
pub struct StackTable {
    entries: *mut Entry,
    /// The number of entries, which is 0 or a power of two.
    capacity: usize,
    count: u32,
}

impl StackTable {
    pub const EMPTY: Self = Self { entries: core::ptr::null_mut(), capacity: 0, count: 0 };

    #[inline(always)]
    fn entries(&mut self) -> &mut [Entry] {
        if self.capacity == 0 {
            return &mut [];
        }
        // SAFETY: the table owns a mapping of `capacity` entries.
        unsafe { core::slice::from_raw_parts_mut(self.entries, self.capacity) }
    }

    /// Finds the stack's entry, or the free entry where it belongs.
    #[inline(always)]
    fn entry(&mut self, caller_id: u32, address: u64) -> Option<&mut Entry> {
        let mask = self.capacity.wrapping_sub(1);
        let mut index = ((address ^ u64::from(caller_id) << 32 ^ u64::from(caller_id) << 7)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            >> 38) as usize;
        loop {
            let entry = *self.entries().get(index & mask)?;
            if entry.id == 0 || (entry.caller_id, entry.address) == (caller_id, address) {
                return self.entries().get_mut(index & mask);
            }
            index += 1;
        }
    }

    #[inline(always)]
    pub fn find(&mut self, caller_id: u32, address: u64) -> Option<u32> {
        self.entry(caller_id, address).map(|entry| entry.id).filter(|&id| id != 0)
    }

    /// Assigns the next id to a new stack. If there is no memory to store the stack, it gets
    /// another id the next time that it is seen.
    pub fn add(&mut self, caller_id: u32, address: u64) -> u32 {
        self.count += 1;
        let id = self.count;
        if (2 * id as usize <= self.capacity || self.grow())
            && let Some(entry) = self.entry(caller_id, address)
        {
            *entry = Entry { address, caller_id, id };
        }
        id
    }

    pub fn is_full(&self) -> bool {
        self.count > MAX_STACKS
    }

    fn grow(&mut self) -> bool {
        let capacity = (2 * self.count as usize).next_power_of_two().max(1024);
        let Some(mapping) = Mapping::anonymous(capacity * size_of::<Entry>(), READ_WRITE) else {
            return false;
        };
        let mut old = core::mem::replace(
            self,
            Self { entries: mapping.leak().cast(), capacity, count: self.count },
        );
        for old in old.entries().iter().filter(|entry| entry.id != 0) {
            if let Some(entry) = self.entry(old.caller_id, old.address) {
                *entry = *old;
            }
        }
        true
    }
}

impl Drop for StackTable {
    fn drop(&mut self) {
        // SAFETY: `entries` is null, or a mapping of `capacity` entries that the table owns.
        drop(unsafe { Mapping::reclaim(self.entries.cast(), self.capacity * size_of::<Entry>()) });
    }
}
