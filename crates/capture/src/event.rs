//! The events that flow from sources to sinks.
//!
//! The recorder's sources, the importers and the [decoder](crate::decode) all emit [`Event`]s. The
//! [`Encoder`](crate::Encoder) is the sink that writes a capture, and the profile builder is another.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use syscap_format::{Counter, CounterId, Nanos, Pid, RawCounterValue, Severity, Stamp, Tid};

use crate::code::FunctionCode;
use crate::metadata::Extension;
use crate::stack::{Frame, Stack};
use crate::symbols::SymbolBatch;
use crate::sysprof_symbols::SymbolRange;
use crate::totals::Totals;
use crate::waits::WaitBatch;

/// Receives events. Each comes with a stamp: its time, its process and its CPU.
pub trait Sink {
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()>;
}

/// Emits one of the structs in [`metadata`](crate::metadata).
pub fn emit_metadata(
    sink: &mut (impl Sink + ?Sized),
    stamp: Stamp,
    metadata: impl Into<Extension>,
) -> Result<()> {
    sink.emit(stamp, Event::Metadata(&metadata.into()))
}

/// Who took a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleOrigin {
    /// The recording's sampler, so the sample stands for one period of the sampled event.
    Sampler,
    /// The program itself, while syscap recorded it.
    Program,
}

/// Part of a file that a process has mapped.
#[derive(Clone, Debug)]
pub struct MappedCode<'a> {
    pub addresses: Range<u64>,
    /// The position in the file of the first address.
    pub offset: u64,
    pub inode: u64,
    pub path: &'a [u8],
    pub build_id: Option<&'a str>,
}

/// A capture that a child process wrote by itself, to be added to the recording.
#[derive(Clone, Copy)]
pub struct ChildCapture<'a> {
    /// The environment variable through which the child got the file.
    pub variable: &'a str,
    pub file: &'a File,
    /// Tells whether the recorder has emitted the mappings of a process itself.
    pub is_tracked: &'a dyn Fn(Pid) -> bool,
}

/// Texts that come from a profiled program are bytes, since they may not be UTF-8.
#[derive(Clone)]
pub enum Event<'a> {
    Sample {
        tid: Tid,
        origin: SampleOrigin,
        stack: Stack<'a>,
    },
    /// A thread entered or left a function.
    Trace {
        tid: Tid,
        entering: bool,
        stack: Stack<'a>,
    },
    /// An allocation that a program reported itself. A size of 0 is a free.
    Allocation {
        tid: Tid,
        address: u64,
        size: i64,
        stack: Stack<'a>,
    },
    /// An encoded [`HeapChunk`](crate::heap::HeapChunk). Allocations come by the million, so the heap
    /// source compresses them before it emits them.
    HeapChunk(&'a [u8]),
    /// Waits of the stamp's process.
    Waits(&'a WaitBatch),
    /// Stacks with values but no times, as an importer finds them.
    Totals(&'a Totals),

    /// Only syscap's own clients say which thread sent a mark or a log.
    Mark {
        tid: Option<Tid>,
        duration: Nanos,
        group: &'a [u8],
        name: &'a [u8],
        message: &'a [u8],
    },
    /// A mark as a valid capture frame, which goes from a program's ring to the file undecoded. Only
    /// the process of its stamp counts; the capture frame has the time.
    EncodedMark {
        tid: Option<Tid>,
        bytes: &'a [u8],
    },
    Log {
        tid: Option<Tid>,
        severity: Severity,
        domain: &'a [u8],
        message: &'a [u8],
    },
    /// The emitter chooses the ids. The encoder renumbers them for its file.
    CounterDefinitions(&'a [Counter<'a>]),
    CounterValues(&'a [(CounterId, RawCounterValue)]),

    Map(MappedCode<'a>),
    CommandLine(&'a [u8]),
    Fork {
        child: Pid,
    },
    Exit,
    /// Settings, losses, warnings, and the names of programs and threads.
    Metadata(&'a Extension),

    /// Says which script frame or marker a word stands for, in stacks that are given as words.
    FrameName {
        word: u64,
        frame: &'a Frame,
    },
    Symbols(&'a SymbolBatch),
    /// The machine code of hot functions.
    Code(&'a [Arc<FunctionCode>]),
    /// Lines of `/proc/kallsyms`.
    KernelSymbols(&'a [u8]),
    /// Symbols in the form that Sysprof reads. A recording emits them once, at its end.
    SysprofSymbols(&'a [SymbolRange]),

    ChildCapture(ChildCapture<'a>),
    /// The recording has reached this time.
    Timestamp,
    /// A capture frame that has no event of its own, such as a D-Bus message. The encoder drops it.
    Unsupported,
}
