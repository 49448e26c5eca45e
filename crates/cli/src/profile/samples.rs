//! The samples of a capture as it is scanned: each by itself, or with equal ones summed.
//!
//! Samples with the same addresses and thread come to the same stack, unless something happened to
//! their process between them. A frame that tells of that may come a little after the samples that
//! it affects, so the newest ones wait.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};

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
    /// Whether a change came after samples on both its sides were summed.
    pub is_spoilt: bool,
    /// The first so many are sums.
    summed: usize,
    /// Where those are, by stack, thread, and the time of the process's last change before them.
    places: HashMap<(u32, Tid, Nanos), u32>,
    processes: HashMap<Pid, Process>,
}

#[derive(Default)]
struct Process {
    changes: BTreeSet<Nanos>,
    summed: Option<RangeInclusive<Nanos>>,
}

impl RawSamples {
    #[inline]
    pub fn push(&mut self, sample: RawSample) {
        self.all.push(sample);
        if self.sums && self.all.len() == self.summed + 2 * WAITING {
            self.sum_oldest();
        }
    }

    pub fn into_all(self) -> Vec<RawSample> {
        self.all
    }

    /// From `time` on, the addresses of `pid` may mean something else.
    pub fn note_change(&mut self, pid: Pid, time: Nanos) {
        if self.sums {
            let Process { changes, summed } = self.processes.entry(pid).or_default();
            self.is_spoilt |= changes.insert(time)
                && summed.as_ref().is_some_and(|it| *it.start() < time && time <= *it.end());
        }
    }

    fn sum_oldest(&mut self) {
        let oldest = self.summed..self.summed + WAITING;
        // Apart from the lookups below, so that the processor can overlap those.
        let epoch = |&RawSample { pid, time, .. }: &RawSample| {
            let Process { changes, summed } = self.processes.entry(pid).or_default();
            let (first, last) = summed.take().map_or((time, time), RangeInclusive::into_inner);
            *summed = Some(first.min(time)..=last.max(time));
            let latest = changes.last().filter(|&&it| it <= time);
            *latest.or_else(|| changes.range(..=time).next_back()).unwrap_or(&Nanos(i64::MIN))
        };
        let epochs: Vec<_> = self.all[oldest.clone()].iter().map(epoch).collect();
        for (index, epoch) in oldest.clone().zip(epochs) {
            let (sample, next) = (self.all[index], self.summed as u32);
            let place = self.places.entry((sample.stack, sample.tid, epoch)).or_insert(next);
            match self.all[*place as usize].count.checked_add(1).filter(|_| *place != next) {
                Some(count) => self.all[*place as usize].count = count,
                None => {
                    (*place, self.all[self.summed]) = (next, sample);
                    self.summed += 1;
                }
            }
        }
        self.all.drain(self.summed..oldest.end);
    }
}
