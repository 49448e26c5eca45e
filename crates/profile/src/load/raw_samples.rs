//! Collects samples with unresolved stacks, and can aggregate equal ones to save memory.
//!
//! Samples of one thread with the same addresses resolve to the same stack, unless their process
//! changed between them. So each change to a process starts an *epoch*, and samples are aggregated only
//! within an epoch. The event for a change may come a little after the samples that it affects, so the
//! newest samples are held back. If it comes later still, the aggregates are invalid.

use std::collections::BTreeMap;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};

use super::interner::{BATCH_SIZE, BatchInterner, Key};
use super::raw_stacks::RawStackId;

/// At least this many samples are held back from aggregation, and at most twice as many.
const HELD_BACK: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct RawSample {
    /// The time of the sample. For an aggregate, it is the time of one of its samples.
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    pub stack: RawStackId,
    pub count: u32,
}

#[derive(Default)]
pub struct RawSamples {
    /// The aggregates, followed by the samples that have not been aggregated.
    samples: Vec<RawSample>,
    aggregate_count: usize,
    is_aggregating: bool,
    has_invalid_aggregates: bool,
    /// The index of the aggregate for each stack, thread and epoch.
    aggregate_indices: BatchInterner,
    /// The aggregates whose count has reached its limit.
    full_aggregates: Vec<RawSample>,
    epochs: HashMap<Pid, Epochs>,
}

/// The epochs of one process.
#[derive(Default)]
struct Epochs {
    /// The number of each epoch, by its start. Epoch 0 comes before all of these.
    starts: BTreeMap<Nanos, u32>,
    /// The time of the latest sample that has been aggregated.
    last_aggregated: Option<Nanos>,
}

impl RawSamples {
    pub fn aggregating() -> Self {
        Self { is_aggregating: true, ..Self::default() }
    }

    /// Whether a change to a process came after samples that it affects had been aggregated.
    pub fn has_invalid_aggregates(&self) -> bool {
        self.has_invalid_aggregates
    }

    #[inline]
    pub fn push(&mut self, sample: RawSample) {
        self.samples.push(sample);
        if self.is_aggregating && self.samples.len() == self.aggregate_count + 2 * HELD_BACK {
            self.aggregate_oldest();
        }
    }

    /// Notes that the addresses of `pid` may mean something else from `time` on.
    pub fn start_epoch(&mut self, pid: Pid, time: Nanos) {
        if !self.is_aggregating {
            return;
        }
        let epochs = self.epochs.entry(pid).or_default();
        let number = epochs.starts.len() as u32 + 1;
        let is_new = *epochs.starts.entry(time).or_insert(number) == number;
        self.has_invalid_aggregates |= is_new && Some(time) <= epochs.last_aggregated;
    }

    /// Returns all samples and aggregates, in time order.
    pub fn into_sorted(self) -> Vec<RawSample> {
        let mut samples = self.samples;
        // The table is freed first, since the sort needs memory too.
        drop(self.aggregate_indices);
        samples.extend(self.full_aggregates);
        samples.sort_by_key(|sample| sample.time);
        samples
    }

    fn aggregate_oldest(&mut self) {
        let oldest = self.aggregate_count..self.aggregate_count + HELD_BACK;
        for start in oldest.clone().step_by(BATCH_SIZE) {
            let batch: [RawSample; BATCH_SIZE] =
                std::array::from_fn(|index| self.samples[start + index]);
            let keys = batch.map(|sample| self.aggregation_key(sample));
            self.aggregate_indices.prefetch(keys.into_iter());
            let indices = keys.map(|key| self.aggregate_indices.intern(key) as usize);
            for (index, sample) in indices.into_iter().zip(batch) {
                if index == self.aggregate_count {
                    self.samples[index] = sample;
                    self.aggregate_count += 1;
                } else if self.samples[index].count < u32::MAX {
                    self.samples[index].count += 1;
                } else {
                    self.full_aggregates.push(std::mem::replace(&mut self.samples[index], sample));
                }
            }
        }
        self.samples.drain(self.aggregate_count..oldest.end);
    }

    #[inline]
    fn aggregation_key(&mut self, RawSample { pid, time, tid, stack, .. }: RawSample) -> Key {
        let Epochs { starts, last_aggregated } = self.epochs.entry(pid).or_default();
        *last_aggregated = Some(time).max(*last_aggregated);
        // Most samples are in the latest epoch, which is found without a search.
        let latest = starts.last_key_value().filter(|(start, _)| **start <= time);
        let epoch = latest.or_else(|| starts.range(..=time).next_back());
        [stack.0, tid.0 as u32, epoch.map_or(0, |(_, number)| *number)]
    }
}
