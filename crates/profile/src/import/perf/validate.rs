//! Checks input before the `linux-perf-data` crate parses it.
//!
//! That crate reserves memory for whatever count the file claims, divides by the size of an attribute,
//! and asserts or overflows on two fields of records. Each check here guards one of those places, and so
//! follows the way in which the crate reads the file. Review them when the crate is updated.

use std::ops::Range;

use linux_perf_data::linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_data::linux_perf_event_reader::{RawEventRecord, RecordType, SampleFormat};
use linux_perf_data::{Feature, PerfFile};

use super::counter_reads;
use super::layout::{Bytes, RECORD_HEADER_BYTES, RawFile, SECTION_BYTES, header_field};

/// The size of the first version of `perf_event_attr`.
const MIN_ATTRIBUTE_BYTES: u64 = 64;
const MAX_BUILD_ID_BYTES: u8 = 20;
/// The offset of the build id's length in the body of an `MMAP2` record.
const BUILD_ID_LEN_OFFSET: usize = 32;

/// Checks the list of events of a file, in the first of its four possible places that the file has.
/// `features` are the sections that the parser will see, and `has_event_types` says whether it will see
/// the section of event types.
pub fn has_valid_events(
    file: &RawFile,
    features: &[(Feature, Range<u64>)],
    has_event_types: bool,
) -> bool {
    let feature = |wanted| features.iter().find(|(feature, _)| *feature == wanted);
    if let Some((_, section)) = feature(Feature::EVENT_DESC) {
        return check_event_descriptions(file, section.clone()).is_some();
    }
    let Some(attribute_size) = file.u64(header_field::ATTRIBUTE_SIZE) else { return false };
    if !(MIN_ATTRIBUTE_BYTES..=file.len).contains(&attribute_size) {
        return false;
    }
    if has_event_types {
        check_attributes_with_ids(file, header_field::EVENT_TYPES_SECTION, attribute_size).is_some()
    } else if feature(Feature::SIMPLEPERF_META_INFO).is_some() {
        let size_without_ids = attribute_size - SECTION_BYTES;
        check_attributes_with_ids(file, header_field::ATTRIBUTES_SECTION, size_without_ids)
            .is_some()
    } else {
        true
    }
}

/// Checks a record that carries a feature in a pipe. `record` includes its header.
pub fn is_valid_feature_record(file: &RawFile, record: Range<u64>) -> bool {
    let body = record.start + RECORD_HEADER_BYTES;
    let feature = file.u64(body).map(|number| Feature(number as u32));
    feature != Some(Feature::EVENT_DESC)
        || check_event_descriptions(file, body + 8..record.end).is_some()
}

/// Checks that every count in an `EVENT_DESC` feature fits the feature's section.
fn check_event_descriptions(file: &RawFile, section: Range<u64>) -> Option<()> {
    let count = file.u32(section.start)?;
    let attribute_size = u64::from(file.u32(section.start + 4)?);
    let mut offset = section.start + 8;
    for _ in 0..count {
        check_attribute(file, offset)?;
        offset += attribute_size;
        let id_count = u64::from(file.u32(offset)?);
        let name_len = u64::from(file.u32(offset + 4)?);
        offset += 8 + name_len + 8 * id_count;
        if offset > section.end {
            return None;
        }
    }
    Some(())
}

/// Checks a section in which each attribute is followed by the place of its ids.
fn check_attributes_with_ids(
    file: &RawFile,
    section_field: u64,
    attribute_size: u64,
) -> Option<()> {
    let section = file.section(section_field)?;
    let entry_size = attribute_size + SECTION_BYTES;
    for index in 0..(section.end - section.start) / entry_size {
        let offset = section.start + index * entry_size;
        check_attribute(file, offset)?;
        file.section(offset + attribute_size)?;
    }
    Some(())
}

/// With a size between those of two versions of the attribute, the parser would lose its place, and
/// read other counts than those that were checked.
fn check_attribute(file: &RawFile, offset: u64) -> Option<()> {
    matches!(file.u32(offset + 4)?, 64 | 72 | 80 | 96 | 104 | 112 | 120 | 128..).then_some(())
}

/// Checks that the command line, if there is one, has room for as many words as it claims.
pub fn has_valid_command_line(file: &PerfFile) -> bool {
    file.feature_section_data(Feature::CMDLINE).is_none_or(|data| {
        let word_count = Bytes { data, endian: file.endian() }.u32(0);
        word_count.is_some_and(|count| count as usize <= data.len() / 4)
    })
}

/// Checks a record of the kernel's. The error describes the damage.
pub fn check_record(record: &RawEventRecord<'_>) -> Result<(), &'static str> {
    let data = record.data.as_slice();
    if record.record_type == RecordType::MMAP2
        && record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
        && data.get(BUILD_ID_LEN_OFFSET).is_some_and(|&len| len > MAX_BUILD_ID_BYTES)
    {
        return Err("a mapping's build id is too long");
    }
    if record.record_type == RecordType::SAMPLE
        && call_chain_len(record, &data).is_some_and(|len| len > data.len() as u64 / 8)
    {
        return Err("a call chain is longer than its sample");
    }
    Ok(())
}

/// The number of addresses in a sample's call chain. Its counter values must have been removed.
fn call_chain_len(record: &RawEventRecord<'_>, data: &[u8]) -> Option<u64> {
    let format = record.parse_info.sample_format;
    if !format.contains(SampleFormat::CALLCHAIN) {
        return None;
    }
    let body = Bytes { data, endian: record.parse_info.endian };
    body.u64(counter_reads::offset(format))
}
