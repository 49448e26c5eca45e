//! Streams the frames of a capture.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::bytes::Bytes;
use crate::layout::{ALIGN, FRAME_HEADER, HEADER};
use crate::span::Span;
use crate::{Body, Error, Frame, FrameCounts, FrameKind, Header, Nanos, Result, decode};

/// Holds several of the largest frames, and still fits a CPU's second-level cache.
const BUFFER: usize = 256 << 10;

/// Reads a capture of either byte order, one frame at a time, in constant memory.
///
/// A capture whose writer crashed ends in a cut frame or in zeros. The reader returns all that
/// comes before, ends without an error, and says what it met in [`damage`](Self::damage).
pub struct Reader<R> {
    input: Input<R>,
    header: Header,
    has_tids: bool,
    counts: FrameCounts,
    skipped: u64,
    span: Span,
    damage: Option<Damage>,
}

/// Why a capture's frames stopped early. Its `Display` form is a warning for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    offset: u64,
    cause: String,
}

impl Damage {
    /// How many bytes of the capture were whole.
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
        let buffer = vec![0; BUFFER].into();
        let mut input = Input { source, buffer, start: 0, end: 0, offset: 0 };
        input.fill(HEADER).map_err(read_failed)?;
        let header = Header::decode(input.unread())?;
        input.start += HEADER;
        Ok(Self {
            input,
            has_tids: !header.predates_thread_ids(),
            header,
            counts: FrameCounts::default(),
            skipped: 0,
            span: Span::default(),
            damage: None,
        })
    }

    /// The next frame, or `None` at the end. Frames of unknown kinds are passed over.
    ///
    /// Errors of kind `UnexpectedEof` and `InvalidData` from the source, as a decompressor gives on
    /// a cut file, count as [`damage`](Self::damage). Any other is returned.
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
        // Decoded again: a borrow that is returned cannot start inside the loop.
        let bytes = Bytes { data: &self.input.buffer[range], big_endian };
        let frame = decode::frame(kind, bytes, self.has_tids);
        self.counts.add(kind);
        match &frame {
            // Old writers stamped these in microseconds.
            Some(Frame { body: Body::Jitmap { .. }, .. }) | None => {}
            Some(Frame { stamp, body: Body::Mark { duration, .. } }) => {
                self.span.cover(stamp.time, *duration);
            }
            Some(frame) => self.span.cover(frame.stamp.time, Nanos(0)),
        }
        Ok(frame)
    }

    /// Makes sure that the next frame is whole in the buffer, and returns its length.
    #[inline]
    fn buffer_frame(&mut self) -> Result<Option<usize>> {
        match self.next_len() {
            Some(len) if is_frame_len(len) && len <= self.input.unread().len() => Ok(Some(len)),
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
        let filled = self.input.fill(FRAME_HEADER).and_then(|()| match self.next_len() {
            Some(len) if is_frame_len(len) => self.input.fill(len),
            _ => Ok(()),
        });
        let cause = match (filled, self.next_len()) {
            (Err(error), _) if is_damage(&error) => error.to_string(),
            (Err(error), _) => return Err(read_failed(error)),
            _ if self.input.unread().is_empty() => return Ok(None),
            (_, Some(0)) => "zeros follow, as after a crash".to_owned(),
            (_, Some(len)) if !is_frame_len(len) => format!("no frame is {len} bytes long"),
            (_, Some(len)) if len <= self.input.unread().len() => return Ok(Some(len)),
            _ => "its last frame is cut short".to_owned(),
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

    /// The frames returned so far.
    pub fn counts(&self) -> &FrameCounts {
        &self.counts
    }

    /// How many frames were passed over so far, because their kind is unknown or their contents do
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
        let mut span = self.span;
        for time in [self.header.start, self.header.end].into_iter().flatten() {
            span.cover(time, Nanos(0));
        }
        span.range()
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Goes back to the first frame, and forgets the counts.
    pub fn rewind(&mut self) -> Result<()> {
        let input = &mut self.input;
        let past_header = (input.offset + input.end as u64 - HEADER as u64) as i64;
        input.source.seek(SeekFrom::Current(-past_header)).map_err(read_failed)?;
        (input.start, input.end, input.offset) = (0, 0, HEADER as u64);
        (self.counts, self.skipped, self.span, self.damage) = Default::default();
        Ok(())
    }
}

impl<R> fmt::Debug for Reader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("header", &self.header).finish_non_exhaustive()
    }
}

/// A window on the source. `buffer[start..end]` is unread, and `offset` is where the buffer begins.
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
        (self.start, self.end) = (0, self.end - self.start);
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
fn is_frame_len(len: usize) -> bool {
    len >= FRAME_HEADER && len.is_multiple_of(ALIGN)
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData)
}

fn read_failed(error: io::Error) -> Error {
    Error::io("cannot read the capture", error)
}
