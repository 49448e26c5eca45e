//! Turns one frame's bytes into a [`Frame`].
//!
//! Old writers left reserved bytes uninitialised, so the decoder ignores them.

use crate::bytes::Bytes;
use crate::layout::{
    COUNTER_BYTES, COUNTER_GROUP_BYTES, FILE_PATH_BYTES, LOG_DOMAIN_BYTES, MARK_GROUP_BYTES,
    MARK_NAME_BYTES, METADATA_ID_BYTES,
};
use crate::{
    Body, Bus, CounterValues, Counters, Frame, FrameKind, JitNames, Nanos, Pid, Severity, Stack,
    Stamp, Tid,
};

/// The highest thread id that Linux assigns.
const MAX_TID: i32 = 1 << 22;

/// Whether a timestamp frame belongs to Sysprof's index, and so holds a file offset, not a time.
pub(crate) fn is_index(frame: Bytes<'_>) -> bool {
    frame.data.len() == 32 && frame.u32(20) == Some(0x5350_4958)
}

/// Decodes a frame. Returns `None` if the frame is too short for the contents that it declares.
#[inline(always)]
pub(crate) fn frame(kind: FrameKind, bytes: Bytes<'_>, has_tids: bool) -> Option<Frame<'_>> {
    let stamp = Stamp { cpu: bytes.i16(2)?, pid: Pid(bytes.i32(4)?), time: Nanos(bytes.i64(8)?) };
    let count = |at| bytes.u16(at).map(usize::from);
    let stack = |count_at, at| Some(Stack(bytes.slice(at, 8 * count(count_at)?)?));
    let body = match kind {
        FrameKind::Timestamp => Body::Timestamp,
        FrameKind::Sample => Body::Sample {
            tid: bytes.i32(28).filter(|tid| has_tids && (-1..=MAX_TID).contains(tid)).map(Tid),
            stack: stack(24, 32)?,
        },
        FrameKind::Map => {
            let path = bytes.text(56)?;
            Body::Map {
                start: bytes.u64(24)?,
                end: bytes.u64(32)?,
                offset: bytes.u64(40)?,
                inode: bytes.u64(48)?,
                path,
                build_id: bytes.rest(56 + path.0.len() + 1).and_then(build_id),
            }
        }
        FrameKind::Process => Body::Process { command_line: bytes.text(24)? },
        FrameKind::Fork => Body::Fork { child: Pid(bytes.i32(24)?) },
        FrameKind::Exit => Body::Exit,
        FrameKind::Jitmap => {
            Body::Jitmap { names: JitNames::new(bytes.rest(28)?, bytes.u32(24)?)? }
        }
        FrameKind::CounterDefinitions => Body::CounterDefinitions {
            counters: Counters(bytes.slice(32, COUNTER_BYTES * count(24)?)?),
        },
        FrameKind::CounterValues => Body::CounterValues {
            values: CounterValues::new(bytes.slice(32, COUNTER_GROUP_BYTES * count(24)?)?),
        },
        FrameKind::Mark => Body::Mark {
            duration: Nanos(bytes.i64(24)?),
            group: bytes.fixed_text(32, MARK_GROUP_BYTES)?,
            name: bytes.fixed_text(56, MARK_NAME_BYTES)?,
            message: bytes.text(96)?,
        },
        FrameKind::Metadata => {
            Body::Metadata { id: bytes.fixed_text(24, METADATA_ID_BYTES)?, value: bytes.text(64)? }
        }
        FrameKind::Log => Body::Log {
            severity: Severity(bytes.u16(24)?),
            domain: bytes.fixed_text(32, LOG_DOMAIN_BYTES)?,
            message: bytes.text(64)?,
        },
        FrameKind::FileChunk => Body::FileChunk {
            path: bytes.fixed_text(28, FILE_PATH_BYTES)?,
            is_last: bytes.flag(24)?,
            data: bytes.slice(284, count(26)?)?.data,
        },
        FrameKind::Allocation => Body::Allocation {
            address: bytes.u64(24)?,
            size: bytes.i64(32)?,
            tid: Tid(bytes.i32(40)?),
            stack: stack(44, 48)?,
        },
        FrameKind::Overlay => Body::Overlay {
            layer: bytes.u8(24)?,
            source: bytes.fixed_text(32, count(28)?)?,
            destination: bytes.fixed_text(32 + count(28)? + 1, count(30)?)?,
        },
        FrameKind::Trace => Body::Trace {
            tid: Tid(bytes.i32(28)?),
            entering: bytes.flag(26)?,
            stack: stack(24, 32)?,
        },
        FrameKind::DbusMessage => {
            let (bus, flags) = bytes.bit_fields(bytes.u16(24)?.into(), 16, 2);
            Body::DbusMessage {
                bus: [Bus::System, Bus::Session, Bus::Accessibility, Bus::Other][bus as usize],
                too_large: flags & 1 != 0,
                data: bytes.slice(28, count(26)?)?.data,
            }
        }
    };
    Some(Frame { stamp, body })
}

/// Parses a build id: `@`, hexadecimal digits and a NUL. Anything else after a path is padding.
fn build_id(after_path: Bytes<'_>) -> Option<&str> {
    let text = after_path.text(0)?.0;
    let digits = text.strip_prefix(b"@").filter(|digits| is_build_id(digits))?;
    (text.len() < after_path.data.len()).then(|| str::from_utf8(digits).ok())?
}

pub(crate) fn is_build_id(digits: &[u8]) -> bool {
    !digits.is_empty() && digits.len().is_multiple_of(2) && digits.iter().all(u8::is_ascii_hexdigit)
}

impl<'a> Frame<'a> {
    /// Decodes a single frame in this machine's byte order, such as a frame from the ring buffer of
    /// Sysprof's collector. Returns `None` unless `bytes` are exactly one frame of a known kind.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let bytes = Bytes { data: bytes, big_endian: cfg!(target_endian = "big") };
        let has_exact_len = usize::from(bytes.u16(0)?) == bytes.data.len();
        frame(FrameKind::from_code(bytes.u8(16)?).filter(|_| has_exact_len)?, bytes, true)
    }
}
