//! The writer's method for each kind of frame. Offsets count from the start of the frame.

use std::io::Read;
use std::ops::Range;

use crate::layout::{
    COUNTER, COUNTER_CATEGORY, COUNTER_DESCRIPTION, COUNTER_GROUP, COUNTER_NAME,
    COUNTERS_PER_GROUP, FILE_PATH, FRAME_HEADER, LOG_DOMAIN, MARK_GROUP, MARK_NAME, MAX_COUNTER_ID,
    MAX_FILE_CHUNK, METADATA_ID,
};
use crate::text::{cut, until_nul};
use crate::{
    Bus, Counter, CounterId, CounterValue, Error, ErrorKind, FrameKind, Nanos, Pid,
    RawCounterValue, Result, Severity, Stamp, Tid, Writer, decode,
};

// `add` has refused every frame whose counts would not fit their 16 bits.
impl Writer {
    /// Adds a point in time. It also stretches the header's times to cover it.
    pub fn timestamp(&mut self, stamp: Stamp) -> Result<()> {
        self.add(FrameKind::Timestamp, stamp, FRAME_HEADER).map(drop)
    }

    /// Adds a thread's stack, leaf first, of at most 8,187 addresses.
    #[inline]
    pub fn sample(&mut self, stamp: Stamp, tid: Tid, stack: &[u64]) -> Result<()> {
        self.thread_stack(FrameKind::Sample, stamp, tid, stack).map(drop)
    }

    /// Adds a thread's entering or leaving the function at the top of `stack`.
    pub fn trace(&mut self, stamp: Stamp, tid: Tid, entering: bool, stack: &[u64]) -> Result<()> {
        self.thread_stack(FrameKind::Trace, stamp, tid, stack)?[26] = entering.into();
        Ok(())
    }

    #[inline]
    fn thread_stack(
        &mut self,
        kind: FrameKind,
        stamp: Stamp,
        tid: Tid,
        stack: &[u64],
    ) -> Result<&mut [u8]> {
        let frame = self.add_with_stack(kind, stamp, 32, stack)?;
        put(frame, 24, &(stack.len() as u16).to_le_bytes());
        put(frame, 28, &tid.0.to_le_bytes());

        Ok(frame)
    }

    /// Adds an allocation of `size` bytes at `address`, or with a size of 0 its release.
    pub fn allocation(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        address: u64,
        size: i64,
        stack: &[u64],
    ) -> Result<()> {
        let frame = self.add_with_stack(FrameKind::Allocation, stamp, 48, stack)?;
        put_words(frame, 24, &[address, size as u64]);
        put(frame, 40, &tid.0.to_le_bytes());
        put(frame, 44, &(stack.len() as u16).to_le_bytes());

        Ok(())
    }

    /// Adds a mapping of `path`, from `offset` on, at `addresses`. A build id is in hexadecimal.
    pub fn map(
        &mut self,
        stamp: Stamp,
        addresses: Range<u64>,
        offset: u64,
        inode: u64,
        path: impl AsRef<[u8]>,
        build_id: Option<&str>,
    ) -> Result<()> {
        if let Some(id) = build_id.filter(|id| !decode::is_build_id(id.as_bytes())) {
            let message = format!("the build id {id:?} is not pairs of hexadecimal digits");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let path = until_nul(path.as_ref());
        let after_path = 56 + path.len() + 1;
        let len = after_path + build_id.map_or(0, |id| id.len() + 2);
        let frame = self.add(FrameKind::Map, stamp, len)?;
        put_words(frame, 24, &[addresses.start, addresses.end, offset, inode]);
        put(frame, 56, path);
        if let Some(id) = build_id {
            frame[after_path] = b'@';
            put(frame, after_path + 1, id.as_bytes());
        }
        Ok(())
    }

    /// Names the stamp's process.
    pub fn process(&mut self, stamp: Stamp, command_line: impl AsRef<[u8]>) -> Result<()> {
        self.ending_in_text(FrameKind::Process, stamp, 24, command_line.as_ref()).map(drop)
    }

    /// Says that the stamp's process made `child`.
    pub fn fork(&mut self, stamp: Stamp, child: Pid) -> Result<()> {
        put(self.add(FrameKind::Fork, stamp, 28)?, 24, &child.0.to_le_bytes());
        Ok(())
    }

    /// Says that the stamp's process ended.
    pub fn exit(&mut self, stamp: Stamp) -> Result<()> {
        self.add(FrameKind::Exit, stamp, FRAME_HEADER).map(drop)
    }

    pub(crate) fn jitmap(&mut self, stamp: Stamp, address: u64, name: &[u8]) -> Result<()> {
        let frame = self.ending_in_text(FrameKind::Jitmap, stamp, 36, name)?;
        put(frame, 24, &1u32.to_le_bytes());
        put(frame, 28, &address.to_le_bytes());
        Ok(())
    }

    /// Defines up to 511 counters.
    pub fn define_counters(&mut self, stamp: Stamp, counters: &[Counter<'_>]) -> Result<()> {
        counters.iter().try_for_each(|counter| check_counter_id(counter.id))?;
        let frame =
            self.add(FrameKind::CounterDefinitions, stamp, 32 + COUNTER * counters.len())?;
        put(frame, 24, &(counters.len() as u16).to_le_bytes());
        for (entry, counter) in frame[32..].chunks_exact_mut(COUNTER).zip(counters) {
            let is_float = matches!(counter.value, CounterValue::Float(_));
            put_field(entry, 0, COUNTER_CATEGORY, counter.category.0);
            put_field(entry, 32, COUNTER_NAME, counter.name.0);
            put_field(entry, 64, COUNTER_DESCRIPTION, counter.description.0);
            put(entry, 116, &(counter.id.0 | u32::from(is_float) << 24).to_le_bytes());
            put_words(entry, 120, &[RawCounterValue::from(counter.value).0]);
        }
        self.last_counter = counters.iter().map(|new| new.id.0).fold(self.last_counter, u32::max);
        Ok(())
    }

    /// Sets up to 5,456 counters, each to a value of the type that it was defined with.
    pub fn set_counters(
        &mut self,
        stamp: Stamp,
        values: &[(CounterId, RawCounterValue)],
    ) -> Result<()> {
        values.iter().try_for_each(|&(id, _)| check_counter_id(id))?;
        let groups = values.chunks(COUNTERS_PER_GROUP);
        let frame = self.add(FrameKind::CounterValues, stamp, 32 + COUNTER_GROUP * groups.len())?;
        put(frame, 24, &(groups.len() as u16).to_le_bytes());
        for (entry, group) in frame[32..].chunks_exact_mut(COUNTER_GROUP).zip(groups) {
            for (slot, (id, value)) in group.iter().enumerate() {
                put(entry, 4 * slot, &id.0.to_le_bytes());
                put_words(entry, 32 + 8 * slot, &[value.0]);
            }
        }
        Ok(())
    }

    /// Adds a span of time that starts at the stamp. The group keeps 23 bytes and the name 39.
    pub fn mark(
        &mut self,
        stamp: Stamp,
        duration: Nanos,
        group: impl AsRef<[u8]>,
        name: impl AsRef<[u8]>,
        message: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.ending_in_text(FrameKind::Mark, stamp, 96, message.as_ref())?;
        put(frame, 24, &duration.0.to_le_bytes());
        put_field(frame, 32, MARK_GROUP, group.as_ref());
        put_field(frame, 56, MARK_NAME, name.as_ref());
        self.span.cover(stamp.time, duration);
        Ok(())
    }

    /// Adds a fact about the capture. The id keeps 39 bytes.
    pub fn metadata(
        &mut self,
        stamp: Stamp,
        id: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.ending_in_text(FrameKind::Metadata, stamp, 64, value.as_ref())?;
        put_field(frame, 24, METADATA_ID, id.as_ref());
        Ok(())
    }

    /// Adds a log message. The domain keeps 31 bytes.
    pub fn log(
        &mut self,
        stamp: Stamp,
        severity: Severity,
        domain: impl AsRef<[u8]>,
        message: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.ending_in_text(FrameKind::Log, stamp, 64, message.as_ref())?;
        put(frame, 24, &severity.0.to_le_bytes());
        put_field(frame, 32, LOG_DOMAIN, domain.as_ref());
        Ok(())
    }

    /// Embeds all of `contents` under the name `path`, which keeps 255 bytes. If this fails part of
    /// the way, the chunks that were written stay, without a last one.
    pub fn file(
        &mut self,
        stamp: Stamp,
        path: impl AsRef<[u8]>,
        mut contents: impl Read,
    ) -> Result<()> {
        let path = path.as_ref();
        let failed = |error| Error::io(format!("cannot embed {}", path.escape_ascii()), error);
        let mut chunk = Vec::new();
        loop {
            chunk.clear();
            (&mut contents).take(MAX_FILE_CHUNK as u64).read_to_end(&mut chunk).map_err(failed)?;
            let is_last = chunk.len() < MAX_FILE_CHUNK;
            self.file_chunk(stamp, path, is_last, &chunk)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Adds up to 65,244 bytes of an embedded file.
    pub fn file_chunk(
        &mut self,
        stamp: Stamp,
        path: impl AsRef<[u8]>,
        is_last: bool,
        data: &[u8],
    ) -> Result<()> {
        let frame = self.add(FrameKind::FileChunk, stamp, 284 + data.len())?;
        frame[24] = is_last.into();
        put(frame, 26, &(data.len() as u16).to_le_bytes());
        put_field(frame, 28, FILE_PATH, path.as_ref());
        put(frame, 284, data);
        Ok(())
    }

    /// Says that the process sees the host's folder `source` at `destination`.
    pub fn overlay(
        &mut self,
        stamp: Stamp,
        layer: u8,
        source: impl AsRef<[u8]>,
        destination: impl AsRef<[u8]>,
    ) -> Result<()> {
        let (source, destination) = (until_nul(source.as_ref()), until_nul(destination.as_ref()));
        let after_source = 32 + source.len() + 1;
        let frame = self.ending_in_text(FrameKind::Overlay, stamp, after_source, destination)?;
        frame[24] = layer;
        put(frame, 28, &(source.len() as u16).to_le_bytes());
        put(frame, 30, &(destination.len() as u16).to_le_bytes());
        put(frame, 32, source);
        Ok(())
    }

    /// Adds a D-Bus message. For one that is too large, set `too_large` and leave `data` out.
    pub fn dbus_message(
        &mut self,
        stamp: Stamp,
        bus: Bus,
        too_large: bool,
        data: &[u8],
    ) -> Result<()> {
        let frame = self.add(FrameKind::DbusMessage, stamp, 28 + data.len())?;
        frame[24] = bus as u8 | u8::from(too_large) << 2;
        put(frame, 26, &(data.len() as u16).to_le_bytes());
        put(frame, 28, data);
        Ok(())
    }

    /// Adds a frame whose last field, at `at`, is a string that runs on.
    #[inline]
    fn ending_in_text(
        &mut self,
        kind: FrameKind,
        stamp: Stamp,
        at: usize,
        text: &[u8],
    ) -> Result<&mut [u8]> {
        let text = until_nul(text);
        let frame = self.add(kind, stamp, at + text.len() + 1)?;
        put(frame, at, text);
        Ok(frame)
    }
}

fn check_counter_id(CounterId(id): CounterId) -> Result<()> {
    if (1..=MAX_COUNTER_ID).contains(&id) {
        return Ok(());
    }
    let message = format!("the counter id {id} is not between 1 and {MAX_COUNTER_ID}");
    Err(Error::new(ErrorKind::InvalidInput, message))
}

#[inline]
fn put(frame: &mut [u8], at: usize, bytes: &[u8]) {
    frame[at..at + bytes.len()].copy_from_slice(bytes);
}

#[inline]
fn put_field(frame: &mut [u8], at: usize, size: usize, text: &[u8]) {
    put(frame, at, cut(text, size - 1));
}

#[inline]
fn put_words(frame: &mut [u8], at: usize, words: &[u64]) {
    for (slot, word) in frame[at..].as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
}
