//! The embedded files that hold the time that one process's threads spent off the CPU.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const FILE: &str = "syscap.waits/1.zst";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A futex, and so also a condition variable; or a lock on a file.
    Lock,
    Disk,
    NetworkOrPipe,
    Sleep,
    /// A process or a thread that is to end.
    Child,
    /// It was ready to run.
    Cpu,
    /// Not a wait, but time on the CPU that no sample stands for.
    Unsampled,
    /// The wait was over before it was looked at.
    Unknown,
    #[serde(other)]
    Other,
}

impl Cause {
    pub fn words(self) -> &'static str {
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

/// Both halves are leaf first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    pub user: Vec<u64>,
    pub is_cut: bool,
    /// Names of functions.
    pub kernel: Vec<Arc<str>>,
}

/// Thread, start, length, count, cause, and the indices of the stack and the waker.
///
/// A long wait comes in pieces, of which only the first counts 1. Many short ones may come as one.
pub type Wait = (i32, i64, u64, u32, Cause, Option<u32>, Option<u32>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    pub stacks: Vec<Arc<Stack>>,
    pub wakers: Vec<Arc<str>>,
    pub waits: Vec<Wait>,
}
