//! Where a writer's bytes go.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use crate::layout::HEADER;

pub(crate) trait Storage: Read + Write + Seek + Send {}
impl<T: Read + Write + Seek + Send> Storage for T {}

pub(crate) enum Sink {
    /// A file or memory, of which `len` bytes are written.
    Storage { storage: Box<dyn Storage>, len: u64 },
    /// Takes each byte once, so the header cannot be brought up to date.
    Stream { stream: Box<dyn Write + Send>, has_header: bool },
}

impl Sink {
    pub(crate) fn memory() -> Self {
        Self::Storage { storage: Box::new(Cursor::new(Vec::new())), len: HEADER as u64 }
    }

    pub(crate) fn stream(stream: impl Write + Send + 'static) -> Self {
        Self::Stream { stream: Box::new(stream), has_header: false }
    }

    /// Empties `file`. One that cannot be rewritten in place is used as a stream.
    pub(crate) fn file(mut file: File, header: &[u8]) -> io::Result<Self> {
        let before = file.metadata()?;
        if !before.is_file() {
            return Ok(Self::stream(file));
        }
        // ext4 writes a file out when it is closed if it was ever emptied, and closing waits for that.
        if before.len() > 0 {
            file.set_len(0)?;
        }
        // Only writing twice tells whether a descriptor is in append mode.
        for _ in 0..2 {
            file.rewind()?;
            file.write_all(header)?;
        }
        if file.metadata()?.len() == HEADER as u64 {
            return Ok(Self::Storage { storage: Box::new(file), len: HEADER as u64 });
        }
        file.set_len(0)?;
        Ok(Self::stream(file))
    }

    /// Writes `frames` out and removes what was written, so a retry goes on where a failure stopped.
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

    /// Brings the header up to date where that is possible.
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
