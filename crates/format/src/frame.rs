//! A frame as the reader returns it.

use crate::{CounterValues, Counters, FrameKind, JitNames, Nanos, Pid, Stack, Stamp, Text, Tid};

/// One unit of a capture, borrowed from the [`Reader`](crate::Reader).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// When and where it happened.
    pub stamp: Stamp,
    /// What happened.
    pub body: Body<'a>,
}

/// The contents of a frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Body<'a> {
    /// A point in time, and nothing else.
    Timestamp,
    /// A thread's stack at one instant.
    #[non_exhaustive]
    Sample {
        /// The thread. Writers before 2019 did not record it.
        tid: Option<Tid>,
        /// Its stack.
        stack: Stack<'a>,
    },
    /// A part of a file mapped into the process.
    #[non_exhaustive]
    Map {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
        /// The place in the file that `start` maps.
        offset: u64,
        /// The file's inode, or 0.
        inode: u64,
        /// The file's path as the process saw it.
        path: Text<'a>,
        /// The file's GNU build id, in hexadecimal.
        build_id: Option<&'a str>,
    },
    /// Names a process. It comes again after `exec`.
    #[non_exhaustive]
    Process {
        /// Its arguments, joined by spaces.
        command_line: Text<'a>,
    },
    /// The stamp's process made another. Sysprof also writes one for each new thread.
    #[non_exhaustive]
    Fork {
        /// The new process.
        child: Pid,
    },
    /// The process ended.
    Exit,
    /// Names for addresses in stacks. It may come after the stacks that use it.
    #[non_exhaustive]
    Jitmap {
        /// The addresses and their names.
        names: JitNames<'a>,
    },
    /// New counters.
    #[non_exhaustive]
    CounterDefinitions {
        /// Their definitions.
        counters: Counters<'a>,
    },
    /// New values of counters.
    #[non_exhaustive]
    CounterValues {
        /// The counters and their values.
        values: CounterValues<'a>,
    },
    /// A named span of time that starts at the stamp.
    #[non_exhaustive]
    Mark {
        /// Its length.
        duration: Nanos,
        /// The part of the program that it belongs to.
        group: Text<'a>,
        /// Its name within the group.
        name: Text<'a>,
        /// Details of this one occurrence.
        message: Text<'a>,
    },
    /// A fact about the capture.
    #[non_exhaustive]
    Metadata {
        /// What kind of fact.
        id: Text<'a>,
        /// The fact.
        value: Text<'a>,
    },
    /// A log message.
    #[non_exhaustive]
    Log {
        /// How serious it is.
        severity: Severity,
        /// The part of the program that logged it.
        domain: Text<'a>,
        /// The message.
        message: Text<'a>,
    },
    /// A piece of an embedded file. By convention `PATH.gz` is `PATH`, gzipped.
    #[non_exhaustive]
    FileChunk {
        /// The file's name.
        path: Text<'a>,
        /// Whether the file ends here.
        is_last: bool,
        /// The piece, which may be empty.
        data: &'a [u8],
    },
    /// A block of memory was allocated or freed.
    #[non_exhaustive]
    Allocation {
        /// The thread that did it.
        tid: Tid,
        /// The block's address.
        address: u64,
        /// The block's size, or 0 for a free.
        size: i64,
        /// The thread's stack.
        stack: Stack<'a>,
    },
    /// One layer of a container's file system.
    #[non_exhaustive]
    Overlay {
        /// The layer's place in the stack of layers.
        layer: u8,
        /// The folder on the host.
        source: Text<'a>,
        /// Where the process sees it.
        destination: Text<'a>,
    },
    /// A thread entered or left a function.
    #[non_exhaustive]
    Trace {
        /// The thread.
        tid: Tid,
        /// Whether it entered.
        entering: bool,
        /// Its stack.
        stack: Stack<'a>,
    },
    /// A message on a D-Bus bus.
    #[non_exhaustive]
    DbusMessage {
        /// Which bus.
        bus: Bus,
        /// Whether the message was too large to keep.
        too_large: bool,
        /// The message in D-Bus's wire format.
        data: &'a [u8],
    },
}

impl Body<'_> {
    /// Which kind of frame this is.
    pub fn kind(&self) -> FrameKind {
        match self {
            Self::Timestamp => FrameKind::Timestamp,
            Self::Sample { .. } => FrameKind::Sample,
            Self::Map { .. } => FrameKind::Map,
            Self::Process { .. } => FrameKind::Process,
            Self::Fork { .. } => FrameKind::Fork,
            Self::Exit => FrameKind::Exit,
            Self::Jitmap { .. } => FrameKind::Jitmap,
            Self::CounterDefinitions { .. } => FrameKind::CounterDefinitions,
            Self::CounterValues { .. } => FrameKind::CounterValues,
            Self::Mark { .. } => FrameKind::Mark,
            Self::Metadata { .. } => FrameKind::Metadata,
            Self::Log { .. } => FrameKind::Log,
            Self::FileChunk { .. } => FrameKind::FileChunk,
            Self::Allocation { .. } => FrameKind::Allocation,
            Self::Overlay { .. } => FrameKind::Overlay,
            Self::Trace { .. } => FrameKind::Trace,
            Self::DbusMessage { .. } => FrameKind::DbusMessage,
        }
    }
}

/// How serious a log message is, as GLib's level flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Severity(pub u16);

impl Severity {
    /// The program cannot go on.
    pub const ERROR: Self = Self(4);
    /// An operation failed.
    pub const CRITICAL: Self = Self(8);
    /// Something looks wrong.
    pub const WARNING: Self = Self(16);
    /// A message for the user.
    pub const MESSAGE: Self = Self(32);
    /// Routine information.
    pub const INFO: Self = Self(64);
    /// Information for developers.
    pub const DEBUG: Self = Self(128);
}

/// A D-Bus bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bus {
    /// The machine's.
    System = 0,
    /// The user's.
    Session = 1,
    /// The one for assistive technology.
    Accessibility = 2,
    /// Any other.
    Other = 3,
}
