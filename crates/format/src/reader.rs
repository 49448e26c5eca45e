//! Streams the frames of a capture.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::bytes::Bytes;
use crate::layout::{ALIGN, FRAME_HEADER_BYTES, HEADER_BYTES};
use crate::time_range::TimeRange;
use crate::{Body, Error, Frame, FrameCounts, FrameKind, Header, Nanos, Result, decode};

/// The buffer holds several of the largest frames, and still fits a CPU's second-level cache.
const BUFFER_BYTES: usize = 256 << 10;

/// Reads a capture of either byte order, one frame at a time, in constant memory.
///
/// A capture whose writer crashed ends in a truncated frame or in zeros. The reader returns every
/// frame before that point, ends without an error, and reports the cause in
/// [`damage`](Self::damage).
pub struct Reader<R> {
    input: Input<R>,
    header: Header,
    has_tids: bool,
    counts: FrameCounts,
    skipped: u64,
    times: TimeRange,
    damage: Option<Damage>,
}

/// Why a capture's frames stopped early. Its `Display` form is a warning for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    offset: u64,
    cause: String,
}

impl Damage {
    /// The number of intact bytes before the damage.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the capture is damaged at byte {}: {}", self.offset, self.cause)
    }
}

impl Reader<File> {
    /// Opens the capture at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |error| Error::io(format!("cannot open {}", path.display()), error);
        Self::new(File::open(path).map_err(failed)?)
    }
}

impl<R: Read> Reader<R> {
    /// Reads the header from `source`, which needs no buffering of its own.
    pub fn new(source: R) -> Result<Self> {
        let buffer = vec![0; BUFFER_BYTES].into();
        let mut input = Input { source, buffer, start: 0, end: 0, offset: 0 };
        input.fill(HEADER_BYTES).map_err(read_failed)?;
        let header = Header::decode(input.unread())?;
        input.start += HEADER_BYTES;
        Ok(Self {
            input,
            has_tids: !header.predates_thread_ids(),
            header,
            counts: FrameCounts::default(),
            skipped: 0,
            times: TimeRange::default(),
            damage: None,
        })
    }

    /// The next frame, or `None` at the end. Frames of unknown kinds are skipped.
    ///
    /// Errors of kind `UnexpectedEof` and `InvalidData` from the source, which a decompressor
    /// returns for a truncated file, count as [`damage`](Self::damage). Other errors are returned.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let big_endian = self.header.big_endian;
        let (kind, range) = loop {
            let Some(len) = self.buffer_frame()? else { return Ok(None) };
            let range = self.input.start..self.input.start + len;
            self.input.start = range.end;
            let bytes = Bytes { data: &self.input.buffer[range.clone()], big_endian };
            match FrameKind::from_code(bytes.data[16]) {
                Some(FrameKind::Timestamp) if decode::is_index(bytes) => {}
                Some(kind) if decode::frame(kind, bytes, false).is_some() => break (kind, range),
                _ => self.skipped += 1,
            }
        };
        // The frame is decoded again, because a borrow that is returned cannot start inside the
        // loop.
        let bytes = Bytes { data: &self.input.buffer[range], big_endian };
        let frame = decode::frame(kind, bytes, self.has_tids);
        self.counts.add(kind);
        match &frame {
            // Old writers stamped jitmap frames in microseconds, so their times are ignored.
            Some(Frame { body: Body::Jitmap { .. }, .. }) | None => {}
            Some(Frame { stamp, body: Body::Mark { duration, .. } }) => {
                self.times.include(stamp.time, *duration);
            }
            Some(frame) => self.times.include(frame.stamp.time, Nanos(0)),
        }
        Ok(frame)
    }

    /// Makes sure that all of the next frame is in the buffer, and returns its length.
    #[inline]
    fn buffer_frame(&mut self) -> Result<Option<usize>> {
        match self.next_len() {
            Some(len) if is_valid_frame_len(len) && len <= self.input.unread().len() => {
                Ok(Some(len))
            }
            _ => self.refill(),
        }
    }

    #[inline]
    fn next_len(&self) -> Option<usize> {
        let bytes = Bytes { data: self.input.unread(), big_endian: self.header.big_endian };
        bytes.u16(0).map(usize::from)
    }

    #[cold]
    fn refill(&mut self) -> Result<Option<usize>> {
        if self.damage.is_some() {
            return Ok(None);
        }
        let filled = self.input.fill(FRAME_HEADER_BYTES).and_then(|()| match self.next_len() {
            Some(len) if is_valid_frame_len(len) => self.input.fill(len),
            _ => Ok(()),
        });
        let cause = match (filled, self.next_len()) {
            (Err(error), _) if is_damage(&error) => error.to_string(),
            (Err(error), _) => return Err(read_failed(error)),
            _ if self.input.unread().is_empty() => return Ok(None),
            (_, Some(0)) => "zeros follow, as after a crash".to_owned(),
            (_, Some(len)) if !is_valid_frame_len(len) => {
                format!("a frame has an invalid length of {len} bytes")
            }
            (_, Some(len)) if len <= self.input.unread().len() => return Ok(Some(len)),
            _ => "its last frame is truncated".to_owned(),
        };
        self.damage = Some(Damage { offset: self.input.offset + self.input.start as u64, cause });
        Ok(None)
    }
}

impl<R> Reader<R> {
    /// The capture's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The number of frames of each kind that were returned so far.
    pub fn counts(&self) -> &FrameCounts {
        &self.counts
    }

    /// How many frames were skipped so far, because their kind is unknown or their contents do
    /// not fit their length.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// What ended the capture early, once [`next_frame`](Self::next_frame) has returned `None`.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.as_ref()
    }

    /// The first and last time in the header and in the frames returned so far.
    pub fn time_range(&self) -> Option<(Nanos, Nanos)> {
        let mut times = self.times;
        for time in [self.header.start, self.header.end].into_iter().flatten() {
            times.include(time, Nanos(0));
        }
        times.bounds()
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Goes back to the first frame, and resets the counts.
    pub fn rewind(&mut self) -> Result<()> {
        let input = &mut self.input;
        let past_header = (input.offset + input.end as u64 - HEADER_BYTES as u64) as i64;
        input.source.seek(SeekFrom::Current(-past_header)).map_err(read_failed)?;
        input.start = 0;
        input.end = 0;
        input.offset = HEADER_BYTES as u64;
        self.counts = FrameCounts::default();
        self.skipped = 0;
        self.times = TimeRange::default();
        self.damage = None;
        Ok(())
    }
}

impl<R> fmt::Debug for Reader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("header", &self.header).finish_non_exhaustive()
    }
}

/// A buffered source. `buffer[start..end]` is unread, and `buffer[0]` is at `offset` in the source.
struct Input<R> {
    source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    offset: u64,
}

impl<R: Read> Input<R> {
    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads until `len` bytes are unread, or the source ends.
    fn fill(&mut self, len: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.offset += self.start as u64;
        self.end -= self.start;
        self.start = 0;
        while self.end < len {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(read) => self.end += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[inline]
fn is_valid_frame_len(len: usize) -> bool {
    len >= FRAME_HEADER_BYTES && len.is_multiple_of(ALIGN)
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData)
}

fn read_failed(error: io::Error) -> Error {
    Error::io("cannot read the capture", error)
}
