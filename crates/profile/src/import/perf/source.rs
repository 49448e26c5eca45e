//! The stream from which the parser reads a `perf.data` file.
//!
//! The stream can substitute a repaired header. It also checks each record as the parser reaches it,
//! which spares a separate pass over the file.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::layout::{RECORD_HEADER_BYTES, RawFile, RecordHeader, record_type};
use super::validate;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Source<'a> {
    reader: BufReader<PatchedFile<'a>>,
    file: &'a RawFile,
    position: u64,
    /// The offset of the next record, or `None` while the parser is not reading records. The parser
    /// owns the stream, so the caller shares this cell to say where the records start.
    next_record: &'a Cell<Option<u64>>,
    /// Whether the parser is still reading the attributes and features at the start of a pipe.
    is_in_pipe_header: bool,
}

impl<'a> Source<'a> {
    /// `header` replaces the start of the file. It is `None` for a pipe.
    pub fn new(
        file: &'a RawFile,
        header: Option<&'a [u8]>,
        next_record: &'a Cell<Option<u64>>,
    ) -> Self {
        let patched = PatchedFile { file, header: header.unwrap_or_default(), position: 0 };
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, patched),
            file,
            position: 0,
            next_record,
            is_in_pipe_header: header.is_none(),
        }
    }

    /// Checks the record at the current position, and notes where the parser will look for the next.
    fn check_record(&mut self) -> io::Result<()> {
        let start = self.position;
        let buffered = RecordHeader::parse(self.file.bytes(self.reader.buffer()));
        // The parser itself notices the end of the file.
        let Some(header) = buffered.or_else(|| self.file.record_header(start)) else {
            return Ok(());
        };
        let mut end = start + header.size;
        if self.is_in_pipe_header {
            self.is_in_pipe_header =
                matches!(header.kind, record_type::HEADER_ATTR | record_type::HEADER_FEATURE);
            if header.kind == record_type::HEADER_FEATURE
                && !validate::is_valid_feature_record(self.file, start..end)
            {
                return Err(damage("the list of events is invalid"));
            }
        } else if header.kind == record_type::FINISHED_ROUND {
            end = start + RECORD_HEADER_BYTES;
        } else if header.kind == record_type::AUXTRACE {
            // The parser allocates a buffer for the trace before it reads any of it.
            let trace_bytes = self.file.u64(start + RECORD_HEADER_BYTES).unwrap_or(0);
            end = end.saturating_add(trace_bytes);
            if end > self.file.len {
                return Err(damage("a hardware trace runs past the end of the file"));
            }
        }
        self.next_record.set(Some(end));
        Ok(())
    }
}

fn damage(description: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, description)
}

impl Read for Source<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.next_record.get() == Some(self.position) {
            self.check_record()?;
        }
        let len = self.reader.read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Source<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.position = self.reader.seek(target)?;
        Ok(self.position)
    }
}

/// A file whose first bytes are replaced by `header`.
struct PatchedFile<'a> {
    file: &'a RawFile,
    header: &'a [u8],
    position: u64,
}

impl Read for PatchedFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = if self.position < self.header.len() as u64 {
            (&self.header[self.position as usize..]).read(buffer)?
        } else {
            self.file.file.read_at(buffer, self.position)?
        };
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for PatchedFile<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.position = match target {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
            SeekFrom::End(distance) => self.file.len.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}
