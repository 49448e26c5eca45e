//! A hash table that gives keys consecutive ids, and looks up many keys at a time.
//!
//! Every sample needs a lookup, and a table for millions of samples does not fit the processor's
//! caches. With a general hash map, each lookup would then wait for several cache misses in turn. Here
//! a lookup touches one cache line, and a batch loads all its lines at once, so their misses overlap.
//! That is why this hot path has its own interner.

use std::hash::BuildHasher;

pub type Key = [u32; 3];

/// The number of lookups in a batch.
pub const BATCH_SIZE: usize = 64;

#[derive(Clone, Copy)]
struct Slot {
    key: Key,
    id: u32,
}

impl Slot {
    const EMPTY: Self = Self { key: [0; 3], id: u32::MAX };

    #[inline]
    fn is_empty(&self) -> bool {
        self.id == Self::EMPTY.id
    }
}

pub struct BatchInterner {
    /// The table, which is probed linearly. Its length is a power of two.
    slots: Vec<Slot>,
    len: usize,
    hasher: foldhash::fast::RandomState,
}

impl Default for BatchInterner {
    fn default() -> Self {
        Self { slots: vec![Slot::EMPTY; 256], len: 0, hasher: Default::default() }
    }
}

impl BatchInterner {
    /// Loads the slots of a batch of keys into the cache. Call this before interning them.
    #[inline]
    pub fn prefetch(&self, keys: impl Iterator<Item = Key>) {
        std::hint::black_box(keys.fold(0, |ids, key| ids ^ self.slots[self.first_probe(key)].id));
    }

    /// Returns the id of `key`. New keys get consecutive ids, from 0.
    #[inline]
    pub fn intern(&mut self, key: Key) -> u32 {
        if 4 * self.len >= 3 * self.slots.len() {
            self.grow();
        }
        let index = self.find_slot(key);
        if self.slots[index].is_empty() {
            self.slots[index] = Slot { key, id: self.len as u32 };
            self.len += 1;
        }
        self.slots[index].id
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::EMPTY; 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger) {
            if !slot.is_empty() {
                let index = self.find_slot(slot.key);
                self.slots[index] = slot;
            }
        }
    }

    /// Returns the slot that holds `key`, or else the empty one in which it belongs.
    #[inline]
    fn find_slot(&self, key: Key) -> usize {
        let mut index = self.first_probe(key);
        while !self.slots[index].is_empty() && self.slots[index].key != key {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    #[inline]
    fn first_probe(&self, [a, b, c]: Key) -> usize {
        self.hasher.hash_one((a, b, c)) as usize & (self.slots.len() - 1)
    }
}
