//! Frames as owned values, so that tests can write them, read them back and compare.

use std::collections::HashMap;
use std::io::Read;

use syscap_format::{
    Body, Bus, Counter, CounterId, CounterValue, Nanos, Pid, RawCounterValue, Reader, Result,
    Severity, Stamp, Tid, Writer,
};

pub type Bytes = Vec<u8>;

#[derive(Clone, Debug, PartialEq)]
pub enum OwnedBody {
    Timestamp,
    Sample(Option<i32>, Vec<u64>),
    Map([u64; 4], Bytes, Option<String>),
    Process(Bytes),
    Fork(i32),
    Exit,
    Jitmap(Vec<(u64, Bytes)>),
    Definitions(Vec<(u32, [Bytes; 3], CounterValue)>),
    Values(Vec<(CounterId, RawCounterValue)>),
    Mark(i64, [Bytes; 3]),
    Metadata(Bytes, Bytes),
    Log(u16, Bytes, Bytes),
    Chunk(Bytes, bool, Bytes),
    Allocation(i32, u64, i64, Vec<u64>),
    Overlay(u8, Bytes, Bytes),
    Trace(i32, bool, Vec<u64>),
    Dbus(Bus, bool, Bytes),
}

pub fn at(time: i64) -> Stamp {
    Stamp::new(Nanos(time), Pid(7))
}

pub fn write(writer: &mut Writer, stamp: Stamp, frame: &OwnedBody) -> Result<()> {
    match frame {
        OwnedBody::Timestamp => writer.timestamp(stamp),
        OwnedBody::Sample(tid, stack) => writer.sample(stamp, Tid(tid.unwrap()), stack),
        &OwnedBody::Map([start, end, offset, inode], ref path, ref id) => {
            writer.map(stamp, start..end, offset, inode, path, id.as_deref())
        }
        OwnedBody::Process(command) => writer.process(stamp, command),
        OwnedBody::Fork(child) => writer.fork(stamp, Pid(*child)),
        OwnedBody::Exit => writer.exit(stamp),
        OwnedBody::Jitmap(_) => unreachable!("the writer makes jitmap frames itself"),
        OwnedBody::Definitions(counters) => {
            let counters = counters.iter().map(|(id, [category, name, description], value)| {
                Counter::new(CounterId(*id), category, name, *value).described(description)
            });
            writer.define_counters(stamp, &counters.collect::<Vec<_>>())
        }
        OwnedBody::Values(values) => writer.set_counters(stamp, values),
        OwnedBody::Mark(duration, [group, name, message]) => {
            writer.mark(stamp, Nanos(*duration), group, name, message)
        }
        OwnedBody::Metadata(id, value) => writer.metadata(stamp, id, value),
        OwnedBody::Log(severity, domain, text) => {
            writer.log(stamp, Severity(*severity), domain, text)
        }
        OwnedBody::Chunk(path, is_last, data) => writer.file_chunk(stamp, path, *is_last, data),
        OwnedBody::Allocation(tid, address, size, stack) => {
            writer.allocation(stamp, Tid(*tid), *address, *size, stack)
        }
        OwnedBody::Overlay(layer, from, to) => writer.overlay(stamp, *layer, from, to),
        OwnedBody::Trace(tid, entering, stack) => writer.trace(stamp, Tid(*tid), *entering, stack),
        OwnedBody::Dbus(bus, too_large, data) => writer.dbus_message(stamp, *bus, *too_large, data),
    }
}

fn to_owned_body(body: Body<'_>) -> OwnedBody {
    let text = |text: syscap_format::Text<'_>| text.as_bytes().to_vec();
    match body {
        Body::Timestamp => OwnedBody::Timestamp,
        Body::Sample { tid, stack, .. } => {
            OwnedBody::Sample(tid.map(|tid| tid.0), stack.iter().collect())
        }
        Body::Map { start, end, offset, inode, path, build_id, .. } => {
            OwnedBody::Map([start, end, offset, inode], text(path), build_id.map(str::to_owned))
        }
        Body::Process { command_line, .. } => OwnedBody::Process(text(command_line)),
        Body::Fork { child, .. } => OwnedBody::Fork(child.0),
        Body::Exit => OwnedBody::Exit,
        Body::Jitmap { names, .. } => {
            OwnedBody::Jitmap(names.map(|(address, name)| (address, text(name))).collect())
        }
        Body::CounterDefinitions { counters, .. } => OwnedBody::Definitions(
            counters
                .map(|c| (c.id.0, [c.category, c.name, c.description].map(text), c.value))
                .collect(),
        ),
        Body::CounterValues { values, .. } => OwnedBody::Values(values.collect()),
        Body::Mark { duration, group, name, message, .. } => {
            OwnedBody::Mark(duration.0, [group, name, message].map(text))
        }
        Body::Metadata { id, value, .. } => OwnedBody::Metadata(text(id), text(value)),
        Body::Log { severity, domain, message, .. } => {
            OwnedBody::Log(severity.0, text(domain), text(message))
        }
        Body::FileChunk { path, is_last, data, .. } => {
            OwnedBody::Chunk(text(path), is_last, data.to_vec())
        }
        Body::Allocation { tid, address, size, stack, .. } => {
            OwnedBody::Allocation(tid.0, address, size, stack.iter().collect())
        }
        Body::Overlay { layer, source, destination, .. } => {
            OwnedBody::Overlay(layer, text(source), text(destination))
        }
        Body::Trace { tid, entering, stack, .. } => {
            OwnedBody::Trace(tid.0, entering, stack.iter().collect())
        }
        Body::DbusMessage { bus, too_large, data, .. } => {
            OwnedBody::Dbus(bus, too_large, data.to_vec())
        }
        other => panic!("the model lacks {other:?}"),
    }
}

pub fn read_all(reader: &mut Reader<impl Read>) -> Vec<(Stamp, OwnedBody)> {
    let mut frames = Vec::new();
    while let Some(frame) = reader.next_frame().unwrap() {
        frames.push((frame.stamp, to_owned_body(frame.body)));
    }
    frames
}

pub fn bodies(reader: &mut Reader<impl Read>) -> Vec<OwnedBody> {
    read_all(reader).into_iter().map(|(_, body)| body).collect()
}

/// Every sample's stack, with jitmap names in place of their addresses.
pub fn named_stacks(frames: &[OwnedBody]) -> Vec<Vec<String>> {
    let mut names = HashMap::new();
    for frame in frames {
        if let OwnedBody::Jitmap(entries) = frame {
            for (address, name) in entries {
                let earlier = names.insert(*address, String::from_utf8_lossy(name).into_owned());
                assert_eq!(earlier, None, "{address:#x} is named twice");
            }
        }
    }
    let name = |address: &u64| names.get(address).cloned().unwrap_or(format!("{address:#x}"));
    let stacks = frames.iter().filter_map(|frame| match frame {
        OwnedBody::Sample(_, stack) => Some(stack.iter().map(name).collect()),
        _ => None,
    });
    stacks.collect()
}

/// A capture that is built byte by byte without the library, to imitate other writers.
pub struct RawCapture {
    pub bytes: Bytes,
    big_endian: bool,
    /// The value of reserved bytes and padding.
    filler: u8,
}

pub enum Field<'a> {
    U16(u16),
    U32(u32),
    U64(u64),
    Raw(&'a [u8]),
    /// A string in a field of this size.
    Fixed(&'a str, usize),
    Reserved(usize),
}

impl RawCapture {
    pub fn new(big_endian: bool, date: &str, times: [u64; 2], filler: u8) -> Self {
        let mut capture = Self { bytes: Vec::new(), big_endian, filler };
        capture.put(&[
            Field::Raw(&[0x5E, 0x97, 0xCA, 0xFD, 1, u8::from(!big_endian), 0, 0]),
            Field::Fixed(date, 64),
            Field::U64(times[0]),
            Field::U64(times[1]),
            Field::Raw(&[0; 168]),
        ]);
        capture
    }

    pub fn frame(&mut self, code: u8, time: u64, body: &[Field<'_>]) -> &mut Self {
        let start = self.bytes.len();
        self.put(&[Field::U16(0), Field::U16(3), Field::U32(7), Field::U64(time)]);
        self.put(&[Field::Raw(&[code]), Field::Reserved(7)]);
        self.put(body);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), self.filler);
        let len = (self.bytes.len() - start) as u16;
        let len = if self.big_endian { len.to_be_bytes() } else { len.to_le_bytes() };
        self.bytes[start..start + 2].copy_from_slice(&len);
        self
    }

    fn put(&mut self, fields: &[Field<'_>]) {
        for field in fields {
            let start = self.bytes.len();
            match *field {
                Field::U16(value) => self.bytes.extend(value.to_le_bytes()),
                Field::U32(value) => self.bytes.extend(value.to_le_bytes()),
                Field::U64(value) => self.bytes.extend(value.to_le_bytes()),
                Field::Raw(bytes) => self.bytes.extend(bytes),
                Field::Fixed(text, size) => {
                    self.bytes.extend(text.bytes().chain([0]));
                    self.bytes.resize(start + size, self.filler);
                }
                Field::Reserved(size) => self.bytes.resize(start + size, self.filler),
            }
            if self.big_endian && matches!(field, Field::U16(_) | Field::U32(_) | Field::U64(_)) {
                self.bytes[start..].reverse();
            }
        }
    }

    pub fn reader(&self) -> Reader<std::io::Cursor<&[u8]>> {
        Reader::new(std::io::Cursor::new(&self.bytes[..])).unwrap()
    }
}
