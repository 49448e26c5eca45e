//! Reads the records of a `perf.data` file in time order, as far as the file is intact.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::{EventRecord, RawData, SampleFormat, SampleRecord};
use linux_perf_data::{Endianness, Feature, PerfFile, PerfFileReader, PerfFileRecord};

use super::counter_reads::CounterReads;
use super::layout::{
    FILE_HEADER_BYTES, PIPE_HEADER_BYTES, RECORD_HEADER_BYTES, RawFile, SECTION_BYTES, feature,
    header_field, record_type,
};
use super::source::Source;
use super::validate;

const ENDS_IN_HEADER: &str = "it ends inside its header";
const DAMAGED_HEADER: &str = "its header is damaged";
const FEATURE_COUNT: u32 = 256;

pub struct PerfData {
    file: RawFile,
    /// The header that the parser gets in place of the file's own, or `None` for a pipe.
    header: Option<[u8; FILE_HEADER_BYTES]>,
    /// The offset of the first record.
    data_start: u64,
    is_truncated: bool,
}

impl PerfData {
    /// The parser trusts the header, and starts by reading the features at the end of the file. So if
    /// those are missing or invalid, it gets a header without them.
    pub fn open(file: File) -> Result<Self> {
        let file = RawFile::new(file)?;
        if file.u64(header_field::HEADER_SIZE).context(ENDS_IN_HEADER)? == PIPE_HEADER_BYTES {
            let is_truncated = end_of_whole_records(&file, PIPE_HEADER_BYTES..file.len) < file.len;
            return Ok(Self { file, header: None, data_start: PIPE_HEADER_BYTES, is_truncated });
        }

        let mut header = file.array(0).context(ENDS_IN_HEADER)?;
        ensure!(
            file.section(header_field::ATTRIBUTES_SECTION).is_some(),
            "it ends before its list of events"
        );
        ensure!(
            !file.has_feature(feature::FOLDER),
            "its samples are in the other files of its folder; give the folder instead"
        );
        let data_start = file.u64(header_field::DATA_SECTION).context(ENDS_IN_HEADER)?;
        let data = file.section(header_field::DATA_SECTION).filter(|data| !data.is_empty());
        let data_end = data.map(|data| data.end);
        let features = data_end.and_then(|end| feature_sections(&file, &header, end));
        let is_truncated = features.is_none();
        if is_truncated {
            let end = end_of_whole_records(&file, data_start..data_end.unwrap_or(file.len));
            repair_header(&mut header, end - data_start, file.endian);
        }

        let event_types_size = file.bytes(&header).u64(header_field::EVENT_TYPES_SECTION + 8);
        ensure!(
            validate::has_valid_events(
                &file,
                &features.unwrap_or_default(),
                event_types_size != Some(0)
            ),
            "{DAMAGED_HEADER}: the list of events is invalid"
        );
        Ok(Self { file, header: Some(header), data_start, is_truncated })
    }

    /// Whether the file lacks its end, as it does if perf was killed.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Visits each record with the index of its attribute and its time. Returns the file's attributes
    /// and features, and a description of the damage if the records ended early.
    pub fn read(
        &self,
        mut visit: impl FnMut(usize, u64, EventRecord<'_>) -> Result<()>,
    ) -> Result<(PerfFile, Option<String>)> {
        let next_record = Cell::new(None);
        let reader = if let Some(header) = &self.header {
            let reader =
                PerfFileReader::parse_file(Source::new(&self.file, Some(header), &next_record));
            next_record.set(Some(self.data_start));
            reader
        } else {
            next_record.set(Some(self.data_start));
            PerfFileReader::parse_pipe(Source::new(&self.file, None, &next_record))
        };
        let PerfFileReader { mut perf_file, mut record_iter } = reader.context(DAMAGED_HEADER)?;
        let mut counter_reads = CounterReads::new(&self.file, self.header.is_none(), &perf_file);
        let damage = loop {
            let (attribute, record) = match record_iter.next_record(&mut perf_file) {
                Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                    (attr_index, record)
                }
                Ok(Some(PerfFileRecord::UserRecord(_))) => continue,
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            };
            let split = match CounterReads::has_values(&record)
                .then(|| counter_reads.split(attribute, &record))
            {
                Some(None) => break Some("a sample is too short for its counter values".into()),
                split => split.flatten(),
            };
            let mut record = record;
            if let Some(split) = &split {
                record.data = RawData::Single(&split.body);
                record.parse_info.sample_format.remove(SampleFormat::READ);
            }
            if let Err(description) = validate::check_record(&record) {
                break Some(description.to_owned());
            }
            let time = record.timestamp().unwrap_or(0);
            match (record.parse(), &split) {
                (Ok(EventRecord::Sample(sample)), Some(split)) => {
                    for &(attribute, period) in &split.periods {
                        visit(
                            attribute,
                            time,
                            EventRecord::Sample(SampleRecord {
                                period: Some(period),
                                ..sample.clone()
                            }),
                        )?;
                    }
                }
                (Ok(parsed), _) => visit(attribute, time, parsed)?,
                (Err(error), _) => break Some(error.to_string()),
            }
        };
        Ok((perf_file, damage))
    }
}

/// Reads the table of features at `offset`. Returns `None` unless all their sections are in the file.
fn feature_sections(
    file: &RawFile,
    header: &[u8],
    mut offset: u64,
) -> Option<Vec<(Feature, Range<u64>)>> {
    let mut sections = Vec::new();
    for number in 0..FEATURE_COUNT {
        let bits =
            file.bytes(header).u64(header_field::FEATURE_BITS + u64::from(number / 64 * 8))?;
        if bits >> (number % 64) & 1 != 0 {
            sections.push((Feature(number), file.section(offset)?));
            offset += SECTION_BYTES;
        }
    }
    Some(sections)
}

/// Sets the size of the data, and removes the features.
fn repair_header(header: &mut [u8; FILE_HEADER_BYTES], data_size: u64, endian: Endianness) {
    let size = match endian {
        Endianness::LittleEndian => data_size.to_le_bytes(),
        Endianness::BigEndian => data_size.to_be_bytes(),
    };
    header[header_field::DATA_SECTION as usize + 8..][..8].copy_from_slice(&size);
    // The event types go too. Without features, the parser would take an old file's events from them.
    header[header_field::EVENT_TYPES_SECTION as usize..].fill(0);
}

/// Returns the end of the last record that lies wholly within `range`.
fn end_of_whole_records(file: &RawFile, range: Range<u64>) -> u64 {
    let mut offset = range.start;
    while let Some(end) = record_end(file, offset).filter(|&end| end <= range.end) {
        offset = end;
    }
    offset
}

pub fn record_end(file: &RawFile, offset: u64) -> Option<u64> {
    let header = file.record_header(offset).filter(|header| header.size >= RECORD_HEADER_BYTES)?;
    // These records are followed by data that their size does not include.
    let trailing_bytes = match header.kind {
        record_type::TRACING_DATA => file.u32(offset + RECORD_HEADER_BYTES)?.into(),
        record_type::AUXTRACE => file.u64(offset + RECORD_HEADER_BYTES)?,
        _ => 0,
    };
    (offset + header.size).checked_add(trailing_bytes)
}
