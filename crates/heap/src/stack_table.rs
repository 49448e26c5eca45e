//! Assigns ids to the stacks that have been sent through a ring. Each stack is stored as the id of
//! its caller's stack and one return address.

use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_rt::unwind::StackKey;

/// The number of stacks above which a stream resets its table. It stops short of a doubling of the table.
const MAX_STACKS: u32 = (1 << 22) - 2 * MAX_SPARSE_STACKS;
/// Up to this many stacks, the table stays at most a quarter full, so that collisions are rare. A larger
/// table saves memory instead, and is at most half full.
const MAX_SPARSE_STACKS: u32 = 1 << 14;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    caller_id: u32,
    /// The id is 0 in a free entry.
    key: StackKey,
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
    fn entry(&mut self, caller_id: u32, address: u64, hash: u32) -> Option<&mut Entry> {
        let mask = self.capacity.wrapping_sub(1);
        let mut index = hash as usize;
        loop {
            let entry = *self.entries().get(index & mask)?;
            if (entry.caller_id, entry.address) == (caller_id, address) || entry.key.id == 0 {
                return self.entries().get_mut(index & mask);
            }
            index += 1;
        }
    }

    #[inline(always)]
    pub fn find(&mut self, caller: StackKey, address: u64) -> Option<StackKey> {
        let hash = hash(caller, address);
        let id = self.entry(caller.id, address, hash)?.key.id;
        (id != 0).then_some(StackKey { id, hash })
    }

    /// Assigns the next id to a new stack. If there is no memory to store the stack, it gets
    /// another id the next time that it is seen.
    pub fn add(&mut self, caller: StackKey, address: u64) -> StackKey {
        self.count += 1;
        let key = StackKey { id: self.count, hash: hash(caller, address) };
        if (self.needed_capacity() <= self.capacity || self.grow())
            && let Some(entry) = self.entry(caller.id, address, key.hash)
        {
            *entry = Entry { address, caller_id: caller.id, key };
        }
        key
    }

    pub fn is_full(&self) -> bool {
        self.count > MAX_STACKS
    }

    fn needed_capacity(&self) -> usize {
        2 * (self.count + self.count.min(MAX_SPARSE_STACKS)) as usize
    }

    fn grow(&mut self) -> bool {
        let capacity = self.needed_capacity().next_power_of_two().max(1024);
        let Some(mapping) = Mapping::anonymous(capacity * size_of::<Entry>(), READ_WRITE) else {
            return false;
        };
        let mut old = core::mem::replace(
            self,
            Self { entries: mapping.leak().cast(), capacity, count: self.count },
        );
        for old in old.entries().iter().filter(|entry| entry.key.id != 0) {
            if let Some(entry) = self.entry(old.caller_id, old.address, old.key.hash) {
                *entry = *old;
            }
        }
        true
    }
}

#[inline(always)]
fn hash(caller: StackKey, address: u64) -> u32 {
    // For one address this is a permutation of the hashes, so the levels of a recursion get distinct ones.
    let word = address.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32;
    (caller.hash.rotate_left(15) ^ word as u32).wrapping_mul(0x9E37_79B9)
}

impl Drop for StackTable {
    fn drop(&mut self) {
        // SAFETY: `entries` is null, or a mapping of `capacity` entries that the table owns.
        drop(unsafe { Mapping::reclaim(self.entries.cast(), self.capacity * size_of::<Entry>()) });
    }
}
