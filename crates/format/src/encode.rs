//! The writer's method for each kind of frame. Offsets count from the start of the frame.

use std::io::Read;
use std::ops::Range;

use crate::layout::{
    COUNTER_BYTES, COUNTER_CATEGORY_BYTES, COUNTER_DESCRIPTION_BYTES, COUNTER_GROUP_BYTES,
    COUNTER_NAME_BYTES, COUNTERS_PER_GROUP, FILE_PATH_BYTES, FRAME_HEADER_BYTES, LOG_DOMAIN_BYTES,
    MARK_GROUP_BYTES, MARK_NAME_BYTES, MAX_COUNTER_ID, MAX_FILE_CHUNK_BYTES, METADATA_ID_BYTES,
};
use crate::text::{truncate, until_nul};
use crate::{
    Bus, Counter, CounterId, CounterValue, Error, ErrorKind, FrameKind, Nanos, Pid,
    RawCounterValue, Result, Severity, Stamp, Tid, Writer, decode,
};

// The casts to `u16` cannot overflow, because `add` rejects any frame that is large enough for
// that.
impl Writer {
    /// Adds a point in time. The header's time range grows to include it.
    pub fn timestamp(&mut self, stamp: Stamp) -> Result<()> {
        self.add(FrameKind::Timestamp, stamp, FRAME_HEADER_BYTES).map(drop)
    }

    /// Adds a thread's stack, leaf first, of at most 8,187 addresses.
    #[inline]
    pub fn sample(&mut self, stamp: Stamp, tid: Tid, stack: &[u64]) -> Result<()> {
        self.add_thread_stack(FrameKind::Sample, stamp, tid, stack).map(drop)
    }

    /// Records that a thread entered or left the function at the top of `stack`.
    pub fn trace(&mut self, stamp: Stamp, tid: Tid, entering: bool, stack: &[u64]) -> Result<()> {
        self.add_thread_stack(FrameKind::Trace, stamp, tid, stack)?[26] = entering.into();
        Ok(())
    }

    #[inline]
    fn add_thread_stack(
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

    /// Adds an allocation of `size` bytes at `address`. A size of 0 records that the block was
    /// freed.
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

    /// Records the command line of the stamp's process.
    pub fn process(&mut self, stamp: Stamp, command_line: impl AsRef<[u8]>) -> Result<()> {
        self.add_with_text(FrameKind::Process, stamp, 24, command_line.as_ref()).map(drop)
    }

    /// Records that the stamp's process forked `child`.
    pub fn fork(&mut self, stamp: Stamp, child: Pid) -> Result<()> {
        put(self.add(FrameKind::Fork, stamp, 28)?, 24, &child.0.to_le_bytes());
        Ok(())
    }

    /// Records that the stamp's process exited.
    pub fn exit(&mut self, stamp: Stamp) -> Result<()> {
        self.add(FrameKind::Exit, stamp, FRAME_HEADER_BYTES).map(drop)
    }

    pub(crate) fn jitmap(&mut self, stamp: Stamp, address: u64, name: &[u8]) -> Result<()> {
        let frame = self.add_with_text(FrameKind::Jitmap, stamp, 36, name)?;
        put(frame, 24, &1u32.to_le_bytes());
        put(frame, 28, &address.to_le_bytes());
        Ok(())
    }

    /// Defines up to 511 counters.
    pub fn define_counters(&mut self, stamp: Stamp, counters: &[Counter<'_>]) -> Result<()> {
        for counter in counters {
            check_counter_id(counter.id)?;
        }
        let frame =
            self.add(FrameKind::CounterDefinitions, stamp, 32 + COUNTER_BYTES * counters.len())?;
        put(frame, 24, &(counters.len() as u16).to_le_bytes());
        for (entry, counter) in frame[32..].chunks_exact_mut(COUNTER_BYTES).zip(counters) {
            let is_float = matches!(counter.value, CounterValue::Float(_));
            put_fixed_text(entry, 0, COUNTER_CATEGORY_BYTES, counter.category.0);
            put_fixed_text(entry, 32, COUNTER_NAME_BYTES, counter.name.0);
            put_fixed_text(entry, 64, COUNTER_DESCRIPTION_BYTES, counter.description.0);
            put(entry, 116, &(counter.id.0 | u32::from(is_float) << 24).to_le_bytes());
            put_words(entry, 120, &[RawCounterValue::from(counter.value).0]);
        }
        self.last_counter_id =
            counters.iter().map(|new| new.id.0).fold(self.last_counter_id, u32::max);
        Ok(())
    }

    /// Sets up to 5,456 counters, each to a value of the type that it was defined with.
    pub fn set_counters(
        &mut self,
        stamp: Stamp,
        values: &[(CounterId, RawCounterValue)],
    ) -> Result<()> {
        for &(id, _) in values {
            check_counter_id(id)?;
        }
        let groups = values.chunks(COUNTERS_PER_GROUP);
        let frame =
            self.add(FrameKind::CounterValues, stamp, 32 + COUNTER_GROUP_BYTES * groups.len())?;
        put(frame, 24, &(groups.len() as u16).to_le_bytes());
        for (entry, group) in frame[32..].chunks_exact_mut(COUNTER_GROUP_BYTES).zip(groups) {
            for (slot, (id, value)) in group.iter().enumerate() {
                put(entry, 4 * slot, &id.0.to_le_bytes());
                put_words(entry, 32 + 8 * slot, &[value.0]);
            }
        }
        Ok(())
    }

    /// Adds a span of time that starts at the stamp. The group is truncated to 23 bytes, and the
    /// name to 39.
    pub fn mark(
        &mut self,
        stamp: Stamp,
        duration: Nanos,
        group: impl AsRef<[u8]>,
        name: impl AsRef<[u8]>,
        message: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.add_with_text(FrameKind::Mark, stamp, 96, message.as_ref())?;
        put(frame, 24, &duration.0.to_le_bytes());
        put_fixed_text(frame, 32, MARK_GROUP_BYTES, group.as_ref());
        put_fixed_text(frame, 56, MARK_NAME_BYTES, name.as_ref());
        self.times.include(stamp.time, duration);
        Ok(())
    }

    /// Adds a key and a value that describe the capture. The id is truncated to 39 bytes.
    pub fn metadata(
        &mut self,
        stamp: Stamp,
        id: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.add_with_text(FrameKind::Metadata, stamp, 64, value.as_ref())?;
        put_fixed_text(frame, 24, METADATA_ID_BYTES, id.as_ref());
        Ok(())
    }

    /// Adds a log message. The domain is truncated to 31 bytes.
    pub fn log(
        &mut self,
        stamp: Stamp,
        severity: Severity,
        domain: impl AsRef<[u8]>,
        message: impl AsRef<[u8]>,
    ) -> Result<()> {
        let frame = self.add_with_text(FrameKind::Log, stamp, 64, message.as_ref())?;
        put(frame, 24, &severity.0.to_le_bytes());
        put_fixed_text(frame, 32, LOG_DOMAIN_BYTES, domain.as_ref());
        Ok(())
    }

    /// Embeds all of `contents` under the name `path`, which is truncated to 255 bytes. After a
    /// failure, the chunks that were already written remain, and none is marked as the last.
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
            (&mut contents)
                .take(MAX_FILE_CHUNK_BYTES as u64)
                .read_to_end(&mut chunk)
                .map_err(failed)?;
            let is_last = chunk.len() < MAX_FILE_CHUNK_BYTES;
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
        put_fixed_text(frame, 28, FILE_PATH_BYTES, path.as_ref());
        put(frame, 284, data);
        Ok(())
    }

    /// Records that the process sees the host's folder `source` at `destination`.
    pub fn overlay(
        &mut self,
        stamp: Stamp,
        layer: u8,
        source: impl AsRef<[u8]>,
        destination: impl AsRef<[u8]>,
    ) -> Result<()> {
        let source = until_nul(source.as_ref());
        let destination = until_nul(destination.as_ref());
        let after_source = 32 + source.len() + 1;
        let frame = self.add_with_text(FrameKind::Overlay, stamp, after_source, destination)?;
        frame[24] = layer;
        put(frame, 28, &(source.len() as u16).to_le_bytes());
        put(frame, 30, &(destination.len() as u16).to_le_bytes());
        put(frame, 32, source);
        Ok(())
    }

    /// Adds a D-Bus message. If the message is too large, set `too_large` and pass empty `data`.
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

    /// Adds a frame whose last field, at `at`, is a NUL-terminated string of any length.
    #[inline]
    fn add_with_text(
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
fn put_fixed_text(frame: &mut [u8], at: usize, size: usize, text: &[u8]) {
    put(frame, at, truncate(text, size - 1));
}

#[inline]
fn put_words(frame: &mut [u8], at: usize, words: &[u64]) {
    for (slot, word) in frame[at..].as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
}
