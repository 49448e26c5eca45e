//! The schema of syscap's metadata: facts that Sysprof's format has no field for, stored as JSON in
//! metadata frames. The recorder and the self-profiler both write these structs.
//!
//! Each id ends in a version. A new key keeps the version, since readers ignore unknown keys and use
//! defaults for missing ones. A change of meaning takes a new version. Counts such as [`Loss`] cover
//! the time since the previous metadata frame of the same kind.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use syscap_format::{Stamp, Writer};

const PREFIX: &str = "syscap.";

/// The name of the sampled event that counts each thread's wall-clock time, in nanoseconds.
pub const WALL_CLOCK: &str = "wall-clock";

/// The settings with which the following capture frames were recorded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordingInfo {
    /// The version of syscap.
    pub recorder: String,
    /// `perf`, `signal`, `self` or `none`.
    pub sampler: String,
    pub event: String,
    /// The number of events that one sample stands for.
    pub period: u64,
    /// Whether the event counts nanoseconds of CPU time.
    pub is_cpu_time: bool,
    /// `dwarf` or `fp`.
    pub unwind: String,
    /// Whether code in the kernel was sampled.
    pub kernel: bool,
    /// Whether time in the kernel was sampled at the kernel's tick, with a marker for its system call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kernel_calls: bool,
    /// Whether time off the CPU was recorded.
    pub waits: bool,
    /// The mean number of bytes between sampled allocations: 0 if all were recorded, and `None` if none
    /// were.
    pub heap_interval: Option<u64>,
    /// Whether the profiler of GJS was turned on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gjs: bool,
    /// The recorded command, or a description of another target.
    pub target: String,
    pub host: String,
    /// The labels from `record --label`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The nanoseconds to add to a capture frame's time to get the time since 1970.
    pub clock_offset_ns: Option<i64>,
    pub kernel_release: String,
    pub architecture: String,
    /// Identifies one boot of one machine.
    pub boot_id: String,
    /// The inode of the PID namespace that numbered the processes.
    pub pid_namespace: u64,
    /// Whether the capture was converted from a format that neither counts losses nor marks truncated
    /// stacks.
    pub is_imported: bool,
    /// Notes for the user on what the recorder could not do as asked.
    pub notes: Vec<String>,
}

/// The stamp's process runs this program from now on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub name: String,
    /// Whether the program started by `exec`, which ends all earlier mappings.
    pub exec: bool,
    /// The parent's id, for a process that was already running when the recording began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<i32>,
}

/// The name of a thread of the stamp's process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadName {
    pub tid: i32,
    pub name: String,
    /// Whether the thread has worked under another name, which keeps that time. Otherwise this name stands
    /// for the thread's earlier time too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_renamed: bool,
}

/// The thread of the stamp's process that sent the following marks and logs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CurrentThread {
    pub tid: Option<i32>,
}

/// The data that was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loss {
    pub samples: u64,
    /// Kernel records other than samples, such as mappings and forks.
    pub events: u64,
    /// Marks, logs and counter values that programs sent, and that did not reach the capture.
    pub dropped: u64,
    /// Allocations, frees and mappings that the heap library could not send.
    pub heap_events: u64,
    /// How often the kernel paused sampling because it took too long.
    pub throttles: u64,
    /// Samples of processes that have no id in the recorder's PID namespace.
    pub outside: u64,
}

impl Loss {
    /// The number of lost items other than samples.
    pub fn all_events(&self) -> u64 {
        self.events.saturating_add(self.dropped).saturating_add(self.heap_events)
    }
    pub fn add(&mut self, more: Self) {
        self.samples = self.samples.saturating_add(more.samples);
        self.events = self.events.saturating_add(more.events);
        self.dropped = self.dropped.saturating_add(more.dropped);
        self.heap_events = self.heap_events.saturating_add(more.heap_events);
        self.throttles = self.throttles.saturating_add(more.throttles);
        self.outside = self.outside.saturating_add(more.outside);
    }
}

/// The reason why a stack is truncated or uncertain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StackFlaw {
    /// The stack is truncated because it continued past the kernel's copy, or past the maximum depth.
    TooDeep,
    /// The stack is truncated at code with neither unwind tables nor a frame pointer.
    NoTables,
    /// The stack is truncated at code whose unwind tables are invalid.
    BadTables,
    /// The stack is truncated where the chain of frame pointers ended, under `--unwind fp` or above code
    /// without unwind tables.
    NoFramePointer,
    /// The stack is truncated because the program is not 64-bit.
    OtherAbi,
    /// The stack is truncated where Go left a goroutine's stack for the thread's.
    OtherStack,
    /// The stack is complete, but a caller was found without unwind tables.
    Guessed,
    /// The stack is complete, but the callers beyond the kernel's copy were inferred from the live
    /// process.
    Inferred,
    /// The stack lacks its innermost labels, because the thread's label stack was full.
    MoreLabels,
    /// The stack has no script frames, because the interpreter was changing them at that instant.
    ScriptNotRead,
    /// The stack has no script frames, because the thread had not been stopped for them lately.
    ScriptNotStopped,
    /// The stack has no script frames, because it is in the kernel, where a thread is never stopped.
    ScriptInKernel,
    /// The stack is that of the thread's latest stop, which an earlier sample has too.
    ScriptRepeated,
    #[serde(other)]
    Other,
}

/// The number of stacks that had a flaw in a library. A flaw of script frames has its language instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlawedStacks {
    pub flaw: StackFlaw,
    pub library: String,
    pub count: u64,
}

/// The number of samples from threads that could be sampled only at the kernel's tick.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TickSamples {
    pub samples: u64,
}

/// A warning that every report of the capture shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub text: String,
}

/// CPU time of an exited thread that no sample stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unsampled {
    pub tid: i32,
    pub micros: u32,
    /// Whether this is the thread's even share of the time that all exits took, which is an estimate.
    pub is_exit: bool,
}

/// A run of a repeated command begins, and lasts until the next run begins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunStart {}

/// The recording ended normally.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordingEnd {
    /// The CPU time that the kernel counted for the target.
    pub cpu_ns: Option<u64>,
    /// The part of that CPU time which was spent in the kernel.
    pub system_ns: Option<u64>,
    /// An estimate of the time for which the target's threads were ready to run, but had no CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runnable_ns: Option<u64>,
    /// The command's exit status, as a shell reports it.
    pub exit_status: Option<u8>,
}

/// A merged capture starts here. No symbol or setting carries over from the previous part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartStart {
    /// Warnings about damage in that capture.
    pub warnings: Vec<String>,
    /// Whether a recorder was still writing that capture, which therefore lacks its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_being_written: bool,
}

macro_rules! extensions {
    ($($name:ident = $id:literal,)*) => {
        #[expect(clippy::large_enum_variant, reason = "each is matched at once, and never stored")]
        #[derive(Clone, Debug)]
        pub enum Extension {
            $($name($name),)*
        }

        $(impl From<$name> for Extension {
            fn from(metadata: $name) -> Self {
                Self::$name(metadata)
            }
        })*

        impl Extension {
            pub fn write(&self, writer: &mut Writer, stamp: Stamp) -> syscap_format::Result<()> {
                match self {
                    $(Self::$name(metadata) => metadata.write(writer, stamp),)*
                }
            }

            /// Returns `None` for metadata that is not syscap's, and a warning if it is unknown or damaged.
            pub fn parse(id: &[u8], value: &[u8]) -> Option<Result<Self, String>> {
                let id = str::from_utf8(id).ok().filter(|id| id.starts_with(PREFIX))?;
                let parsed = match id {
                    $($id => serde_json::from_slice(value).map(Self::$name),)*
                    _ => return Some(Err(unknown_extension_warning(id))),
                };
                Some(parsed.map_err(|_| format!("a damaged {id} frame was skipped")))
            }
        }

        $(impl $name {
            pub fn write(&self, writer: &mut Writer, stamp: Stamp) -> syscap_format::Result<()> {
                let json = serde_json::to_vec(self).expect("every key is a string");
                writer.metadata(stamp, $id, json)
            }
        })*
    };
}

extensions! {
    RecordingInfo = "syscap.recording/1",
    Program = "syscap.program/1",
    ThreadName = "syscap.thread/1",
    CurrentThread = "syscap.speaker/1",
    Loss = "syscap.loss/1",
    FlawedStacks = "syscap.stacks/1",
    TickSamples = "syscap.ticks/1",
    Warning = "syscap.warning/1",
    Unsampled = "syscap.unsampled/1",
    RunStart = "syscap.run/1",
    RecordingEnd = "syscap.end/1",
    PartStart = "syscap.part/1",
}

/// Whether an embedded file or a metadata id belongs to syscap.
pub fn is_syscap_name(name: &str) -> bool {
    name.starts_with(PREFIX)
}

pub fn unknown_extension_warning(name: &str) -> String {
    format!("{name} was skipped; a newer syscap may read it")
}
