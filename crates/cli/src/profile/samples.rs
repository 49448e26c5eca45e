//! The samples of a capture as it is scanned: each by itself, or with equal ones summed.
//!
//! Samples with the same addresses and thread come to the same stack, unless something happened to
//! their process between them. A frame that tells of that may come a little after the samples that
//! it affects, so the newest ones wait.

use std::collections::BTreeMap;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};

use super::numbering::{BATCH, Key, Numbering};

/// So many samples wait at least, and twice as many at most.
const WAITING: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct RawSample {
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    /// An index into the raw stacks.
    pub stack: u32,
    pub count: u32,
}

#[derive(Default)]
pub struct RawSamples {
    all: Vec<RawSample>,
    /// Whether equal ones are summed, under the time of one of them.
    pub sums: bool,
    /// Whether a change came after samples that it affects were summed.
    pub is_spoilt: bool,
    /// The first so many are sums.
    summed: usize,
    /// Where those are, by stack, thread and epoch.
    places: Numbering,
    /// Sums whose count is full.
    full: Vec<RawSample>,
    processes: HashMap<Pid, Process>,
}

#[derive(Default)]
struct Process {
    /// Each starts an epoch, and has its number. Before the first is epoch 0.
    changes: BTreeMap<Nanos, u32>,
    last_summed: Option<Nanos>,
}

impl RawSamples {
    #[inline]
    pub fn push(&mut self, sample: RawSample) {
        self.all.push(sample);
        if self.sums && self.all.len() == self.summed + 2 * WAITING {
            self.sum_oldest();
        }
    }

    pub fn into_all(mut self) -> Vec<RawSample> {
        self.all.append(&mut self.full);
        self.all
    }

    /// From `time` on, the addresses of `pid` may mean something else.
    pub fn note_change(&mut self, pid: Pid, time: Nanos) {
        if self.sums {
            let Process { changes, last_summed } = self.processes.entry(pid).or_default();
            let next = changes.len() as u32 + 1;
            self.is_spoilt |=
                *changes.entry(time).or_insert(next) == next && Some(time) <= *last_summed;
        }
    }

    fn sum_oldest(&mut self) {
        let oldest = self.summed..self.summed + WAITING;
        for start in oldest.clone().step_by(BATCH) {
            let batch: [RawSample; BATCH] = std::array::from_fn(|index| self.all[start + index]);
            let keys = batch.map(|sample| self.key_of(sample));
            self.places.fetch(keys.into_iter());
            let places = keys.map(|key| self.places.number(key) as usize);
            for (place, sample) in places.into_iter().zip(batch) {
                if place == self.summed {
                    self.all[place] = sample;
                    self.summed += 1;
                } else if self.all[place].count < u32::MAX {
                    self.all[place].count += 1;
                } else {
                    self.full.push(std::mem::replace(&mut self.all[place], sample));
                }
            }
        }
        self.all.drain(self.summed..oldest.end);
    }

    #[inline]
    fn key_of(&mut self, RawSample { pid, time, tid, stack, .. }: RawSample) -> Key {
        let Process { changes, last_summed } = self.processes.entry(pid).or_default();
        *last_summed = Some(time).max(*last_summed);
        let latest = changes.last_key_value().filter(|(start, _)| **start <= time);
        let epoch = latest.or_else(|| changes.range(..=time).next_back());
        [stack, tid.0 as u32, epoch.map_or(0, |(_, number)| *number)]
    }
}
