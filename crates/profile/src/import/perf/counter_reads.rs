//! Reads the counter values that samples carry under `perf record -e EVENT:S`, which the parser misreads.
//!
//! As in perf, such a sample counts for each event of its group whose counter has advanced, with that advance
//! as its period.

use foldhash::HashMap;
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{
    RawEventRecord, ReadFormat, RecordType, SampleFormat,
};

use super::layout::{Bytes, PIPE_HEADER_BYTES, RECORD_HEADER_BYTES, RawFile, header_field};

/// The offset of `read_format` in an attribute, and its flag for a count of lost samples.
const READ_FORMAT_OFFSET: u64 = 32;
const FORMAT_LOST: u64 = 1 << 4;

pub struct CounterReads {
    /// Whether each value is followed by a count of lost samples. The parser drops that flag.
    has_lost_counts: bool,
    /// The attribute and the latest value of each counter, by its id.
    counters: HashMap<u64, (usize, u64)>,
}

/// A sample without its counter values.
pub struct SplitSample {
    pub body: Vec<u8>,
    /// The attribute and the period of each event that the sample counts for.
    pub periods: Vec<(usize, u64)>,
}

/// The offset of the counter values in a sample, or of the call chain if there are none.
pub fn offset(format: SampleFormat) -> u64 {
    use SampleFormat as F;
    let earlier = F::IDENTIFIER
        | F::IP
        | F::TID
        | F::TIME
        | F::ADDR
        | F::ID
        | F::STREAM_ID
        | F::CPU
        | F::PERIOD;
    8 * u64::from((format & earlier).bits().count_ones())
}

impl CounterReads {
    pub fn new(raw: &RawFile, is_pipe: bool, file: &PerfFile) -> Self {
        let first_attribute = if is_pipe {
            Some(PIPE_HEADER_BYTES + RECORD_HEADER_BYTES)
        } else {
            raw.u64(header_field::ATTRIBUTES_SECTION)
        };
        let format =
            first_attribute.and_then(|start| raw.u64(start.checked_add(READ_FORMAT_OFFSET)?));
        let attributes = file.event_attributes().iter().enumerate();
        let counters = attributes
            .flat_map(|(index, attribute)| attribute.ids().iter().map(move |&id| (id, (index, 0))));
        Self {
            has_lost_counts: format.is_some_and(|format| format & FORMAT_LOST != 0),
            counters: counters.collect(),
        }
    }

    pub fn has_values(record: &RawEventRecord<'_>) -> bool {
        record.record_type == RecordType::SAMPLE
            && record.parse_info.sample_format.contains(SampleFormat::READ)
    }

    /// Returns `None` if the sample is too short for its values.
    pub fn split(&mut self, attribute: usize, record: &RawEventRecord<'_>) -> Option<SplitSample> {
        let data = record.data.as_slice();
        let body = Bytes { data: &data, endian: record.parse_info.endian };
        let format = record.parse_info.read_format;
        let start = offset(record.parse_info.sample_format);
        let times = 8 * u64::from(
            (format & (ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING))
                .bits()
                .count_ones(),
        );
        let has_id = format.contains(ReadFormat::ID);
        // The times come before the values of a group, but between a single value and its id.
        let (count, mut position, gap) = if format.contains(ReadFormat::GROUP) {
            (body.u64(start)?, start + 8 + times, 0)
        } else {
            (1, start, times)
        };
        let mut periods = Vec::new();
        for _ in 0..count {
            let value = body.u64(position)?;
            let id = if has_id { body.u64(position + 8 + gap)? } else { 0 };
            let (attribute, latest) = self.counters.entry(id).or_insert((attribute, 0));
            let period = value.wrapping_sub(std::mem::replace(latest, value));
            periods.extend((period > 0).then_some((*attribute, period)));
            position += gap + 8 * (1 + u64::from(has_id) + u64::from(self.has_lost_counts));
        }
        Some(SplitSample {
            body: [data.get(..start as usize)?, data.get(position as usize..)?].concat(),
            periods,
        })
    }
}
