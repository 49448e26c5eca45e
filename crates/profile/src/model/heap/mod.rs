//! The allocations of a profile.
//!
//! Heap events stay compressed in a spool, which moves to disk when it grows, and each query replays
//! them. So memory use follows the number of distinct stacks, and not the number of allocations.

mod replay;
mod summary;

use std::cell::RefCell;
use std::ops::Range;

pub use summary::HeapSummary;
use syscap_capture::NodeId;
use syscap_capture::heap::{self, HeapEvent};
use syscap_format::{Nanos, Pid};
use tempfile::SpooledTempFile;

use super::ThreadId;

/// No address space holds a larger block.
const MAX_BLOCK_BYTES: u64 = 1 << 47;

pub struct Heap {
    pub sites: Vec<AllocationSite>,
    pub(crate) process_heaps: Vec<ProcessHeap>,
    /// The compressed events of all chunks.
    pub(crate) spool: RefCell<SpooledTempFile>,
    /// The summary of all events, without any filter.
    pub summary: HeapSummary,
}

/// A thread and a stack that allocate.
#[derive(Clone, Copy)]
pub struct AllocationSite {
    pub thread: ThreadId,
    pub stack: NodeId,
    /// Whether the site maps anonymous memory, instead of calling the allocator.
    pub is_mapping: bool,
}

/// The heap of one process, for as long as the process runs one program.
pub struct ProcessHeap {
    pub pid: Pid,
    /// The mean number of bytes between sampled allocations, or 0 if all were recorded.
    pub interval: u64,
    /// The indices of this heap's sites in [`Heap::sites`].
    pub sites: Range<usize>,
    /// A time that none of this heap's events precedes.
    pub(crate) start: Nanos,
    /// Where the events of each chunk are in the spool.
    pub(crate) chunks: Vec<Range<u64>>,
}

impl Heap {
    /// How many allocations an event stands for.
    #[inline(always)]
    pub fn weight(&self, process: &ProcessHeap, event: &HeapEvent) -> f64 {
        let is_sampled = process.interval > 0 && !self.sites[event.site as usize].is_mapping;
        if is_sampled { heap::weight(event.size, process.interval) } else { 1.0 }
    }

    /// How many bytes an event stands for.
    #[inline(always)]
    pub fn bytes(&self, process: &ProcessHeap, event: &HeapEvent) -> u64 {
        let bytes = if process.interval == 0 {
            event.size
        } else {
            (event.size as f64 * self.weight(process, event)).round() as u64
        };
        bytes.min(MAX_BLOCK_BYTES)
    }
}
