//! Gives keys numbers, many at a time.
//!
//! A table for millions of samples does not fit the processor's caches. Here a lookup touches one line
//! of memory, and a batch asks for all its lines at once.

use std::hash::BuildHasher;

pub type Key = [u32; 3];

/// So many lookups make a batch.
pub const BATCH: usize = 64;

const EMPTY: (Key, u32) = ([0; 3], u32::MAX);

pub struct Numbering {
    /// A power of two of them, probed in order.
    slots: Vec<(Key, u32)>,
    len: usize,
    hasher: foldhash::fast::RandomState,
}

impl Default for Numbering {
    fn default() -> Self {
        Self { slots: vec![EMPTY; 256], len: 0, hasher: Default::default() }
    }
}

impl Numbering {
    /// Call this with a batch of keys before asking for their numbers.
    #[inline]
    pub fn fetch(&self, keys: impl Iterator<Item = Key>) {
        std::hint::black_box(keys.fold(0, |all, key| all ^ self.slots[self.home(key)].1));
    }

    /// New keys are numbered from 0 on.
    #[inline]
    pub fn number(&mut self, key: Key) -> u32 {
        if 4 * self.len >= 3 * self.slots.len() {
            self.grow();
        }
        let place = self.place(key);
        if self.slots[place].1 == EMPTY.1 {
            self.slots[place] = (key, self.len as u32);
            self.len += 1;
        }
        self.slots[place].1
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot.1 != EMPTY.1 {
                let place = self.place(slot.0);
                self.slots[place] = slot;
            }
        }
    }

    #[inline]
    fn place(&self, key: Key) -> usize {
        let mut place = self.home(key);
        while self.slots[place].1 != EMPTY.1 && self.slots[place].0 != key {
            place = (place + 1) & (self.slots.len() - 1);
        }
        place
    }

    #[inline]
    fn home(&self, [a, b, c]: Key) -> usize {
        self.hasher.hash_one((a, b, c)) as usize & (self.slots.len() - 1)
    }
}
