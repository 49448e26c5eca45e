//! The parts of the `perf.data` format that this importer reads without the parser's help.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use linux_perf_data::Endianness;

pub const FILE_HEADER_BYTES: usize = 104;
/// The header of a pipe has only the magic number and its own size.
pub const PIPE_HEADER_BYTES: u64 = 16;

/// The offsets of the header's fields. A section is given by its offset and its size.
pub mod header_field {
    pub const HEADER_SIZE: u64 = 8;
    pub const ATTRIBUTE_SIZE: u64 = 16;
    pub const ATTRIBUTES_SECTION: u64 = 24;
    pub const DATA_SECTION: u64 = 40;
    pub const EVENT_TYPES_SECTION: u64 = 56;
    pub const FEATURE_BITS: u64 = 72;
}

/// The types of the records that perf adds to the kernel's.
pub mod record_type {
    pub const HEADER_ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const HEADER_FEATURE: u32 = 80;
}

/// The numbers of features.
pub mod feature {
    pub const FOLDER: u32 = 24;
    pub const COMPRESSED: u32 = 27;
}

pub const SECTION_BYTES: u64 = 16;
pub const RECORD_HEADER_BYTES: u64 = 8;

/// Bytes with the file's byte order. A read past their end returns `None`.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub data: &'a [u8],
    pub endian: Endianness,
}

impl Bytes<'_> {
    pub fn u16(self, offset: u64) -> Option<u16> {
        self.little_endian(offset).map(u16::from_le_bytes)
    }

    pub fn u32(self, offset: u64) -> Option<u32> {
        self.little_endian(offset).map(u32::from_le_bytes)
    }

    pub fn u64(self, offset: u64) -> Option<u64> {
        self.little_endian(offset).map(u64::from_le_bytes)
    }

    fn little_endian<const N: usize>(self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = *self.data.get(offset.try_into().ok()?..)?.first_chunk()?;
        if self.endian == Endianness::BigEndian {
            bytes.reverse();
        }
        Some(bytes)
    }
}

pub struct RecordHeader {
    pub kind: u32,
    /// The size of the record with its header. Data that follows some types of record is not included.
    pub size: u64,
}

impl RecordHeader {
    pub fn parse(bytes: Bytes<'_>) -> Option<Self> {
        Some(Self { kind: bytes.u32(0)?, size: bytes.u16(6)?.into() })
    }
}

/// A `perf.data` file that can be read at any offset. A read past its end returns `None`.
pub struct RawFile {
    pub file: File,
    pub len: u64,
    pub endian: Endianness,
}

impl RawFile {
    pub fn new(file: File) -> io::Result<Self> {
        let mut raw = Self { len: file.metadata()?.len(), file, endian: Endianness::LittleEndian };
        if raw.array(0) != Some([b'P']) {
            raw.endian = Endianness::BigEndian;
        }
        Ok(raw)
    }

    pub fn bytes<'a>(&self, data: &'a [u8]) -> Bytes<'a> {
        Bytes { data, endian: self.endian }
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    pub fn u32(&self, offset: u64) -> Option<u32> {
        self.bytes(&self.array::<4>(offset)?).u32(0)
    }

    pub fn u64(&self, offset: u64) -> Option<u64> {
        self.bytes(&self.array::<8>(offset)?).u64(0)
    }

    /// The first word of the header's feature bits. A pipe has none.
    pub fn feature_bits(&self) -> u64 {
        self.u64(header_field::FEATURE_BITS).unwrap_or(0)
    }

    pub fn has_feature(&self, number: u32) -> bool {
        self.feature_bits() >> number & 1 != 0
    }

    pub fn record_header(&self, offset: u64) -> Option<RecordHeader> {
        RecordHeader::parse(self.bytes(&self.array::<8>(offset)?))
    }

    /// Reads the offset and the size of a section. Returns `None` unless the section is in the file.
    pub fn section(&self, offset: u64) -> Option<Range<u64>> {
        let start = self.u64(offset)?;
        let end = start.checked_add(self.u64(offset + 8)?)?;
        (end <= self.len).then_some(start..end)
    }
}
