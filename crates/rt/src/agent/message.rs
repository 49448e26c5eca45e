//! Decodes the capture frames in the signal sampler's rings.
//!
//! The profiled program can write anything to its rings, so every access is checked. A decoded
//! message is well-formed, but its values may still be false.

use core::ffi::CStr;
use core::ops::Range;

use super::{
    BODY_OFFSET, JITMAP_ENTRIES_OFFSET, JITMAP_TYPE, MAP_PATH_OFFSET, MAP_TYPE, NOTE_TEXT_OFFSET,
    PERIODS_OFFSET, PROCESS_TYPE, SAMPLE_TYPE, TICK_FLAG_OFFSET, note,
};
use crate::event::THREAD_STACK_OFFSET;

/// A message, with the header of its capture frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: i64,
    /// The sender's process id, in the sender's PID namespace.
    pub pid: i32,
    /// The body of the capture frame.
    pub message: Message<'a>,
}

/// What the signal sampler sends. Strings have no NUL, and need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// A sample of the ring's thread.
    Sample {
        /// The addresses of code, labels and markers.
        stack: Addresses<'a>,
        /// The number of sampling periods that the sample stands for.
        periods: u16,
        /// Whether the thread could be sampled only at the kernel's tick.
        is_at_tick: bool,
    },
    /// A mapping that later samples have addresses in.
    Mapping {
        /// The mapped addresses.
        addresses: Range<u64>,
        /// The offset in the file of the first address.
        offset: u64,
        /// The file's inode, or 0.
        inode: u64,
        /// The file's path.
        path: &'a [u8],
        /// The file's build id, as one or more pairs of hexadecimal digits.
        build_id: Option<&'a str>,
    },
    /// The names of labels that later samples contain.
    LabelNames(LabelNames<'a>),
    /// The process has executed a program.
    Exec(ProcessStart<'a>),
    /// The process is new.
    Fork(ProcessStart<'a>),
    /// The new name of the ring's thread.
    ThreadName(&'a [u8]),
}

/// The description of a process that has just been forked, or has just executed a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessStart<'a> {
    /// The parent's process id, or `None` if the field is not a number.
    pub parent: Option<i32>,
    /// The name of the process.
    pub name: &'a [u8],
    /// The program's arguments, which may be truncated or missing.
    pub arguments: Fields<'a>,
}

/// The addresses of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses<'a>(&'a [[u8; 8]]);

impl<'a> Addresses<'a> {
    /// Returns the addresses, leaf first.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        self.0.iter().map(|&bytes| u64::from_ne_bytes(bytes))
    }
}

/// An iterator over pairs of a label's address and its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelNames<'a> {
    entries: &'a [u8],
    remaining: u32,
}

impl<'a> Iterator for LabelNames<'a> {
    type Item = (u64, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let (address, rest) = self.entries.split_first_chunk()?;
        let name = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
        self.entries = rest.get(name.len() + 1..)?;
        Some((u64::from_ne_bytes(*address), name))
    }
}

/// An iterator over the fields of a note.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields<'a>(
    /// The remaining fields, each preceded by a separator.
    &'a [u8],
);

impl Fields<'_> {
    /// Whether no field remains.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<Self::Item> {
        let text = self.0.strip_prefix(&[note::SEPARATOR])?;
        let len = text.iter().position(|&byte| byte == note::SEPARATOR).unwrap_or(text.len());
        let (field, rest) = text.split_at_checked(len)?;
        self.0 = rest;
        Some(field)
    }
}

/// Decodes one capture frame from a sampler's ring, in this machine's byte order.
///
/// Returns `None` if `frame` is not exactly one capture frame, if it is too short for what it
/// claims to hold, or if it is not a message of the sampler. A ring's end frame is not a message.
#[inline]
pub fn decode(frame: &[u8]) -> Option<Envelope<'_>> {
    if usize::from(u16::from_ne_bytes(bytes_at(frame, 0)?)) != frame.len() {
        return None;
    }
    let pid = i32::from_ne_bytes(bytes_at(frame, 4)?);
    let time = i64::from_ne_bytes(bytes_at(frame, 8)?);
    let message = match *frame.get(16)? {
        SAMPLE_TYPE => decode_sample(frame),
        MAP_TYPE => decode_mapping(frame),
        JITMAP_TYPE => decode_label_names(frame),
        PROCESS_TYPE => decode_note(frame),
        _ => None,
    }?;
    Some(Envelope { time, pid, message })
}

#[inline]
fn decode_sample(frame: &[u8]) -> Option<Message<'_>> {
    let depth = usize::from(u16::from_ne_bytes(bytes_at(frame, BODY_OFFSET)?));
    let (addresses, _) = frame.get(THREAD_STACK_OFFSET..)?.as_chunks();
    Some(Message::Sample {
        stack: Addresses(addresses.get(..depth)?),
        periods: u16::from_ne_bytes(bytes_at(frame, PERIODS_OFFSET)?),
        is_at_tick: *frame.get(TICK_FLAG_OFFSET)? == 1,
    })
}

fn decode_mapping(frame: &[u8]) -> Option<Message<'_>> {
    let field = |index: usize| bytes_at(frame, BODY_OFFSET + 8 * index).map(u64::from_ne_bytes);
    let path = text_at(frame, MAP_PATH_OFFSET)?;
    Some(Message::Mapping {
        addresses: field(0)?..field(1)?,
        offset: field(2)?,
        inode: field(3)?,
        path,
        build_id: frame.get(MAP_PATH_OFFSET + path.len() + 1..).and_then(decode_build_id),
    })
}

/// Decodes `@`, pairs of hexadecimal digits and a NUL. Anything else after a path is padding.
fn decode_build_id(after_path: &[u8]) -> Option<&str> {
    let digits = CStr::from_bytes_until_nul(after_path).ok()?.to_str().ok()?.strip_prefix('@')?;
    let is_valid = !digits.is_empty()
        && digits.len().is_multiple_of(2)
        && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_valid.then_some(digits)
}

fn decode_label_names(frame: &[u8]) -> Option<Message<'_>> {
    let count = u32::from_ne_bytes(bytes_at(frame, BODY_OFFSET)?);
    let names = LabelNames { entries: frame.get(JITMAP_ENTRIES_OFFSET..)?, remaining: count };
    (names.clone().count() == count as usize).then_some(Message::LabelNames(names))
}

fn decode_note(frame: &[u8]) -> Option<Message<'_>> {
    match text_at(frame, NOTE_TEXT_OFFSET)? {
        // A thread's name is not split, because it may contain the separator.
        [note::THREAD, note::SEPARATOR, name @ ..] => Some(Message::ThreadName(name)),
        [note::EXEC, fields @ ..] => decode_process_start(Fields(fields)).map(Message::Exec),
        [note::FORK, fields @ ..] => decode_process_start(Fields(fields)).map(Message::Fork),
        _ => None,
    }
}

fn decode_process_start(mut fields: Fields<'_>) -> Option<ProcessStart<'_>> {
    let parent = str::from_utf8(fields.next()?).ok().and_then(|digits| digits.parse().ok());
    let name = fields.next()?;
    Some(ProcessStart { parent, name, arguments: fields })
}

#[inline]
fn bytes_at<const SIZE: usize>(frame: &[u8], offset: usize) -> Option<[u8; SIZE]> {
    frame.get(offset..)?.first_chunk().copied()
}

/// Returns the string at `offset`, which ends at a NUL or at the end of the capture frame.
fn text_at(frame: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = frame.get(offset..)?;
    Some(CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes))
}

#[cfg(test)]
#[allow(clippy::panic, clippy::unwrap_used, clippy::indexing_slicing, reason = "tests may panic")]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::{Message, decode};
    use crate::agent;
    use crate::event::{self, Origin, put};

    const ORIGIN: Origin = Origin { time: 1234, pid: 56, tid: 57 };

    /// Puts `payload` at `offset` in a buffer of garbage, and lets `finish` complete the frame.
    fn encode(offset: usize, payload: &[u8], finish: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
        let mut buffer = [0xAA; 256];
        put(&mut buffer, offset, payload);
        let len = finish(&mut buffer);
        buffer[..len].to_vec()
    }

    fn sample_frame() -> Vec<u8> {
        let addresses = [0x1000, event::TRUNCATED].map(u64::to_ne_bytes);
        let mut frame = encode(event::THREAD_STACK_OFFSET, addresses.as_flattened(), |buffer| {
            event::encode_thread_stack(buffer, ORIGIN, None, 2)
        });
        agent::set_weight(&mut frame, 3, true);
        frame
    }

    fn map_frame(build_id: Option<&[u8]>) -> Vec<u8> {
        encode(agent::MAP_PATH_OFFSET, b"/lib", |buffer| {
            agent::finish_map(buffer, ORIGIN, [1, 2, 3, 4], 4, build_id)
        })
    }

    fn label_frame() -> Vec<u8> {
        encode(agent::LABEL_NAME_OFFSET, b"render", |buffer| {
            agent::finish_label_name(buffer, ORIGIN, 99, 6)
        })
    }

    fn note_frame(text: &[u8]) -> Vec<u8> {
        encode(agent::NOTE_TEXT_OFFSET, text, |buffer| {
            agent::finish_note(buffer, ORIGIN, text.len())
        })
    }

    /// Shortens a capture frame, and corrects the length in its header.
    fn shortened(mut frame: Vec<u8>, len: usize) -> Vec<u8> {
        frame.truncate(len);
        put(&mut frame, 0, &(len as u16).to_ne_bytes());
        frame
    }

    fn message(frame: &[u8]) -> Message<'_> {
        let envelope = decode(frame).unwrap();
        assert_eq!((envelope.time, envelope.pid), (ORIGIN.time, ORIGIN.pid));
        envelope.message
    }

    #[test]
    fn a_sample_has_its_stack_and_weight() {
        let frame = sample_frame();
        let Message::Sample { stack, periods: 3, is_at_tick: true } = message(&frame) else {
            panic!("not the sample")
        };
        assert!(stack.iter().eq([0x1000, event::TRUNCATED]));
    }

    #[test]
    fn a_mapping_has_only_a_valid_build_id() {
        let mapping = |build_id| Message::Mapping {
            addresses: 1..2,
            offset: 3,
            inode: 4,
            path: b"/lib",
            build_id,
        };
        let frame = map_frame(Some(&[0xAB, 0x01]));
        assert_eq!(message(&frame), mapping(Some("ab01")));
        assert_eq!(message(&map_frame(None)), mapping(None));

        let digits = agent::MAP_PATH_OFFSET + b"/lib\0@".len();
        assert_eq!(message(&shortened(frame.clone(), digits + 4)), mapping(None));
        for last_digit in [b'g', 0, 0xFF] {
            let mut damaged = frame.clone();
            damaged[digits + 3] = last_digit;
            assert_eq!(message(&damaged), mapping(None));
        }
    }

    #[test]
    fn a_label_has_its_address_and_name() {
        let frame = label_frame();
        let Message::LabelNames(names) = message(&frame) else { panic!("not label names") };
        assert!(names.eq([(99, &b"render"[..])]));
    }

    #[test]
    fn notes_are_split_into_their_fields() {
        let frame = note_frame(b"x\x1F0000000042\x1Fsh\x1F-c\x1F\x1Ftrue");
        let Message::Exec(start) = message(&frame) else { panic!("not an exec") };
        assert_eq!((start.parent, start.name), (Some(42), &b"sh"[..]));
        assert!(start.arguments.eq([&b"-c"[..], b"", b"true"]));

        let frame = note_frame(b"f\x1Fnobody\x1Fsh");
        let Message::Fork(start) = message(&frame) else { panic!("not a fork") };
        assert_eq!(start.parent, None);
        assert!(start.arguments.is_empty());

        assert_eq!(message(&note_frame(b"t\x1Fa\x1Fb")), Message::ThreadName(b"a\x1Fb"));
    }

    #[test]
    fn malformed_notes_are_rejected() {
        for text in ["", "t", "tname", "x", "x\x1F1", "xx\x1F1\x1Fsh", "f\x1F1", "?\x1F1\x1Fsh"] {
            assert_eq!(decode(&note_frame(text.as_bytes())), None, "{text:?}");
        }
    }

    #[test]
    fn a_frame_must_have_the_length_in_its_header() {
        for mut frame in [sample_frame(), map_frame(None), label_frame(), note_frame(b"t\x1Fa")] {
            for len in 0..frame.len() {
                assert_eq!(decode(&frame[..len]), None);
            }
            frame.push(0);
            assert_eq!(decode(&frame), None);
        }
    }

    #[test]
    fn a_frame_must_hold_what_it_claims() {
        let minimum_lengths = [
            (sample_frame(), event::THREAD_STACK_OFFSET + 16),
            (map_frame(None), agent::MAP_PATH_OFFSET),
            (label_frame(), agent::LABEL_NAME_OFFSET + b"render\0".len()),
        ];
        for (frame, minimum) in minimum_lengths {
            for len in 0..=frame.len() {
                assert_eq!(decode(&shortened(frame.clone(), len)).is_some(), len >= minimum);
            }
        }
        let mut frame = label_frame();
        put(&mut frame, agent::BODY_OFFSET, &u32::MAX.to_ne_bytes());
        assert_eq!(decode(&frame), None);
    }

    #[test]
    fn other_frames_are_not_messages() {
        assert_eq!(decode(&encode(0, b"", |buffer| event::encode_end(buffer, ORIGIN))), None);
        let trace =
            encode(0, b"", |buffer| event::encode_thread_stack(buffer, ORIGIN, Some(true), 0));
        assert_eq!(decode(&trace), None);
    }
}
