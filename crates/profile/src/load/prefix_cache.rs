//! Remembers the node that the outer calls of a stack resolved to.
//!
//! A new stack usually differs from an earlier one only in its innermost calls. Finding its node by
//! walking down from the root would miss the processor's cache at each branch of the tree, one miss after
//! another. Here each *prefix*, which is a run of calls from the root, has a hash. So the longest known
//! prefix is found from the leaf's end, in a few lookups that do not wait for each other.
//!
//! As with raw stacks, a key has 96 bits from two hashes with random seeds, and the words are never
//! compared.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use syscap_capture::NodeId;

/// A typical stack has about this many prefixes that no earlier stack had.
const SLOTS_PER_STACK: usize = 4;
const MAX_SLOTS: usize = 1 << 21;

#[derive(Clone, Copy)]
struct Slot {
    key: (u64, u32),
    node: NodeId,
}

pub struct PrefixCache {
    /// A new prefix replaces the one in its slot. The length is a power of two.
    slots: Vec<Slot>,
    hashers: [RandomState; 2],
    /// The hashes of the current stack's prefixes, shortest first.
    prefixes: Vec<[u64; 2]>,
}

impl PrefixCache {
    pub fn new(stack_count: usize) -> Self {
        let len = (stack_count * SLOTS_PER_STACK).next_power_of_two().min(MAX_SLOTS);
        let slots = vec![Slot { key: (0, 0), node: NodeId::ROOT }; len];
        Self { slots, hashers: Default::default(), prefixes: Vec::new() }
    }

    /// Makes `calls` the current stack, and returns the length and the node of its longest known prefix.
    /// The calls are innermost first, and `version` identifies the mappings that give them their meaning.
    pub fn find(&mut self, calls: &[u64], version: u32) -> (usize, NodeId) {
        self.prefixes.clear();
        let mut hashes = [version.into(); 2];
        for &call in calls.iter().rev() {
            hashes = [0, 1].map(|lane| self.hashers[lane].hash_one((hashes[lane], call)));
            self.prefixes.push(hashes);
        }
        for len in (1..=calls.len()).rev() {
            let (index, key) = self.index_and_key(len);
            if self.slots[index].key == key {
                return (len, self.slots[index].node);
            }
        }
        (0, NodeId::ROOT)
    }

    /// Stores the node of the current stack's outermost `len` calls.
    pub fn insert(&mut self, len: usize, node: NodeId) {
        let (index, key) = self.index_and_key(len);
        self.slots[index] = Slot { key, node };
    }

    fn index_and_key(&self, len: usize) -> (usize, (u64, u32)) {
        let [first, second] = self.prefixes[len - 1];
        ((second >> 32) as usize & (self.slots.len() - 1), (first, second as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_found_only_with_the_same_outer_calls_and_mappings() {
        let mut cache = PrefixCache::new(100);
        let (node, unknown) = (NodeId::from_slot(7), (0, NodeId::ROOT));
        assert_eq!(cache.find(&[30, 20, 10], 1), unknown);
        cache.insert(2, node);
        assert_eq!(cache.find(&[50, 40, 20, 10], 1), (2, node));
        assert_eq!(cache.find(&[20, 10], 2), unknown);
        assert_eq!(cache.find(&[20, 10, 5], 1), unknown);
        assert_eq!(cache.find(&[10, 20], 1), unknown);
        assert_eq!(cache.find(&[], 1), unknown);
    }
}
