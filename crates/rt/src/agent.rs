//! What the signal sampler says to the reader of its rings. The preloaded one comes from its
//! recorder's build, but a program's own may be older, so samples, maps, names and thread notes stay as they are.
//!
//! Each sampled thread has a ring of its own, apart from the one for its marks. A ring names every
//! mapping before the first sample that is inside it, so it needs no order with other rings.

use crate::event::{Origin, TRUNCATED, finish, put};

/// Holds the nanoseconds of CPU time between samples.
pub const PERIOD: &core::ffi::CStr = c"SYSCAP_AGENT_PERIOD";
/// Holds what [`ring::RECORDER`](crate::ring::RECORDER) does, for the recorder that preloaded the sampler.
pub const RECORDER: &core::ffi::CStr = c"SYSCAP_AGENT_RECORDER";
/// Is set if perf events are allowed, to the number of seccomp filters under which that was tried.
pub const EVENTS: &core::ffi::CStr = c"SYSCAP_AGENT_EVENTS";

/// The timers' signal: a real-time one that no common runtime has taken. Programs do use SIGPROF, and
/// many catch it only to clean up before they die.
pub const SIGNAL: i32 = 59;
/// That of a program's own profiler, which may run beside the preloaded sampler.
pub const OWN_SIGNAL: i32 = 58;
/// The signal of the preloaded sampler's perf events: SIGURG, which does nothing unless it is handled.
pub const EVENT_SIGNAL: i32 = 23;

/// The most addresses of native code that a sample keeps.
pub const DEEPEST: usize = 2047;
/// The shortest period of a program's own profiler, in nanoseconds.
pub const SHORTEST_OWN_PERIOD: u64 = 100_000;

/// Stands for the labels that did not fit their stack.
pub const MORE_LABELS: u64 = TRUNCATED + 1;
/// The whole stack of a sample of labels alone, if there was none.
pub const NO_LABEL: u64 = TRUNCATED + 2;

/// The name of an address that no ring has to name.
pub const fn fixed_name(address: u64) -> Option<&'static str> {
    match address {
        TRUNCATED => Some("[truncated]"),
        MORE_LABELS => Some("[more labels]"),
        NO_LABEL => Some("[no label]"),
        _ => None,
    }
}

/// Opens each note, which is the text of a process frame.
pub mod note {
    /// The program has started. Its parent's id, its name and its arguments follow.
    pub const EXEC: u8 = b'x';
    /// The process is new. Its parent's id follows.
    pub const FORK: u8 = b'f';
    /// The thread's name follows.
    pub const THREAD: u8 = b't';
    /// Comes before each thing that follows.
    pub const SEPARATOR: u8 = 0x1F;
}

/// Where a note's text starts.
pub const NOTE: usize = 24;
/// Where a map's path starts.
pub const MAP: usize = 56;

/// Where a label's name starts.
pub const NAME: usize = 36;

/// The room that a map needs after its path.
pub const BUILD_ID: usize = 144;

/// A note whose text, `len` bytes long, is in place.
pub fn note(room: &mut [u8], origin: Origin, len: usize) -> usize {
    put(room, NOTE + len, &[0]);
    finish(room, 4, origin, NOTE + len + 1)
}

/// A jitmap frame for `address`, whose name, `len` bytes long, is in place.
pub fn name(room: &mut [u8], origin: Origin, address: u64, len: usize) -> usize {
    put(room, 24, &1u32.to_ne_bytes());
    put(room, 28, &address.to_ne_bytes());
    put(room, NAME + len, &[0]);
    finish(room, 7, origin, NAME + len + 1)
}

/// A map of start, end, offset and inode whose path, `len` bytes long, is in place.
pub fn map(
    room: &mut [u8],
    origin: Origin,
    fields: [u64; 4],
    len: usize,
    build_id: Option<&[u8]>,
) -> usize {
    put(room, 24, fields.map(u64::to_ne_bytes).as_flattened());
    let id = build_id.filter(|id| 2 * id.len() + 16 <= BUILD_ID).unwrap_or_default();
    let digits = id.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| if digit < 10 { b'0' + digit } else { b'a' + digit - 10 });
    let mut end = MAP + len;
    for byte in [0, b'@'].into_iter().chain(digits).chain([0]) {
        put(room, end, &[byte]);
        end += 1;
    }
    finish(room, 3, origin, end)
}

/// Says in a sample's reserved bytes how many periods it stands for, and whether its thread could
/// be sampled only at the kernel's tick.
pub fn set_weight(sample: &mut [u8], periods: u16, is_at_tick: bool) {
    put(sample, 17, &[is_at_tick.into()]);
    put(sample, 26, &periods.to_ne_bytes());
}

/// See [`set_weight`].
pub fn is_at_tick(sample: &[u8]) -> bool {
    sample.get(17) == Some(&1)
}

/// See [`set_weight`].
pub fn weight(sample: &[u8]) -> u16 {
    sample
        .get(26..)
        .and_then(|bytes| bytes.first_chunk())
        .map_or(0, |&bytes| u16::from_ne_bytes(bytes))
}
