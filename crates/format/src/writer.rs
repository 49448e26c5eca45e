//! The writer's destination, its buffer and the ids that it allocates.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::{env, fmt};

use crate::bytes::Bytes;
use crate::layout::{
    ALIGN, FRAME_HEADER_BYTES, JITMAP_ADDRESS_TAG, MAX_COUNTER_ID, MAX_FRAME_BYTES,
};
use crate::sink::{Sink, Storage};
use crate::text::until_nul;
use crate::time_range::TimeRange;
use crate::{
    CounterId, Error, ErrorKind, FrameCounts, FrameKind, Header, Nanos, Pid, Reader, Result, Stamp,
};

const BUFFER_BYTES: usize = 256 << 10;
const TRACE_FD: &str = "SYSPROF_TRACE_FD";

/// Writes a capture, little-endian.
///
/// Frames are buffered until the buffer fills, [`flush`](Self::flush) is called or the writer is
/// dropped. Dropping ignores errors, so flush first.
///
/// A string ends at its first NUL. A string that is too long for a fixed-size field is truncated at
/// a character boundary. A frame that would exceed the format's 65,528 bytes is rejected with
/// [`ErrorKind::TooLarge`]. A call that fails adds no part of its frame.
pub struct Writer {
    sink: Sink,
    buffer: Vec<u8>,
    pub(crate) header: Header,
    pub(crate) times: TimeRange,
    counts: FrameCounts,
    names: HashMap<Box<[u8]>, u64>,
    pub(crate) last_counter_id: u32,
}

impl Writer {
    fn new(header: Header, sink: Sink) -> Self {
        Self {
            sink,
            buffer: Vec::with_capacity(BUFFER_BYTES),
            header,
            times: TimeRange::default(),
            counts: FrameCounts::default(),
            names: HashMap::new(),
            last_counter_id: 0,
        }
    }

    /// Creates or replaces the file at `path`. Only its owner can read it.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_file(create_owner_only(path).map_err(|error| create_failed(path, error))?)
    }

    /// Writes to an open file or descriptor, which is emptied first. A pipe, a socket or a file in
    /// append mode is treated as by [`from_stream`](Self::from_stream).
    pub fn from_file(file: impl Into<File>) -> Result<Self> {
        let header = Header::now();
        let sink = Sink::file(file.into(), &header.encode()).map_err(write_failed)?;
        Ok(Self::new(header, sink))
    }

    /// Writes to the descriptor that a recorder passed in `SYSPROF_TRACE_FD`, or returns `None` if
    /// that is not set. The file is reopened through `/dev/fd`; the descriptor stays open.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(value) = env::var_os(TRACE_FD).filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        let Some(fd) = value.to_str().and_then(|fd| fd.parse::<u32>().ok()).filter(|&fd| fd > 2)
        else {
            let message = format!("{TRACE_FD} is {value:?}, which is not a descriptor above 2");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let file = OpenOptions::new().read(true).write(true).open(format!("/dev/fd/{fd}"));
        let failed = |error| Error::io(format!("cannot open descriptor {fd} ({TRACE_FD})"), error);
        Self::from_file(file.map_err(failed)?).map(Some)
    }

    /// Keeps the capture in memory. Get it with [`to_bytes`](Self::to_bytes),
    /// [`save_as`](Self::save_as) or [`reader`](Self::reader).
    pub fn in_memory() -> Self {
        Self::new(Header::now(), Sink::memory())
    }

    /// Writes to a destination that cannot seek, such as a compressor. The header then has no end
    /// time, and what was written cannot be read back through this writer.
    pub fn from_stream(stream: impl Write + Send + 'static) -> Self {
        Self::new(Header::now(), Sink::stream(stream))
    }

    /// The address that stands for `name` in this capture's stacks. The first call with a name
    /// writes a jitmap frame; later calls return the same address.
    pub fn intern_name(&mut self, name: impl AsRef<[u8]>) -> Result<u64> {
        let name = until_nul(name.as_ref());
        if let Some(&address) = self.names.get(name) {
            return Ok(address);
        }
        let address = JITMAP_ADDRESS_TAG | (self.names.len() as u64 + 1);
        let now = self.times.bounds().map_or(Nanos(0), |(_, last)| last);
        self.jitmap(Stamp::new(now, Pid::NONE), address, name)?;
        self.names.insert(name.into(), address);
        Ok(address)
    }

    /// Adds a frame that is already encoded, little-endian, which costs less than decoding it. Only
    /// its length and its kind are checked, and nothing in it is renumbered.
    #[inline]
    pub fn encoded(&mut self, frame: &[u8]) -> Result<()> {
        let bytes = Bytes { data: frame, big_endian: false };
        let has_valid_len =
            bytes.u16(0).map(usize::from) == Some(frame.len()) && frame.len().is_multiple_of(ALIGN);
        let kind = bytes.u8(16).and_then(FrameKind::from_code).filter(|_| has_valid_len);
        let Some((kind, time)) = kind.zip(bytes.i64(8)) else {
            return Err(Error::new(ErrorKind::InvalidInput, "the bytes are not one frame"));
        };
        let duration = bytes.i64(24).filter(|_| kind == FrameKind::Mark).unwrap_or(0);
        self.make_room(kind, frame.len())?;
        self.times.include(Nanos(time), Nanos(duration));
        self.buffer.extend_from_slice(frame);
        Ok(())
    }

    /// Allocates an id that no counter of this capture has yet.
    pub fn new_counter_id(&mut self) -> Result<CounterId> {
        if self.last_counter_id == MAX_COUNTER_ID {
            return Err(Error::new(ErrorKind::TooLarge, "the capture has no counter id left"));
        }
        self.last_counter_id += 1;
        Ok(CounterId(self.last_counter_id))
    }

    /// The number of frames of each kind that were written so far.
    pub fn counts(&self) -> &FrameCounts {
        &self.counts
    }

    /// Writes out the buffer, and updates the header's time range to cover the frames.
    pub fn flush(&mut self) -> Result<()> {
        self.write_buffer()?;
        self.sink.flush(&self.header.encode()).map_err(write_failed)
    }

    /// A reader over what is written so far.
    pub fn reader(&mut self) -> Result<Reader<impl Read + Seek + '_>> {
        Reader::new(self.contents()?)
    }

    /// A copy of what is written so far.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.contents()?.read_to_end(&mut bytes).map_err(read_back_failed)?;
        Ok(bytes)
    }

    /// Copies what is written so far to `path`, which only its owner can read. The copy replaces an
    /// existing file once it is complete. Later frames still go to the original destination.
    pub fn save_as(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut partial = path.as_os_str().to_owned();
        partial.push(format!(".{}.partial", std::process::id()));
        let mut contents = self.contents()?;
        let mut file = owner_only()
            .create_new(true)
            .open(&partial)
            .map_err(|error| create_failed(path, error))?;
        io::copy(&mut contents, &mut file).and_then(|_| fs::rename(&partial, path)).map_err(
            |error| {
                // A failure to clean up must not hide the original error.
                let _ = fs::remove_file(&partial);
                create_failed(path, error)
            },
        )
    }

    fn contents(&mut self) -> Result<&mut dyn Storage> {
        self.flush()?;
        let no_storage = || Error::new(ErrorKind::Unsupported, "a stream cannot be read back");
        let storage = self.sink.storage().ok_or_else(no_storage)?;
        storage.rewind().map_err(read_back_failed)?;
        Ok(storage)
    }

    fn write_buffer(&mut self) -> Result<()> {
        (self.header.start, self.header.end) = self.times.bounds().unzip();
        if self.sink.storage().is_none() {
            self.header.end = None;
        }
        self.sink.write(&self.header.encode(), &mut self.buffer).map_err(write_failed)
    }

    /// Makes room in the buffer for a frame of `len` bytes, and counts the frame.
    #[inline]
    fn make_room(&mut self, kind: FrameKind, len: usize) -> Result<()> {
        if self.buffer.len() + len > BUFFER_BYTES {
            self.write_buffer()?;
        }
        self.counts.add(kind);
        Ok(())
    }

    /// Adds a frame of at least `len` bytes, zeroed after its header, for the caller to fill in.
    #[inline]
    pub(crate) fn add(&mut self, kind: FrameKind, stamp: Stamp, len: usize) -> Result<&mut [u8]> {
        self.add_with_stack(kind, stamp, len, &[])
    }

    /// Like [`add`](Self::add), with `stack` after the `len` bytes. Stacks are most of a capture,
    /// so their space is not zeroed first.
    #[inline]
    pub(crate) fn add_with_stack(
        &mut self,
        kind: FrameKind,
        stamp: Stamp,
        len: usize,
        stack: &[u64],
    ) -> Result<&mut [u8]> {
        let fields_len = len.next_multiple_of(ALIGN);
        let len = len + 8 * stack.len();
        if len > MAX_FRAME_BYTES {
            return Err(too_large(kind, len));
        }
        let len = len.next_multiple_of(ALIGN);
        self.make_room(kind, len)?;
        self.times.include(stamp.time, Nanos(0));
        let start = self.buffer.len();
        self.buffer.resize(start + fields_len, 0);
        self.buffer.extend(stack.iter().flat_map(|address| address.to_le_bytes()));
        let frame = &mut self.buffer[start..];
        let header = &mut frame[..FRAME_HEADER_BYTES];
        header[..2].copy_from_slice(&(len as u16).to_le_bytes());
        header[2..4].copy_from_slice(&stamp.cpu.to_le_bytes());
        header[4..8].copy_from_slice(&stamp.pid.0.to_le_bytes());
        header[8..16].copy_from_slice(&stamp.time.0.to_le_bytes());
        header[16] = kind as u8;
        Ok(frame)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("counts", &self.counts).finish_non_exhaustive()
    }
}

fn owner_only() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn create_owner_only(path: &Path) -> io::Result<File> {
    let file = owner_only().create(true).truncate(false).open(path)?;
    // An existing file keeps its old mode when it is opened.
    #[cfg(unix)]
    if file.metadata()?.is_file() {
        use std::os::unix::fs::PermissionsExt;
        if file.metadata()?.permissions().mode() & 0o077 != 0 {
            // File systems without modes refuse this, and have nothing to protect.
            let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
        }
    }
    Ok(file)
}

#[cold]
fn too_large(kind: FrameKind, len: usize) -> Error {
    let message =
        format!("a {} frame of {len} bytes exceeds the limit of {MAX_FRAME_BYTES}", kind.name());
    Error::new(ErrorKind::TooLarge, message)
}

fn create_failed(path: &Path, error: io::Error) -> Error {
    Error::io(format!("cannot create {}", path.display()), error)
}

fn write_failed(error: io::Error) -> Error {
    Error::io("cannot write the capture", error)
}

fn read_back_failed(error: io::Error) -> Error {
    Error::io("cannot read the capture back", error)
}
