//! Lets the kernel's copies of a stack pass the pages that a thread has never touched.
//!
//! A copy ends early at such a page, which is typically part of a large local array. Reading the page
//! maps the shared page of zeros there, and later copies are whole. The samples until then stay
//! truncated, so the rings are polled more often while a thread is new.

use std::time::Duration;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::unwind::Memory;
use syscap_symbols::{RemoteMemory, StackCopy};

const MIN_PAGE_BYTES: u64 = 4096;
/// A longer copy has probably ended at the kernel's limit.
const MAX_SHORT_COPY_BYTES: usize = 48 << 10;
const FILLED_BYTES: usize = 64 << 10;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The rings are polled this many times while the age of the newest thread doubles.
const POLLS_PER_AGE: u32 = 4;

#[derive(Default)]
pub struct StackHoles {
    /// The address that was last read for each thread. A copy that ends there again has reached the end
    /// of its stack's mapping, or was taken before the read.
    last_read: HashMap<Tid, u64>,
    newest_start: Nanos,
}

impl StackHoles {
    /// Call this for a copy that was too short to unwind.
    pub fn fill(&mut self, pid: Pid, tid: Tid, copy: StackCopy<'_>) {
        let end = copy.start.saturating_add(copy.bytes.len() as u64);
        if copy.bytes.len() < MAX_SHORT_COPY_BYTES
            && end.is_multiple_of(MIN_PAGE_BYTES)
            && self.last_read.insert(tid, end) != Some(end)
        {
            RemoteMemory::new(pid, tid, FILLED_BYTES).word(end);
        }
    }

    /// Call this when a thread is created or executes a program.
    pub fn note_new_stack(&mut self, time: Nanos) {
        self.newest_start = time;
    }

    pub fn forget_thread(&mut self, tid: Tid) {
        self.last_read.remove(&tid);
    }

    /// How soon after `now` the rings should be read again.
    pub fn poll_timeout(&self, now: Nanos) -> Duration {
        let age = Duration::from_nanos((now.0 - self.newest_start.0).max(0) as u64);
        (age / POLLS_PER_AGE).max(MIN_POLL_INTERVAL)
    }
}
