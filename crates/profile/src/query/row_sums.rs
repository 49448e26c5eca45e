//! Sums values by stack and thread.
//!
//! A large profile has nearly as many sums as samples. Sorting them in batches is then several times as
//! fast as a hash table, each of whose lookups would miss the cache.

use syscap_capture::NodeId;

use crate::model::ThreadId;

/// The fewest values that are collected before they are merged.
const MIN_BATCH: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct RowSum {
    /// The stack's slot in the upper half, and the thread in the lower.
    key: u64,
    pub value: u64,
    pub samples: u64,
}

impl RowSum {
    pub fn thread(&self) -> ThreadId {
        ThreadId(self.key as u32)
    }

    pub fn stack(&self) -> NodeId {
        NodeId::from_slot((self.key >> 32) as u32)
    }
}

#[derive(Default)]
pub struct RowSums {
    sums: Vec<RowSum>,
    /// The number of sums after the last merge.
    merged_len: usize,
}

impl RowSums {
    pub fn add(&mut self, thread: ThreadId, stack: NodeId, value: u64, samples: u64) {
        let key = (stack.slot() as u64) << 32 | u64::from(thread.0);
        self.sums.push(RowSum { key, value, samples });
        if self.sums.len() >= 2 * self.merged_len + MIN_BATCH {
            self.merged();
        }
    }

    /// Returns the sums, sorted by stack and then by thread.
    pub fn merged(&mut self) -> &mut Vec<RowSum> {
        self.sums.sort_unstable_by_key(|sum| sum.key);
        self.sums.dedup_by(|next, sum| {
            if next.key == sum.key {
                sum.value = sum.value.saturating_add(next.value);
                sum.samples += next.samples;
            }
            next.key == sum.key
        });
        self.merged_len = self.sums.len();
        &mut self.sums
    }
}
