//! Reads `.gopclntab`, Go's own table of functions, lines and frame sizes. Stripping leaves it in
//! place.

use std::ops::Range;

use object::{Object, ObjectSection};
use syscap_base::varint;
use syscap_rt::unwind::{CALL_WRITES_STACK, CodeInfo};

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
        let named = [".gopclntab", ".data.rel.ro.gopclntab"]
            .into_iter()
            .find_map(|name| elf.section_by_name(name));
        // An external linker merges the table of a position-independent program into this section.
        let merged =
            || elf.section_by_name(".go.buildinfo").and(elf.section_by_name(".data.rel.ro"));
        let section = named.or_else(merged)?;
        let (start, len) = section.file_range()?;
        let data = section.data().ok()?;
        let is_header = |bytes: &[u8]| {
            STARTS.iter().any(|known| bytes.starts_with(known))
                && matches!(bytes.get(6..8), Some([1 | 4, 8]))
        };
        let offset = (0..data.len()).step_by(8).find(|&offset| is_header(&data[offset..]))?;
        let table = Table { bytes: &data[offset..], text: 0 };
        let given = table.header(2).filter(|&text| text != 0).map(|text| text as u64);
        let text = given.or_else(|| find_text(elf, &table, section.address() + offset as u64))?;
        Some(Self { bytes: start as usize + offset..(start + len) as usize, text })
    }

    pub fn table<'a>(&self, image: &'a Image) -> Table<'a> {
        Table { bytes: image.bytes().get(self.bytes.clone()).unwrap_or_default(), text: self.text }
    }
}

/// Finds the start of Go's code where the table does not give it: in a position-independent program, and
/// from Go 1.26 on. The runtime's `moduledata` has it, and starts with pointers to the table and to its names.
fn find_text(elf: &object::File<'_>, table: &Table<'_>, address: u64) -> Option<u64> {
    /// The position of the field `text`, in words.
    const TEXT: u64 = 22;
    let names = address.checked_add(table.header(3)? as u64)?;
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let relocated: foldhash::HashMap<u64, u64> =
        relocations.map(|(at, relocation)| (at, relocation.addend() as u64)).collect();
    let sections = [".go.module", ".noptrdata", ".data.rel.ro", ".data"]
        .into_iter()
        .filter_map(|name| elf.section_by_name(name));
    sections.into_iter().find_map(|section| {
        let words: &[[u8; 8]] = section.data().ok()?.as_chunks().0;
        let word = |index: u64| {
            let stored = u64::from_le_bytes(*words.get(index as usize)?);
            Some(
                relocated
                    .get(&section.address().wrapping_add(8 * index))
                    .copied()
                    .unwrap_or(stored),
            )
        };
        let start = (0..words.len() as u64)
            .find(|&index| word(index) == Some(address) && word(index + 1) == Some(names))?;
        word(start + TEXT)
    })
}

/// Whether a stack starts in this function. The scheduler, which `mcall` and `morestack` enter, may never
/// return to the goroutine that it left, so its work does not belong to that goroutine.
pub fn is_root(name: &[u8]) -> bool {
    const ROOTS: [&[u8]; 8] =
        [b"goexit", b"mstart", b"rt0_go", b"mcall", b"morestack", b"gogo", b"clone", b"sigtramp"];
    let name = name.strip_suffix(b".abi0").unwrap_or(name);
    name == b"gogo" || name.strip_prefix(b"runtime.").is_some_and(|name| ROOTS.contains(&name))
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

    /// Tells the unwinder how to step out of the code at `address`, if that is Go's.
    pub fn place<'any>(&self, address: u64) -> Option<CodeInfo<'any>> {
        /// The flag of a function that assigns to the stack pointer.
        const WRITES_SP: u8 = 2;
        /// No such function has done so within this many bytes of its start.
        const PROLOGUE_BYTES: u64 = 16;
        let (start, name) = self.symbol(address)?;
        if is_root(name) {
            return Some(CodeInfo::EntryPoint);
        }
        let size = self.value(address, FRAME_SIZES)?.try_into().ok()?;
        // Go 1.20 added a field before the flags.
        let flags = self.function(address)?.1.get(if self.bytes.starts_with(STARTS[0]) {
            37
        } else {
            41
        })?;
        Some(if flags & WRITES_SP != 0 && address - start >= PROLOGUE_BYTES {
            CodeInfo::GoSwitch { has_frame: size > 0 || !CALL_WRITES_STACK }
        } else {
            CodeInfo::GoFrame(size)
        })
    }

    /// The source position of `address`. In inlined code, that is a position in the inlined function.
    pub fn file_and_line(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let file = Self::number(self.function(address)?.1, UNIT)?
            .checked_add(self.value(address, FILES)?.try_into().ok()?)?;
        let path = self.part(5, Self::number(self.part(4, file.checked_mul(4)?)?, 0)?)?;
        Some((Self::text(path)?, self.value(address, LINES)?.try_into().ok()?))
    }
}
