//! The facts that Sysprof's frames have no room for, as JSON in metadata frames.
//!
//! An id ends in a version. A new key keeps the version, since readers pass over keys that they do
//! not know and default those that are missing. A change of meaning takes a new one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use syscap_format::{Stamp, Writer};

const PREFIX: &str = "syscap.";

/// The event that counts nanoseconds of real time, in each thread.
pub const WALL_CLOCK: &str = "wall-clock";

/// How the frames that follow were recorded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    /// The version of syscap.
    pub recorder: String,
    /// `perf`, `signal`, `self` or `none`.
    pub sampler: String,
    pub event: String,
    /// How many of the event one sample stands for.
    pub period: u64,
    /// Whether the event counts nanoseconds of CPU time.
    pub is_cpu_time: bool,
    /// `dwarf` or `fp`.
    pub unwind: String,
    /// Whether code in the kernel was sampled.
    pub kernel: bool,
    /// Whether time off the CPU was recorded.
    pub waits: bool,
    /// If allocations were, the mean number of bytes between those that were sampled, or 0 for all.
    pub heap_interval: Option<u64>,
    /// What was recorded, in words.
    pub target: String,
    pub host: String,
    /// The user's tags.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// What to add to a frame's time for nanoseconds since 1970.
    pub clock_offset_ns: Option<i64>,
    pub kernel_release: String,
    pub architecture: String,
    /// Tells one boot of one machine from all others.
    pub boot_id: String,
    /// The inode of the PID namespace that numbered the processes.
    pub pid_namespace: u64,
    /// Whether it was converted from a file that does not count its losses or mark its cut stacks.
    pub is_imported: bool,
    /// Where the recorder had to settle for less, for the user.
    pub notes: Vec<String>,
}

impl Recording {
    /// The method, in words that follow "recording" or "recorded".
    pub fn method(&self) -> String {
        let heap = self
            .heap_interval
            .map(|it| if it == 0 { ", every allocation" } else { ", sampled allocations" });
        format!(
            "{}{}{}",
            self.sampling(),
            if self.waits { ", waits" } else { "" },
            heap.unwrap_or_default()
        )
    }

    fn sampling(&self) -> String {
        if self.period == 0 && self.is_imported {
            return format!("as {}", self.sampler);
        }
        if self.period == 0 {
            return "without samples".into();
        }
        let rate = match self.period {
            period if self.is_cpu_time => format!("at {:.0} Hz", 1e9 / period as f64),
            period if self.event == WALL_CLOCK => {
                format!("at {:.0} Hz of real time", 1e9 / period as f64)
            }
            1 => format!("at every one of {}", self.event),
            period => format!("every {} {}", crate::text::count(period), self.event),
        };
        let stacks = if self.kernel { "user and kernel stacks" } else { "user stacks" };
        let by = if self.unwind == "fp" { " by frame pointers" } else { "" };
        let sampler = match &*self.sampler {
            "signal" => "signals",
            "self" => "its own profiler",
            other => other,
        };
        format!("with {sampler} {rate}, {stacks}{by}")
    }
}

/// The stamp's process runs a program from now on.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub name: String,
    /// Whether it came by `exec`, which ends all earlier mappings.
    pub exec: bool,
    /// Given for a process that was there before the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<i32>,
}

/// The name of a thread of the stamp's process.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub tid: i32,
    pub name: String,
}

/// The marks and logs of the stamp's process that follow are this thread's, until the next such frame.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Speaker {
    pub tid: Option<i32>,
}

/// What went missing since the last such frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loss {
    pub samples: u64,
    /// Records other than samples, such as maps and forks.
    pub events: u64,
    /// Marks, logs and the like that programs sent, and that did not get through.
    pub dropped: u64,
    /// Allocations, frees and mappings that the heap library could not send.
    pub heap_events: u64,
    /// How often the kernel paused sampling because it took too long.
    pub throttles: u64,
    /// Samples of processes that have no id in the recorder's PID namespace.
    pub outside: u64,
}

impl Loss {
    /// All that is not a sample.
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

/// Why a stack may not be whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// Cut: the stack went on past what was copied, or past the most addresses that are kept.
    TooDeep,
    /// Cut: no unwind tables and no frame pointer.
    NoTables,
    /// Cut: the unwind tables led nowhere.
    BadTables,
    /// Cut: the chain of frame pointers ended, under `--unwind fp`.
    NoFramePointer,
    /// Cut: the program is not 64-bit.
    OtherAbi,
    /// Not cut, but a caller was found without unwind tables.
    Guessed,
    /// Not cut, but the callers beyond the kernel's copy were inferred from the live process.
    Inferred,
    /// Not cut, but its innermost labels did not fit their stack.
    MoreLabels,
    #[serde(other)]
    Other,
}

/// How many stacks had a flaw in a library since the last such frame.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stacks {
    pub flaw: Flaw,
    pub library: String,
    pub count: u64,
}

/// How many samples since the last such frame come from threads that could be sampled only at the
/// kernel's tick.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticks {
    pub samples: u64,
}

/// Something that happened during the recording, which its reader should know.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub text: String,
}

/// CPU time of a thread that has ended, which no sample stands for.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unsampled {
    pub tid: i32,
    pub micros: u32,
    /// Whether it is the thread's share of the time that all exits took, and so an estimate.
    pub is_exit: bool,
}

/// A run of a repeated command begins. It lasts until the next.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Run {}

/// The recording ended in order.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    /// The CPU time that the kernel counted for what was recorded.
    pub cpu_ns: Option<u64>,
    /// The part of it that was spent in the kernel.
    pub system_ns: Option<u64>,
    /// The command's, as a shell gives it.
    pub exit_status: Option<u8>,
}

/// Another capture was merged in from here on. No name or setting carries over from before.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// What was wrong with that capture.
    pub warnings: Vec<String>,
}

macro_rules! extensions {
    ($($name:ident = $id:literal,)*) => {
        #[expect(clippy::large_enum_variant, reason = "each is matched at once, and never stored")]
        pub enum Extension {
            $($name($name),)*
        }

        impl Extension {
            /// `None` for metadata that is not syscap's; a warning for what cannot be understood.
            pub fn parse(id: &[u8], value: &[u8]) -> Option<Result<Self, String>> {
                let id = str::from_utf8(id).ok().filter(|id| id.starts_with(PREFIX))?;
                let parsed = match id {
                    $($id => serde_json::from_slice(value).map(Self::$name),)*
                    _ => return Some(Err(unknown(id))),
                };
                Some(parsed.map_err(|_| format!("a damaged {id} frame was passed over")))
            }
        }

        $(impl $name {
            pub fn write(&self, writer: &mut Writer, stamp: Stamp) -> anyhow::Result<()> {
                Ok(writer.metadata(stamp, $id, serde_json::to_vec(self)?)?)
            }
        })*
    };
}

extensions! {
    Recording = "syscap.recording/1",
    Program = "syscap.program/1",
    Thread = "syscap.thread/1",
    Speaker = "syscap.speaker/1",
    Loss = "syscap.loss/1",
    Stacks = "syscap.stacks/1",
    Ticks = "syscap.ticks/1",
    Warning = "syscap.warning/1",
    Unsampled = "syscap.unsampled/1",
    Run = "syscap.run/1",
    End = "syscap.end/1",
    Part = "syscap.part/1",
}

/// Whether an embedded file or a metadata id belongs to syscap.
pub fn is_ours(name: &str) -> bool {
    name.starts_with(PREFIX)
}

pub fn unknown(name: &str) -> String {
    format!("{name} was passed over; a newer syscap may read it")
}
