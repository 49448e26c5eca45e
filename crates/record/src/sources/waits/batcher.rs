//! Collects waits between flushes, and emits one batch for each process.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use indexmap::IndexSet;
use syscap_base::clock::now;
use syscap_capture::Event;
use syscap_capture::waits::{
    Cause, HoldRecord, ThreadChange, WaitBatch, WaitRecord, WaitStack, Waker, length_class,
};
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::inspector::ThreadSnapshot;
use crate::context::SourceContext;

/// Once a process has more records than this in a batch, its short waits are summed.
const MAX_UNSUMMED_RECORDS: usize = 2_000;
const SHORT_WAIT_NANOS: u64 = 1_000_000;
/// A sum holds the waits that start within one time slot of this length.
const SUM_SLOT_NANOS: i64 = 10_000_000;

pub struct Wait<'a> {
    pub pid: Pid,
    pub tid: Tid,
    pub start: Nanos,
    pub end: Nanos,
    /// 1 for a new wait, or 0 for the continuation of an earlier one.
    pub count: u32,
    pub cause: Cause,
    pub snapshot: Option<&'a ThreadSnapshot>,
    pub waker: Option<&'a Waker>,
}

#[derive(Default)]
pub struct WaitBatcher(BTreeMap<Pid, ProcessWaits>);

#[derive(Default)]
struct ProcessWaits {
    stacks: IndexSet<Arc<WaitStack>, foldhash::fast::RandomState>,
    wakers: IndexSet<Waker, foldhash::fast::RandomState>,
    records: Vec<WaitRecord>,
    /// The index of the record that holds each sum.
    sums: HashMap<SumKey, usize>,
    /// The index of each thread's latest record.
    latest: HashMap<Tid, usize>,
    holds: Vec<HoldRecord>,
    /// The index of each waiter's latest hold.
    latest_holds: HashMap<Tid, usize>,
    threads: Vec<ThreadChange>,
}

/// What the waits in one sum have in common.
#[derive(PartialEq, Eq, Hash)]
struct SumKey {
    tid: Tid,
    slot: i64,
    length_class: u32,
    cause: Cause,
    stack: Option<u32>,
    waker: Option<u32>,
}

impl WaitBatcher {
    /// Adds a wait, unless it is empty.
    pub fn add(&mut self, Wait { pid, tid, start, end, count, cause, snapshot, waker }: Wait<'_>) {
        let Ok(nanos @ 1..) = u64::try_from(end.0 - start.0) else { return };
        let process = self.0.entry(pid).or_default();
        let stack = snapshot.and_then(|snapshot| snapshot.stack.clone());
        let stack = stack.map(|stack| process.stacks.insert_full(stack).0 as u32);
        let waker = waker.map(|waker| process.wakers.insert_full(waker.clone()).0 as u32);
        process.add(WaitRecord { tid, start, nanos, count, cause, stack, waker });
    }

    pub fn add_hold(&mut self, pid: Pid, hold: HoldRecord) {
        let ProcessWaits { holds, latest_holds, .. } = self.0.entry(pid).or_default();
        match latest_holds.get(&hold.waiter).map(|&index| &mut holds[index]) {
            Some(last) if (last.holder, last.end) == (hold.holder, hold.start) => {
                last.end = hold.end
            }
            _ => {
                latest_holds.insert(hold.waiter, holds.len());
                holds.push(hold);
            }
        }
    }

    pub fn add_thread_change(&mut self, pid: Pid, change: ThreadChange) {
        self.0.entry(pid).or_default().threads.push(change);
    }

    pub fn emit(&mut self, context: &mut SourceContext) -> Result<()> {
        for (pid, process) in std::mem::take(&mut self.0) {
            let batch = WaitBatch {
                stacks: process.stacks.into_iter().collect(),
                wakers: process.wakers.into_iter().collect(),
                waits: process.records,
                holds: process.holds,
                threads: process.threads,
            };
            context.emit(Stamp::new(now(), pid), Event::Waits(&batch))?;
        }
        Ok(())
    }
}

impl ProcessWaits {
    fn add(&mut self, record: WaitRecord) {
        let WaitRecord { tid, start, nanos, count, cause, stack, waker } = record;
        let new_index = self.records.len();
        let index = if let Some(index) = self.continued_record(&record) {
            index
        } else if new_index > MAX_UNSUMMED_RECORDS && nanos < SHORT_WAIT_NANOS {
            let key = SumKey {
                tid,
                slot: start.0 / SUM_SLOT_NANOS,
                length_class: length_class(nanos),
                cause,
                stack,
                waker,
            };
            *self.sums.entry(key).or_insert(new_index)
        } else {
            new_index
        };
        self.latest.insert(tid, index);
        match self.records.get_mut(index) {
            Some(existing) => {
                existing.nanos += nanos;
                existing.count += count;
            }
            None => self.records.push(record),
        }
    }

    /// The index of the thread's latest record, if `next` continues it without a gap.
    fn continued_record(&self, next: &WaitRecord) -> Option<usize> {
        if next.count != 0 {
            return None;
        }
        let index = *self.latest.get(&next.tid)?;
        let last = &self.records[index];
        let is_continued = last.start.0 + last.nanos as i64 == next.start.0
            && (last.cause, last.stack, last.waker) == (next.cause, next.stack, next.waker);
        is_continued.then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_sink::{self, PID};

    #[test]
    fn many_short_waits_are_summed_and_keep_their_totals() {
        let mut batcher = WaitBatcher::default();
        // These waits fill five time slots, with 1,000 waits in each.
        for index in 0..5_000 {
            batcher.add(Wait {
                pid: PID,
                tid: PID.into(),
                start: Nanos(index * 10_000),
                end: Nanos(index * 10_000 + 7),
                count: 1,
                cause: Cause::Lock,
                snapshot: None,
                waker: None,
            });
        }
        let mut fake = fake_sink::context();
        batcher.emit(fake.as_dyn()).unwrap();
        let waits = &fake.sink_mut().waits;
        assert_eq!(waits.len(), MAX_UNSUMMED_RECORDS + 1 + 3);
        assert_eq!(waits.iter().map(|wait| wait.nanos).sum::<u64>(), 35_000);
        assert_eq!(waits.iter().map(|wait| wait.count).sum::<u32>(), 5_000);
    }
}
