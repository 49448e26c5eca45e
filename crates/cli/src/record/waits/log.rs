//! Gathers waits between flushes, and writes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use indexmap::IndexSet;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::sight::Blocked;
use crate::capture::waits::{self, Cause, Stack, Waits};
use crate::capture::{Compression, embed};
use crate::record::{Recording, now};

/// After a process has had this many since the last flush, its short waits are summed.
const MANY: usize = 2_000;
const SHORT: u64 = 1_000_000;
/// A sum has those that start within the same so many nanoseconds.
const SUM_SPAN: i64 = 10_000_000;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

pub struct Wait<'a> {
    pub pid: Pid,
    pub tid: Tid,
    pub start: Nanos,
    pub end: Nanos,
    /// 0 if it goes on from an earlier one.
    pub count: u32,
    pub cause: Cause,
    pub sight: Option<&'a Blocked>,
    pub waker: Option<&'a Arc<str>>,
}

#[derive(Default)]
pub struct Log(BTreeMap<Pid, OfProcess>);

/// Thread, span, cause, stack and waker.
type SumKey = (Tid, i64, Cause, Option<u32>, Option<u32>);

#[derive(Default)]
struct OfProcess {
    stacks: Set<Arc<Stack>>,
    wakers: Set<Arc<str>>,
    waits: Vec<waits::Wait>,
    /// Indices into the waits: of sums, and of each thread's last.
    sums: HashMap<SumKey, usize>,
    latest: HashMap<Tid, usize>,
}

impl Log {
    pub fn add(&mut self, Wait { pid, tid, start, end, count, cause, sight, waker }: Wait<'_>) {
        let Ok(len @ 1..) = u64::try_from(end.0 - start.0) else { return };
        let OfProcess { stacks, wakers, waits, sums, latest } = self.0.entry(pid).or_default();
        let stack =
            sight.and_then(|it| it.stack.clone()).map(|stack| stacks.insert_full(stack).0 as u32);
        let waker = waker.map(|waker| wakers.insert_full(waker.clone()).0 as u32);
        let mut index = waits.len();
        if count == 0
            && let Some(&last) = latest.get(&tid)
        {
            let (_, from, len, _, old_cause, old_stack, old_waker) = waits[last];
            let goes_on = from + len as i64 == start.0
                && (old_cause, old_stack, old_waker) == (cause, stack, waker);
            index = if goes_on { last } else { index };
        }
        if index == waits.len() && index > MANY && len < SHORT {
            index = *sums.entry((tid, start.0 / SUM_SPAN, cause, stack, waker)).or_insert(index);
        }
        latest.insert(tid, index);
        match waits.get_mut(index) {
            Some(sum) => (sum.2, sum.3) = (sum.2 + len, sum.3 + count),
            None => waits.push((tid.0, start.0, len, count, cause, stack, waker)),
        }
    }

    pub fn write(&mut self, recording: &mut Recording) -> Result<()> {
        for (pid, OfProcess { stacks, wakers, waits, .. }) in std::mem::take(&mut self.0) {
            let waits = Waits {
                stacks: stacks.into_iter().collect(),
                wakers: wakers.into_iter().collect(),
                waits,
            };
            let bytes = Compression::Zstd.compress(&serde_json::to_vec(&waits)?)?;
            embed(&mut recording.writer, Stamp::new(now(), pid), waits::FILE, &bytes)?;
        }
        Ok(())
    }
}
