//! The shared-memory rings through which profiled programs send events to the recorder.
//!
//! Each thread of a client writes to a ring of its own. The [`listener`] accepts the rings and
//! routes each to the source that reads its protocol.

pub mod frame_rings;
pub mod listener;
pub mod ring;
pub mod sockets;

pub const OVERWRITTEN_WARNING: &str =
    "a program overwrote its ring, so some of its events are missing";
