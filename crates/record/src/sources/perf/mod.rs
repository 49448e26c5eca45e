//! The perf sampler: the kernel interrupts the target and copies its registers and stack, and this
//! source unwinds the copy.

mod access;
mod attr;
mod config;
mod deep_stacks;
mod drain_pool;
mod event;
mod event_set;
mod features;
mod handler;
mod order;
mod records;
mod ring;
mod ring_kind;
mod ring_mapping;
mod ring_setup;
mod short_lived;
mod source;
mod spill;
mod stack;
mod stack_holes;
mod stops;
mod sys;
mod thread_bursts;
mod waking;

pub use access::{PerfAccess, Refusal};
pub use config::PerfConfig;
pub use event::SampledEvent;
pub(crate) use source::PerfSource;
pub(crate) use stops::{ProbeState, StackProbe};
pub use sys::PerfEvent;

/// What to sample, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub event: SampledEvent,
    /// The count of the event between two samples.
    pub period: u64,
    pub unwind: Unwind,
    /// Whether the callers beyond the kernel's copy of a stack may be inferred.
    pub infers_callers: bool,
    /// The nanoseconds of CPU time between the stops at which an interpreter's script frames are read. With
    /// `None`, interpreters are sampled like any other program.
    pub stop_period: Option<u64>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Unwind {
    /// Use dwarf, or fp where the machine allows nothing else
    Auto,
    /// From unwind tables, with frame pointers where code has none
    Dwarf,
    /// From frame pointers alone, which costs least
    Fp,
}
