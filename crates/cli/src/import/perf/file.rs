//! Reads the records of a `perf.data` file in time order, as far as it is whole.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};

/// The header's length in a file. That of a pipe has only the magic and its own length.
const HEADER: usize = 104;
const PIPE_HEADER: u64 = 16;
/// Where it has the offset and the length of the attributes, the data and the types of events, and the bits of the features.
const ATTRIBUTES: usize = 24;
const DATA: usize = 40;
const EVENT_TYPES: usize = 56;
const FEATURES: usize = 72;
/// Records that are followed by more bytes than their length says.
const TRACING_DATA: u64 = 66;
const AUXTRACE: u64 = 71;

pub struct PerfData {
    file: File,
    /// In place of the file's own. `None` for a pipe's.
    header: Option<[u8; HEADER]>,
    pub is_cut: bool,
}

impl PerfData {
    /// The reader's crate trusts the header, and reads the features at the file's end first. So
    /// where those are missing or make no sense, it gets a header without them.
    pub fn open(file: File) -> Result<Self> {
        let (mut header, len) = ([0; HEADER], file.metadata()?.len());
        file.read_exact_at(&mut header[..PIPE_HEADER as usize], 0)
            .ok()
            .context("it ends inside its header")?;
        let is_swapped = header[0] != b'P';
        let order = |value: u64| if is_swapped { value.swap_bytes() } else { value };
        let word = |at: u64| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, at).ok().map(|()| order(u64::from_le_bytes(bytes)))
        };
        let whole_records_end = |start: u64, limit: u64| {
            let half = |word: u64| if is_swapped { word >> 32 } else { word & 0xFFFF_FFFF };
            let next = |&at: &u64| {
                let first = word(at)?;
                let own = Some(if is_swapped { first & 0xFFFF } else { first >> 48 })
                    .filter(|&it| it >= 8)?;
                let more = match half(first) {
                    TRACING_DATA => half(word(at + 8)?),
                    AUXTRACE => word(at + 8)?,
                    _ => 0,
                };
                (at + own).checked_add(more).filter(|&end| end <= limit)
            };
            std::iter::successors(Some(start), next).last().unwrap_or(start)
        };
        if word(8) == Some(PIPE_HEADER) {
            let is_cut = whole_records_end(PIPE_HEADER, len) < len;
            return Ok(Self { file, header: None, is_cut });
        }
        file.read_exact_at(&mut header, 0).ok().context("it ends inside its header")?;
        let end_of = |at: u64| word(at)?.checked_add(word(at + 8)?).filter(|&end| end <= len);
        ensure!(end_of(ATTRIBUTES as u64).is_some(), "it ends before its list of events");
        let features: u32 = header[FEATURES..].iter().map(|byte| byte.count_ones()).sum();
        let start = word(DATA as u64).unwrap_or(len);
        let data_end = end_of(DATA as u64).filter(|&end| end > start);
        let is_cut = data_end.is_none_or(|end| {
            (0..u64::from(features)).any(|index| end_of(end + 16 * index).is_none())
        });
        if is_cut {
            let end = whole_records_end(start, data_end.unwrap_or(len));
            header[DATA + 8..DATA + 16].copy_from_slice(&order(end - start).to_le_bytes());
            // Without features, the crate would take an old file's events from its list of their types.
            header[EVENT_TYPES..].fill(0);
        }
        Ok(Self { file, header: Some(header), is_cut })
    }

    /// Shows `visit` each record with the index of its event and its time. Returns the file's other
    /// contents, and why its records ended early.
    pub fn read(
        &self,
        mut visit: impl FnMut(&PerfFile, usize, u64, EventRecord<'_>) -> Result<()>,
    ) -> Result<(PerfFile, Option<String>)> {
        let source = BufReader::with_capacity(256 << 10, Patched { data: self, at: 0 });
        let opened = if self.header.is_some() {
            PerfFileReader::parse_file(source)
        } else {
            PerfFileReader::parse_pipe(source)
        };
        let PerfFileReader { mut perf_file, mut record_iter } =
            opened.context("its header is damaged")?;
        let damage = loop {
            match record_iter.next_record(&mut perf_file) {
                Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                    match record.parse() {
                        Ok(parsed) => {
                            visit(&perf_file, attr_index, record.timestamp().unwrap_or(0), parsed)?
                        }
                        Err(error) => break Some(error.to_string()),
                    }
                }
                Ok(Some(PerfFileRecord::UserRecord(_))) => {}
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            }
        };
        Ok((perf_file, damage))
    }
}

struct Patched<'a> {
    data: &'a PerfData,
    at: u64,
}

impl Read for Patched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match self.data.header.as_ref().filter(|_| self.at < HEADER as u64) {
            Some(header) => (&header[self.at as usize..]).read(buffer)?,
            None => self.data.file.read_at(buffer, self.at)?,
        };
        self.at += len as u64;
        Ok(len)
    }
}

impl Seek for Patched<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(by) => self.at.saturating_add_signed(by),
            SeekFrom::End(by) => self.data.file.metadata()?.len().saturating_add_signed(by),
        };
        Ok(self.at)
    }
}
