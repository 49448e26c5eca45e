//! The profile that every view shows, and the ways to get one and to ask questions of it.
//!
//! - `model` defines a [`Profile`]: processes, threads, stacks, samples, waits, allocations and marks.
//! - `load` builds a profile from events, which come from a capture or straight from a recorder.
//! - [`import`] converts other profilers' files into captures.
//! - `query` filters a profile, and sums it by a [`Metric`] into a [`Selection`].
//! - [`diff`] compares two selections.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

pub mod diff;
pub mod import;
mod load;
mod local_files;
mod model;
pub mod pprof_proto;
mod query;

pub use load::{ProfileBuilder, ResolvedSymbols};
pub use model::{
    CaptureInfo, CodeAddress, CodeModuleId, CodeTable, Counter, Events, Function, FunctionId,
    FunctionKind, Heap, HeapSummary, LocationId, Log, Mark, Metric, MetricSource, NO_WAIT_STACK,
    Process, ProcessId, Profile, SCRIPT_NOT_READ, Sample, SampleKind, Sender, Stacks, Thread,
    ThreadId, TimeWindows, Unit, Wait, length, overlap, preloaded_library,
};
pub use query::{
    Activity, CallNode, CallTree, CodeFinder, CriticalPath, Deadlock, Filter, FramePattern, Frames,
    GroupBy, HotLines, MarkGroup, MissingCode, Parallelism, PathStep, Quality, Selection,
    SerialPhase, TaskId, ThreadFilter, ThreadTime, TimedValue,
};
pub use syscap_capture::{NodeId, Tree};

/// An insertion-ordered set with a fast hasher. An element's index serves as its id.
type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
