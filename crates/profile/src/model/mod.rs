//! The data of a loaded profile. Nothing here knows how a profile is read or filtered.

mod capture_info;
mod code;
mod events;
mod heap;
mod metric;
mod ownership;
pub(crate) mod paths;
mod process;
mod profile;
mod sample;
mod time_windows;
mod waits;

pub use capture_info::{CaptureInfo, Part};
pub use code::{
    CodeAddress, CodeModule, CodeModuleId, CodeTable, Function, FunctionId, FunctionKind, Location,
    LocationId, MMAP, SCRIPT_NOT_READ, Stacks,
};
pub use events::{Counter, Events, Log, Mark, Sender, Stretch};
pub use heap::{AllocationSite, Heap, HeapSummary, ProcessHeap};
pub use metric::{Metric, MetricSource, Unit};
pub use ownership::preloaded_library;
pub use process::{Process, ProcessId, Thread, ThreadId};
pub use profile::Profile;
pub use sample::{Sample, SampleKind, Total};
pub use time_windows::{ThreadIntervals, TimeWindows, length, overlap};
pub use waits::{Hold, NO_WAIT_STACK, NOT_SAMPLED, Scheduling, ThreadChange, Wait};
