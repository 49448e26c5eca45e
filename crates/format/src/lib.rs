//! Reads and writes `.syscap` profiler captures, the format that syscap shares with GNOME Sysprof.
//!
//! A capture is a [`Header`] followed by [`Frame`]s: samples, memory maps, marks, counters and so
//! on. A [`Writer`] buffers frames on their way to a file, a stream or memory. A [`Reader`] streams
//! them back without copying their contents.
//!
//! In this crate, "frame" always means a capture frame, which is one record of the file. A call
//! stack is a [`Stack`] of addresses.
//!
//! ```
//! use syscap_format::{Body, Nanos, Pid, Stamp, Tid, Writer};
//!
//! let mut writer = Writer::in_memory();
//! let stamp = Stamp::new(Nanos(1_000), Pid(42));
//! let render = writer.intern_name("render")?;
//! writer.sample(stamp, Tid(42), &[render])?;
//! writer.mark(stamp, Nanos(18_000_000), "ui", "frame", "a slow one")?;
//!
//! let mut reader = writer.reader()?;
//! let mut marks = Vec::new();
//! while let Some(frame) = reader.next_frame()? {
//!     if let Body::Mark { name, duration, .. } = frame.body {
//!         marks.push((name.to_string(), duration));
//!     }
//! }
//! assert_eq!(marks, [("frame".to_owned(), Nanos(18_000_000))]);
//! assert!(reader.damage().is_none());
//! # Ok::<(), syscap_format::Error>(())
//! ```

#![forbid(unsafe_code)]

mod append;
mod bytes;
mod counter;
mod decode;
mod encode;
mod error;
mod frame;
mod header;
mod jitmap;
mod kind;
mod layout;
mod reader;
mod sink;
mod stack;
mod stamp;
mod text;
mod time_range;
mod writer;

pub use counter::{Counter, CounterId, CounterValue, CounterValues, Counters, RawCounterValue};
pub use error::{Error, ErrorKind, Result};
pub use frame::{Body, Bus, Frame, Severity};
pub use header::Header;
pub use jitmap::JitNames;
pub use kind::{FrameCounts, FrameKind};
pub use reader::{Damage, Reader};
pub use stack::{Context, Stack};
pub use stamp::{Nanos, Pid, Stamp, Tid};
pub use text::Text;
pub use writer::Writer;
