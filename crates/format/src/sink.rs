//! The destination of a writer's bytes: a file, memory or a stream.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use crate::layout::HEADER_BYTES;

pub(crate) trait Storage: Read + Write + Seek + Send {}
impl<T: Read + Write + Seek + Send> Storage for T {}

pub(crate) enum Sink {
    /// A file or memory, of which `len` bytes are written.
    Storage { storage: Box<dyn Storage>, len: u64 },
    /// A destination that cannot seek, so its header cannot be updated.
    Stream { stream: Box<dyn Write + Send>, has_header: bool },
}

impl Sink {
    pub(crate) fn memory() -> Self {
        Self::Storage { storage: Box::new(Cursor::new(Vec::new())), len: HEADER_BYTES as u64 }
    }

    pub(crate) fn stream(stream: impl Write + Send + 'static) -> Self {
        Self::Stream { stream: Box::new(stream), has_header: false }
    }

    /// Empties `file`. A file that cannot be rewritten in place is used as a stream.
    pub(crate) fn file(mut file: File, header: &[u8]) -> io::Result<Self> {
        let before = file.metadata()?;
        if !before.is_file() {
            return Ok(Self::stream(file));
        }
        // An empty file is not truncated: ext4 flushes a truncated file on close, which is slow.
        if before.len() > 0 {
            file.set_len(0)?;
        }
        // The header is written twice to detect append mode, in which the file ends up with both.
        for _ in 0..2 {
            file.rewind()?;
            file.write_all(header)?;
        }
        if file.metadata()?.len() == HEADER_BYTES as u64 {
            return Ok(Self::Storage { storage: Box::new(file), len: HEADER_BYTES as u64 });
        }
        file.set_len(0)?;
        Ok(Self::stream(file))
    }

    /// Writes `frames` out and removes the written bytes, so that a retry resumes after them.
    pub(crate) fn write(&mut self, header: &[u8], frames: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Storage { storage, len } => {
                storage.seek(SeekFrom::Start(*len))?;
                let before = frames.len();
                let result = drain(frames, storage);
                *len += (before - frames.len()) as u64;
                result
            }
            Self::Stream { stream, has_header } => {
                if !std::mem::replace(has_header, true) {
                    frames.splice(..0, header.iter().copied());
                }
                drain(frames, stream)
            }
        }
    }

    /// Updates the header of a file or of memory, or flushes a stream.
    pub(crate) fn flush(&mut self, header: &[u8]) -> io::Result<()> {
        match self {
            Self::Storage { storage, .. } => {
                storage.rewind().and_then(|()| storage.write_all(header))
            }
            Self::Stream { stream, .. } => stream.flush(),
        }
    }

    pub(crate) fn storage(&mut self) -> Option<&mut dyn Storage> {
        match self {
            Self::Storage { storage, .. } => Some(storage.as_mut()),
            Self::Stream { .. } => None,
        }
    }
}

fn drain(bytes: &mut Vec<u8>, out: &mut dyn Write) -> io::Result<()> {
    while !bytes.is_empty() {
        match out.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => drop(bytes.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
