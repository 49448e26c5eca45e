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
    /// A mutex, another lock in memory, or a file lock.
    Lock,
    /// A condition variable, a semaphore or an empty queue. The thread waits for work or for a result.
    Parked,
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
    /// Whether the thread could not have run, even with a free CPU.
    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Cpu | Self::Unsampled)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Parked => "parked",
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
    pub call: Option<BlockedCall>,
}

/// The system call in which a thread is blocked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockedCall {
    pub name: Arc<str>,
    /// The file, socket or pipe. For a futex, this is the variable that contains it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub futex: Option<Futex>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Futex {
    pub address: u64,
    /// Whether the wait can end without the help of another thread.
    pub has_timeout: bool,
}

/// The thread or the interrupt that ended a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    pub name: Arc<str>,
    /// This is `None` for an interrupt, and in captures of the first release.
    pub tid: Option<Tid>,
}

/// A time in which one thread was seen to keep another waiting: `holder` held the mutex that `waiter`
/// wanted, or `waiter` was joining it. Both belong to one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldRecord {
    pub waiter: Tid,
    pub holder: Tid,
    pub start: Nanos,
    pub end: Nanos,
}

/// The start or the exit of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadChange {
    pub tid: Tid,
    pub time: Nanos,
    /// The thread that started this one, or `None` for an exit. The creator of a main thread belongs to the
    /// parent process.
    pub creator: Option<Tid>,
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

/// The class of a wait's length. Lengths in one class differ by at most a factor of four, except that
/// class 0 has all those below 16 µs.
pub fn length_class(nanos: u64) -> u32 {
    (nanos >> 12).max(1).ilog2() / 2
}

/// The waits of one process between two flushes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitBatch {
    pub stacks: Vec<Arc<WaitStack>>,
    pub wakers: Vec<Waker>,
    pub waits: Vec<WaitRecord>,
    pub holds: Vec<HoldRecord>,
    pub threads: Vec<ThreadChange>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredBatch {
    stacks: Vec<StoredStack>,
    wakers: Vec<Arc<str>>,
    waker_tids: Vec<Option<i32>>,
    waits: Vec<StoredWait>,
    /// The fields of each [`HoldRecord`], in order.
    holds: Vec<(i32, i32, i64, i64)>,
    /// The fields of each [`ThreadChange`], in order.
    threads: Vec<(i32, i64, Option<i32>)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredStack {
    user: Vec<u64>,
    #[serde(rename = "is_cut")]
    is_truncated: bool,
    kernel: Vec<Arc<str>>,
    call: Option<BlockedCall>,
}

/// The fields of a [`WaitRecord`], in order, as a JSON array.
type StoredWait = (i32, i64, u64, u32, Cause, Option<u32>, Option<u32>);

impl WaitBatch {
    /// Returns the compressed file.
    pub(crate) fn encode(
        &self,
        mut encode_stack: impl FnMut(Stack<'_>) -> Result<Vec<u64>>,
    ) -> Result<Vec<u8>> {
        let mut stored = StoredBatch::default();
        for Waker { name, tid } in &self.wakers {
            stored.wakers.push(name.clone());
            stored.waker_tids.push(tid.map(|tid| tid.0));
        }
        for &HoldRecord { waiter, holder, start, end } in &self.holds {
            stored.holds.push((waiter.0, holder.0, start.0, end.0));
        }
        for &ThreadChange { tid, time, creator } in &self.threads {
            stored.threads.push((tid.0, time.0, creator.map(|creator| creator.0)));
        }
        for stack in &self.stacks {
            let mut user = encode_stack(stack.user.as_stack())?;
            let is_truncated = stack.user.is_truncated();
            if is_truncated {
                user.pop();
            }
            stored.stacks.push(StoredStack {
                user,
                is_truncated,
                kernel: stack.kernel.clone(),
                call: stack.call.clone(),
            });
        }
        for &WaitRecord { tid, start, nanos, count, cause, stack, waker } in &self.waits {
            stored.waits.push((tid.0, start.0, nanos, count, cause, stack, waker));
        }
        Ok(Compression::Zstd.compress(&serde_json::to_vec(&stored)?)?)
    }

    /// Reads a decompressed file. Returns `None` if it is damaged, so every index in a batch is valid.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: StoredBatch = serde_json::from_slice(bytes).ok()?;
        let mut batch = Self::default();
        for (index, name) in stored.wakers.into_iter().enumerate() {
            let tid = stored.waker_tids.get(index).copied().flatten().map(Tid);
            batch.wakers.push(Waker { name, tid });
        }
        for (waiter, holder, start, end) in stored.holds {
            batch.holds.push(HoldRecord {
                waiter: Tid(waiter),
                holder: Tid(holder),
                start: Nanos(start),
                end: Nanos(end),
            });
        }
        for (tid, time, creator) in stored.threads {
            batch.threads.push(ThreadChange {
                tid: Tid(tid),
                time: Nanos(time),
                creator: creator.map(Tid),
            });
        }
        for StoredStack { mut user, is_truncated, kernel, call } in stored.stacks {
            if is_truncated {
                user.push(syscap_rt::event::TRUNCATED);
            }
            batch.stacks.push(Arc::new(WaitStack { user: StackBuf::Words(user), kernel, call }));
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
