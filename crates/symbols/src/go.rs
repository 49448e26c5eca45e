//! Reads `.gopclntab`, Go's own table of functions, lines and frame sizes. Stripping leaves it in
//! place.

use std::ops::Range;

use object::{Object, ObjectSection};
use syscap_base::varint;

use crate::image::Image;

/// The first bytes of the table in Go 1.18, and in 1.20 and later, on a 64-bit little-endian machine.
const STARTS: [&[u8]; 2] = [b"\xF0\xFF\xFF\xFF\0\0", b"\xF1\xFF\xFF\xFF\0\0"];

/// The offsets of fields in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const UNIT: usize = 32;

/// The position of the table in its file.
#[derive(Clone)]
pub struct Location {
    bytes: Range<usize>,
    text: u64,
}

pub struct Table<'a> {
    bytes: &'a [u8],
    /// The address that the functions' offsets count from.
    text: u64,
}

impl Location {
    pub fn find(elf: &object::File<'_>) -> Option<Self> {
        let section = elf
            .section_by_name(".gopclntab")
            .or_else(|| elf.section_by_name(".data.rel.ro.gopclntab"))?;
        let ((start, len), bytes) = (section.file_range()?, section.data().ok()?);
        STARTS
            .iter()
            .any(|known| bytes.starts_with(known) && bytes.get(7) == Some(&8))
            .then_some(())?;
        // In a position-independent program this field is 0 until the loader relocates it.
        let given = Table { bytes, text: 0 }.header(2).filter(|&text| text != 0);
        let text = given
            .map(|text| text as u64)
            .or_else(|| Some(elf.section_by_name(".text")?.address()))?;
        Some(Self { bytes: start as usize..(start + len) as usize, text })
    }

    pub fn table<'a>(&self, image: &'a Image) -> Table<'a> {
        Table { bytes: image.bytes().get(self.bytes.clone()).unwrap_or_default(), text: self.text }
    }
}

impl<'a> Table<'a> {
    /// Reads a word of the header. The words are two counts, the address of the text, and then the
    /// offsets of the names, compilation units, files, value tables and functions.
    fn header(&self, index: usize) -> Option<usize> {
        u64::from_le_bytes(*self.bytes.get(8 + 8 * index..)?.first_chunk()?).try_into().ok()
    }

    fn part(&self, index: usize, offset: usize) -> Option<&'a [u8]> {
        self.bytes.get(self.header(index)?..)?.get(offset..)
    }

    fn number(bytes: &[u8], at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    }

    fn text(bytes: &[u8]) -> Option<&[u8]> {
        bytes.split(|&byte| byte == 0).next()
    }

    /// Returns the start and the record of the function that contains `address`.
    fn function(&self, address: u64) -> Option<(u64, &'a [u8])> {
        let offset = usize::try_from(address.checked_sub(self.text)?).ok()?;
        // The list has one more entry, for the last function's end.
        let list: &[[u8; 8]] = self.part(7, 0)?.as_chunks().0.get(..=self.header(0)?)?;
        let after = list.partition_point(|entry| Self::number(entry, 0) <= Some(offset));
        let entry = list.get(after.checked_sub(1)?).filter(|_| after < list.len())?;
        Some((self.text + Self::number(entry, 0)? as u64, self.part(7, Self::number(entry, 4)?)?))
    }

    /// Looks up `address` in one of the function's value tables. Such a table lists changes of the
    /// value, each with the length of the code to which the new value applies.
    fn value(&self, address: u64, table: usize) -> Option<i64> {
        let (mut end, record) = self.function(address)?;
        let (mut changes, mut value) =
            (self.part(6, Self::number(record, table).filter(|&at| at != 0)?)?, -1i64);
        let (instruction, start) = (u64::from(*self.bytes.get(6)?), end);
        while end <= address {
            let change =
                varint::take(&mut changes).filter(|&change| change != 0 || end == start)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end = end.checked_add(varint::take(&mut changes)?.checked_mul(instruction)?)?;
        }
        Some(value)
    }

    /// Returns the start and the name of the function that contains `address`.
    pub fn symbol(&self, address: u64) -> Option<(u64, &'a [u8])> {
        let (start, record) = self.function(address)?;
        Some((start, Self::text(self.part(3, Self::number(record, NAME)?)?)?))
    }

    /// The size of the function's frame below its return address, when it is at `address`.
    pub fn frame_size(&self, address: u64) -> Option<u32> {
        self.value(address, FRAME_SIZES)?.try_into().ok()
    }

    /// The source position of `address`. In inlined code, that is a position in the inlined function.
    pub fn file_and_line(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let file = Self::number(self.function(address)?.1, UNIT)?
            .checked_add(self.value(address, FILES)?.try_into().ok()?)?;
        let path = self.part(5, Self::number(self.part(4, file.checked_mul(4)?)?, 0)?)?;
        Some((Self::text(path)?, self.value(address, LINES)?.try_into().ok()?))
    }
}
