//! The protocol between the signal sampler and the reader of its rings.
//!
//! Each sampled thread has a ring for its samples, separate from the ring for its marks. A ring
//! describes each mapping before the first sample that needs it, so rings can be read in any order.
//! This file has the constants and the encoders, and [`decode`] is the decoder.
//!
//! The preloaded sampler is built with its recorder, but a program's self-profiler may be older. So
//! the encoding of samples, mappings, label names and thread names must never change.

mod kernel_label;
mod message;

pub use kernel_label::KernelLabel;
pub use message::{Addresses, Envelope, Fields, LabelNames, Message, ProcessStart, decode};

use crate::event::{Origin, TRUNCATED, put, write_header};

/// The environment variable that holds the nanoseconds of CPU time between samples.
pub const PERIOD_VARIABLE: &core::ffi::CStr = c"SYSCAP_AGENT_PERIOD";
/// The environment variable that holds the address of the recorder that preloaded the sampler, in
/// the same form as `SYSCAP_RECORDER`.
pub const RECORDER_VARIABLE: &core::ffi::CStr = c"SYSCAP_AGENT_RECORDER";
/// The environment variable that is set if perf events are allowed. It holds the number of seccomp
/// filters that were installed when the recorder tested them.
pub const PERF_EVENTS_VARIABLE: &core::ffi::CStr = c"SYSCAP_AGENT_EVENTS";
/// The environment variable that asks for a [`KernelLabel`] on each sample in the kernel. It holds 0 or one of
/// the next two values.
pub const KERNEL_VARIABLE: &core::ffi::CStr = c"SYSCAP_AGENT_KERNEL";
/// User code is sampled as usual.
pub const KERNEL_TOO: u8 = 1;
/// User code is not sampled, because the recorder's perf events do that.
pub const KERNEL_ONLY: u8 = 2;
/// The number of the recorder's own seccomp filters, if it has any. They are taken not to kill a
/// process for reading its own memory through the kernel.
pub const SECCOMP_FILTERS_VARIABLE: &core::ffi::CStr = c"SYSCAP_SECCOMP_FILTERS";

/// The signal of the preloaded sampler's timers: a real-time signal that no common runtime uses.
/// SIGPROF is unsuitable, because programs use it, and many catch it only to clean up and die.
pub const TIMER_SIGNAL: i32 = 59;
/// The signal of the self-profiler's timers, which may run beside the preloaded sampler.
pub const OWN_SIGNAL: i32 = 58;
/// The signal of both samplers' perf events: SIGURG, which is ignored by default.
pub const EVENT_SIGNAL: i32 = 23;

/// The most native stack frames that a sample keeps.
pub const MAX_NATIVE_FRAMES: usize = 2047;
/// The shortest period of the self-profiler, in nanoseconds.
pub const MIN_SELF_PROFILER_PERIOD: u64 = 100_000;

/// The marker address that stands for the labels that did not fit the label stack.
pub const MORE_LABELS: u64 = TRUNCATED + 1;
/// The marker address that is the whole stack of a labels-only sample, if no label was pushed.
pub const NO_LABEL: u64 = TRUNCATED + 2;

/// Returns the name of a marker address. Rings never send these names.
pub const fn marker_name(address: u64) -> Option<&'static str> {
    match address {
        TRUNCATED => Some("[truncated]"),
        MORE_LABELS => Some("[more labels]"),
        NO_LABEL => Some("[no label]"),
        _ => None,
    }
}

/// The bytes that structure a *note*, which reports a change to a process or a thread.
///
/// A note is sent as the text of a process frame. It has one byte for its kind, and then its fields.
pub mod note {
    /// The process has executed a program. The fields are its parent's id, its name and its arguments.
    pub const EXEC: u8 = b'x';
    /// The process is new. The fields are its parent's id and its name.
    pub const FORK: u8 = b'f';
    /// The thread has a new name, which is the only field.
    pub const THREAD: u8 = b't';
    /// The byte that precedes each field.
    pub const SEPARATOR: u8 = 0x1F;
}

// These are the file format's codes for the capture frames that the sampler sends.
const SAMPLE_TYPE: u8 = 2;
const MAP_TYPE: u8 = 3;
const PROCESS_TYPE: u8 = 4;
const JITMAP_TYPE: u8 = 7;

/// The offset of a capture frame's body.
const BODY_OFFSET: usize = 24;
// The file format reserves these bytes of a sample.
const TICK_FLAG_OFFSET: usize = 17;
const PERIODS_OFFSET: usize = 26;
/// The offset of the first address in a jitmap frame.
const JITMAP_ENTRIES_OFFSET: usize = 28;

/// The offset of a note's text in its capture frame.
pub const NOTE_TEXT_OFFSET: usize = 24;
/// The offset of a mapping's path in its capture frame.
pub const MAP_PATH_OFFSET: usize = 56;
/// The offset of a label's name in its capture frame.
pub const LABEL_NAME_OFFSET: usize = 36;
/// The most bytes that follow a mapping's path: the build id, its delimiters and the padding.
pub const MAX_MAP_TRAILER_BYTES: usize = 144;

/// Completes a note whose text is already in `buffer`, and returns the capture frame's length.
pub fn finish_note(buffer: &mut [u8], origin: Origin, text_len: usize) -> usize {
    put(buffer, NOTE_TEXT_OFFSET + text_len, &[0]);
    write_header(buffer, PROCESS_TYPE, origin, NOTE_TEXT_OFFSET + text_len + 1)
}

/// Completes a jitmap frame for the label at `address`, whose name is already in `buffer`, and
/// returns the capture frame's length.
pub fn finish_label_name(
    buffer: &mut [u8],
    origin: Origin,
    address: u64,
    name_len: usize,
) -> usize {
    put(buffer, BODY_OFFSET, &1u32.to_ne_bytes());
    put(buffer, JITMAP_ENTRIES_OFFSET, &address.to_ne_bytes());
    put(buffer, LABEL_NAME_OFFSET + name_len, &[0]);
    write_header(buffer, JITMAP_TYPE, origin, LABEL_NAME_OFFSET + name_len + 1)
}

/// Completes a map frame whose path is already in `buffer`, and returns the capture frame's length.
/// `fields` are the start address, the end address, the file offset and the inode.
pub fn finish_map(
    buffer: &mut [u8],
    origin: Origin,
    fields: [u64; 4],
    path_len: usize,
    build_id: Option<&[u8]>,
) -> usize {
    put(buffer, BODY_OFFSET, fields.map(u64::to_ne_bytes).as_flattened());
    let id = build_id.filter(|id| 2 * id.len() + 16 <= MAX_MAP_TRAILER_BYTES).unwrap_or_default();
    let digits = id.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| if digit < 10 { b'0' + digit } else { b'a' + digit - 10 });
    let mut end = MAP_PATH_OFFSET + path_len;
    for byte in [0, b'@'].into_iter().chain(digits).chain([0]) {
        put(buffer, end, &[byte]);
        end += 1;
    }
    write_header(buffer, MAP_TYPE, origin, end)
}

/// Stores in a sample's reserved bytes how many periods it stands for, and whether its thread could
/// be sampled only at the kernel's tick.
pub fn set_weight(sample: &mut [u8], periods: u16, is_at_tick: bool) {
    put(sample, TICK_FLAG_OFFSET, &[is_at_tick.into()]);
    put(sample, PERIODS_OFFSET, &periods.to_ne_bytes());
}
