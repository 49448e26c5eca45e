//! Finds entries in a binary's unwind tables. If the linker wrote `.eh_frame_hdr`, nothing is parsed in
//! advance.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};
use syscap_rt::unwind::{FrameSection, SectionKind, UnwindEntry};

use crate::Binary;

/// A range of the file, and the address at which it is loaded.
type Loaded = (Range<usize>, u64);

pub struct UnwindTables {
    eh_frame: Option<(Loaded, Lookup)>,
    debug_frame: OnceLock<Option<(Vec<u8>, Index)>>,
}

enum Lookup {
    Header(Loaded),
    Index(Index),
}

impl UnwindTables {
    pub fn new(binary: &Binary) -> Self {
        let elf = binary.image.elf();
        let eh_frame = match &elf {
            Some(object::File::Elf64(file)) => {
                with_header(binary, file).or_else(|| without_header(binary, elf.as_ref()?))
            }
            _ => None,
        };
        Self { eh_frame, debug_frame: OnceLock::new() }
    }

    pub fn find<'a>(&'a self, binary: &'a Binary, address: u64) -> Option<UnwindEntry<'a>> {
        let in_eh_frame = self.eh_frame.as_ref().and_then(|(loaded, lookup)| {
            let section = eh_frame(binary, loaded)?;
            match lookup {
                Lookup::Header((bytes, at)) => {
                    section.search(binary.image.bytes().get(bytes.clone())?, *at, address)
                }
                Lookup::Index(index) => index.find(section, address),
            }
        });
        in_eh_frame.or_else(|| {
            let (data, index) =
                self.debug_frame.get_or_init(|| load_debug_frame(binary)).as_ref()?;
            index.find(debug_frame(data), address)
        })
    }
}

/// Finds the tables through the program headers, as the C++ runtime does, so no section headers are
/// needed.
fn with_header(
    binary: &Binary,
    elf: &object::read::elf::ElfFile64<'_>,
) -> Option<(Loaded, Lookup)> {
    let order = elf.endian();
    let mut headers = elf.elf_program_headers().iter();
    let at = headers.find(|it| it.p_type(order) == object::elf::PT_GNU_EH_FRAME)?.p_vaddr(order);
    let header = binary.loaded_from(at)?;
    let address = FrameSection::eh_frame_address(binary.image.bytes().get(header.clone())?, at)?;
    Some(((binary.loaded_from(address)?, address), Lookup::Header((header, at))))
}

fn without_header(binary: &Binary, elf: &object::File<'_>) -> Option<(Loaded, Lookup)> {
    let section = elf.section_by_name(".eh_frame")?;
    let (offset, size) = section.file_range()?;
    let loaded = (offset as usize..offset.checked_add(size)? as usize, section.address());
    let index = Index::new(eh_frame(binary, &loaded)?);
    Some((loaded, Lookup::Index(index)))
}

fn load_debug_frame(binary: &Binary) -> Option<(Vec<u8>, Index)> {
    let data = binary.image_with(".debug_frame")?.section(".debug_frame").map(Cow::into_owned)?;
    let index = Index::new(debug_frame(&data));
    Some((data, index))
}

fn eh_frame<'a>(binary: &'a Binary, (bytes, address): &Loaded) -> Option<FrameSection<'a>> {
    let data = binary.image.bytes().get(bytes.clone())?;
    Some(FrameSection { kind: SectionKind::EhFrame, data, address: *address })
}

fn debug_frame(data: &[u8]) -> FrameSection<'_> {
    FrameSection { kind: SectionKind::DebugFrame, data, address: 0 }
}

/// The first address and the offset of each entry, sorted.
struct Index(Vec<(u64, usize)>);

impl Index {
    fn new(section: FrameSection<'_>) -> Self {
        let mut entries = Vec::new();
        section.for_each_entry(|code, offset| {
            // The linker leaves the entries of functions that it dropped, at address 0.
            if code.start != 0 && !code.is_empty() {
                entries.push((code.start, offset));
            }
        });
        entries.sort_unstable();
        Self(entries)
    }

    fn find<'a>(&self, section: FrameSection<'a>, address: u64) -> Option<UnwindEntry<'a>> {
        let nearest = self.0.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        section.entry_at(self.0[nearest].1).filter(|entry| entry.addresses().contains(&address))
    }
}
