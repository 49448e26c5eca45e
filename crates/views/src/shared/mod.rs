//! The wording, layout and lookups that text reports, exports and the web viewer have in common.

pub(crate) mod annotation;
pub(crate) mod call_site;
pub(crate) mod calls;
pub(crate) mod colour;
pub(crate) mod deadlocks;
pub mod details;
pub(crate) mod flame;
pub(crate) mod header;
pub(crate) mod heap;
pub(crate) mod instances;
pub(crate) mod latency;
pub(crate) mod shorten;
pub(crate) mod source_extent;
pub(crate) mod sources;
pub(crate) mod time;
pub mod title;
pub mod warnings;

pub use header::hidden_frames_hint;

/// A set that numbers its values from 0, in the order in which they were first inserted.
pub(crate) type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
