//! A frame as the reader returns it.

use crate::{CounterValues, Counters, FrameKind, JitNames, Nanos, Pid, Stack, Stamp, Text, Tid};

/// One record of a capture, borrowed from the [`Reader`](crate::Reader).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The time, process and CPU of the event.
    pub stamp: Stamp,
    /// The contents of the frame.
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
        /// The thread's stack.
        stack: Stack<'a>,
    },
    /// A part of a file mapped into the process.
    #[non_exhaustive]
    Map {
        /// The first address.
        start: u64,
        /// The address after the last.
        end: u64,
        /// The offset in the file that `start` maps.
        offset: u64,
        /// The file's inode, or 0.
        inode: u64,
        /// The file's path as the process saw it.
        path: Text<'a>,
        /// The file's GNU build id, in hexadecimal.
        build_id: Option<&'a str>,
    },
    /// The command line of a process. Another such frame follows each `exec`.
    #[non_exhaustive]
    Process {
        /// The arguments, joined by spaces.
        command_line: Text<'a>,
    },
    /// The stamp's process forked. Sysprof also writes this frame for each new thread.
    #[non_exhaustive]
    Fork {
        /// The new process.
        child: Pid,
    },
    /// The stamp's process exited.
    Exit,
    /// Names for addresses in stacks. This frame may come after the stacks that use the names.
    #[non_exhaustive]
    Jitmap {
        /// The addresses and their names.
        names: JitNames<'a>,
    },
    /// New counters.
    #[non_exhaustive]
    CounterDefinitions {
        /// The definitions of the counters.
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
        /// The length of the span.
        duration: Nanos,
        /// The part of the program that the mark belongs to.
        group: Text<'a>,
        /// The mark's name within the group.
        name: Text<'a>,
        /// Details of this one occurrence.
        message: Text<'a>,
    },
    /// A key and a value that describe the capture.
    #[non_exhaustive]
    Metadata {
        /// The key.
        id: Text<'a>,
        /// The value.
        value: Text<'a>,
    },
    /// A log message.
    #[non_exhaustive]
    Log {
        /// The severity of the message.
        severity: Severity,
        /// The part of the program that logged the message.
        domain: Text<'a>,
        /// The message.
        message: Text<'a>,
    },
    /// A chunk of an embedded file. By convention `PATH.gz` is `PATH`, gzipped.
    #[non_exhaustive]
    FileChunk {
        /// The file's name.
        path: Text<'a>,
        /// Whether the file ends here.
        is_last: bool,
        /// The chunk's bytes, which may be empty.
        data: &'a [u8],
    },
    /// A block of memory was allocated or freed.
    #[non_exhaustive]
    Allocation {
        /// The thread that allocated or freed the block.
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
        /// The path at which the process sees the folder.
        destination: Text<'a>,
    },
    /// A thread entered or left a function.
    #[non_exhaustive]
    Trace {
        /// The thread.
        tid: Tid,
        /// Whether the thread entered the function, rather than left it.
        entering: bool,
        /// The thread's stack.
        stack: Stack<'a>,
    },
    /// A message on a D-Bus bus.
    #[non_exhaustive]
    DbusMessage {
        /// The bus that carried the message.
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
    /// The program cannot continue.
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
    /// The system bus.
    System = 0,
    /// The user's session bus.
    Session = 1,
    /// The bus for assistive technology.
    Accessibility = 2,
    /// Any other bus.
    Other = 3,
}
