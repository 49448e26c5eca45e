//! The settings of a recording.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use crate::sources::perf::Sampling;
use crate::target::Target;

pub struct Options {
    pub target: Target,
    /// The command to run during the recording. It is recorded only if `target` includes it.
    pub command: Vec<OsString>,
    /// Variables to add to the command's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Variables that each give the command a descriptor, to which it can write its own capture.
    pub trace_variables: Vec<&'static str>,
    /// The files that replace the command's standard input, output and error.
    pub redirections: [Option<File>; 3],
    pub output: PathBuf,
    /// How to divide the recording into segments. `None` writes a single capture.
    pub segmentation: Option<Segmentation>,
    /// A shell command to run on each finished file of a rotation.
    pub on_rotate: Option<OsString>,
    pub labels: BTreeMap<String, String>,
    /// Whether an existing file at the output's path is kept under another name.
    pub keeps_old: bool,
    /// Whether to record counters about the machine.
    pub counters: bool,
    /// Whether recording goes on until the command's descendants have exited too.
    pub waits_for_children: bool,
    pub duration: Option<Duration>,
    /// What to sample. With `None`, processes are tracked but not sampled.
    pub sampling: Option<Sampling>,
    pub sampler: Sampler,
    /// How many times to run the command. The first run that fails is the last.
    pub runs: u32,
    /// Whether to pass a runtime the options that make it write a perf map.
    pub enables_perf_maps: bool,
    pub waits: bool,
    /// The mean number of bytes between sampled allocations, or 0 to record all allocations.
    pub heap_interval: Option<u64>,
}

#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Sampler {
    /// Use perf, or signal where perf events are not allowed
    Auto,
    /// The kernel's perf events
    Perf,
    /// Timers and signals inside the program, through a preloaded library
    Signal,
    /// Take no samples
    None,
}

/// How a recording is divided into segments.
#[derive(Clone, Copy)]
pub enum Segmentation {
    /// Starts a new file in a folder at the interval `every`, and keeps at most `keep` bytes there.
    Rotate { every: Duration, keep: Option<u64> },
    /// Keeps only the last `span` of the recording. That is saved on demand, and after a mark that
    /// lasts longer than `slower_than`.
    FlightRecorder { span: Duration, slower_than: Option<Duration> },
    /// Keeps no segment, because only excerpts are wanted.
    Discard,
}
