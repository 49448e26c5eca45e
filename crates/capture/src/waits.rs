//! Waits, which are the time that threads spend off the CPU, and the embedded file that stores them.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use syscap_format::{Nanos, Tid};

use crate::compress::Compression;
use crate::stack::{Stack, StackBuf};

pub const FILE: &str = "syscap.waits/1.zst";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A futex, which includes condition variables, or a file lock.
    Lock,
    Disk,
    NetworkOrPipe,
    Sleep,
    /// The thread waited for a process or another thread to end.
    Child,
    /// The thread was ready to run, but had no CPU.
    Cpu,
    /// This is no wait, but time on a CPU that no sample stands for.
    Unsampled,
    /// The wait ended before the recorder inspected the thread.
    Unknown,
    #[serde(other)]
    Other,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Disk => "disk",
            Self::NetworkOrPipe => "network or pipe",
            Self::Sleep => "sleep",
            Self::Child => "child",
            Self::Cpu => "waiting for a CPU",
            Self::Unsampled => "on a CPU",
            Self::Unknown => "unknown cause",
            Self::Other => "other wait",
        }
    }
}

/// The stack of a blocked thread.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WaitStack {
    pub user: StackBuf,
    /// The names of the kernel's functions, leaf first. `/proc` gives no addresses for them.
    pub kernel: Vec<Arc<str>>,
}

/// One wait, part of a long one, or the sum of many short ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitRecord {
    pub tid: Tid,
    pub start: Nanos,
    pub nanos: u64,
    /// How many waits start in this record. It is 0 where a long wait continues.
    pub count: u32,
    pub cause: Cause,
    /// An index into the batch's stacks.
    pub stack: Option<u32>,
    /// An index into the batch's wakers.
    pub waker: Option<u32>,
}

/// The waits of one process between two flushes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitBatch {
    pub stacks: Vec<Arc<WaitStack>>,
    /// The names of the threads and interrupts that ended waits.
    pub wakers: Vec<Arc<str>>,
    pub waits: Vec<WaitRecord>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredBatch {
    stacks: Vec<StoredStack>,
    wakers: Vec<Arc<str>>,
    waits: Vec<StoredWait>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredStack {
    user: Vec<u64>,
    #[serde(rename = "is_cut")]
    is_truncated: bool,
    kernel: Vec<Arc<str>>,
}

/// The fields of a [`WaitRecord`], in order, as a JSON array.
type StoredWait = (i32, i64, u64, u32, Cause, Option<u32>, Option<u32>);

impl WaitBatch {
    /// Returns the compressed file.
    pub(crate) fn encode(
        &self,
        mut encode_stack: impl FnMut(Stack<'_>) -> Result<Vec<u64>>,
    ) -> Result<Vec<u8>> {
        let mut stored = StoredBatch { wakers: self.wakers.clone(), ..StoredBatch::default() };
        for stack in &self.stacks {
            let mut user = encode_stack(stack.user.as_stack())?;
            let is_truncated = stack.user.is_truncated();
            if is_truncated {
                user.pop();
            }
            stored.stacks.push(StoredStack { user, is_truncated, kernel: stack.kernel.clone() });
        }
        for &WaitRecord { tid, start, nanos, count, cause, stack, waker } in &self.waits {
            stored.waits.push((tid.0, start.0, nanos, count, cause, stack, waker));
        }
        Ok(Compression::Zstd.compress(&serde_json::to_vec(&stored)?)?)
    }

    /// Reads a decompressed file. Returns `None` if it is damaged, so every index in a batch is valid.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: StoredBatch = serde_json::from_slice(bytes).ok()?;
        let mut batch = Self { wakers: stored.wakers, ..Self::default() };
        for StoredStack { mut user, is_truncated, kernel } in stored.stacks {
            if is_truncated {
                user.push(syscap_rt::event::TRUNCATED);
            }
            batch.stacks.push(Arc::new(WaitStack { user: StackBuf::Words(user), kernel }));
        }
        let is_valid = |index: Option<u32>, len| index.is_none_or(|index| (index as usize) < len);
        for (tid, start, nanos, count, cause, stack, waker) in stored.waits {
            if !is_valid(stack, batch.stacks.len()) || !is_valid(waker, batch.wakers.len()) {
                return None;
            }
            let (tid, start) = (Tid(tid), Nanos(start));
            batch.waits.push(WaitRecord { tid, start, nanos, count, cause, stack, waker });
        }
        Some(batch)
    }
}
