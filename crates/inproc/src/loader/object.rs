//! One loaded executable or library, read from its program headers in memory.

use core::ffi::CStr;
use core::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Phdr};

use super::link_map::Entry;
use crate::sys;

const PAGE: u64 = 4096;
/// The number of pages before a library's dynamic section that are searched for relocated program
/// headers.
const MAX_PAGES_SEARCHED: u64 = 256;

/// A copy of memory that holds an ELF header, or up to 18 program headers.
pub(super) type HeaderBuffer = [u64; 128];

/// A loaded executable or library. The value is valid only while the object stays loaded.
#[derive(Clone, Copy, Default)]
pub struct Object {
    /// The start of the object's first segment.
    start: u64,
    /// The end of the object's last segment.
    end: u64,
    /// The load bias: the amount that the loader added to the addresses in the file.
    bias: u64,
    headers: &'static [Elf64_Phdr],
    /// The path by which the object was loaded, which is empty for the executable.
    name: &'static CStr,
}

fn segments(headers: &[Elf64_Phdr]) -> impl Iterator<Item = &Elf64_Phdr> {
    headers.iter().filter(|header| header.p_type == libc::PT_LOAD)
}

fn address_of(headers: &[Elf64_Phdr], kind: u32) -> Option<u64> {
    headers.iter().find(|header| header.p_type == kind).map(|header| header.p_vaddr)
}

fn first_page(headers: &[Elf64_Phdr]) -> u64 {
    address_of(headers, libc::PT_LOAD).unwrap_or(0) & !(PAGE - 1)
}

fn span(bias: u64, headers: &[Elf64_Phdr]) -> Range<u64> {
    let end = segments(headers).map(|header| header.p_vaddr.wrapping_add(header.p_memsz)).max();
    bias.wrapping_add(first_page(headers))..bias.wrapping_add(end.unwrap_or(0))
}

/// The kernel leaves the gaps between the segments of the loader unmapped, so other libraries may lie there.
fn is_in_segment(bias: u64, headers: &[Elf64_Phdr], address: u64) -> bool {
    let linked = address.wrapping_sub(bias);
    segments(headers).any(|header| linked.wrapping_sub(header.p_vaddr) < header.p_memsz)
}

impl Object {
    /// # Safety
    ///
    /// `headers` must point to `count` program headers, which stay mapped as long as the object.
    unsafe fn new(bias: u64, headers: u64, count: usize, name: &'static CStr) -> Self {
        // SAFETY: the caller guarantees that `count` headers are mapped there.
        let headers = unsafe { core::slice::from_raw_parts(headers as *const _, count) };
        let Range { start, end } = span(bias, headers);
        Self { start, end, bias, headers, name }
    }

    pub(super) fn executable() -> Option<Self> {
        let at = Some(sys::auxv(libc::AT_PHDR) as u64).filter(|&at| at != 0)?;
        let count = sys::auxv(libc::AT_PHNUM);
        // SAFETY: the auxiliary vector gives the address and the number of the executable's
        // headers.
        unsafe {
            let headers = Self::new(0, at, count, c"").headers;
            // Program headers without a `PT_PHDR` entry are in the first page.
            let linked =
                address_of(headers, libc::PT_PHDR).unwrap_or(first_page(headers) + at % PAGE);
            Some(Self::new(at.wrapping_sub(linked), at, count, c""))
        }
    }

    pub(super) fn vdso() -> Option<Self> {
        let base = Some(sys::auxv(libc::AT_SYSINFO_EHDR) as u64).filter(|&at| at != 0)?;
        // SAFETY: the kernel maps the whole vDSO there, for the life of the process.
        unsafe {
            let header = &*(base as *const Elf64_Ehdr);
            let (at, count) = (base + header.e_phoff, header.e_phnum.into());
            let linked = first_page(Self::new(0, at, count, c"").headers);
            Some(Self::new(base.wrapping_sub(linked), at, count, super::VDSO))
        }
    }

    /// The library of `entry`, if its ELF header is at `base` and it contains `address`. Until that
    /// is certain, memory is read only through `copy`.
    ///
    /// Program headers usually follow the ELF header. BOLT moves them to a segment whose address is
    /// its offset in the file, and patchelf to a new segment that also holds the dynamic section.
    #[inline(never)]
    pub(super) fn library(
        entry: &Entry,
        base: u64,
        address: u64,
        copy: impl Fn(u64, &mut HeaderBuffer) -> bool,
    ) -> Option<Self> {
        let mut words = [0; 128];
        if !copy(base, &mut words) || words[0] as u32 != u32::from_le_bytes(*b"\x7FELF") {
            return None;
        }
        // SAFETY: the words are aligned for an ELF header, and any bytes are a valid one.
        let Elf64_Ehdr { e_phoff, e_phnum, .. } = unsafe { *words.as_ptr().cast() };
        let last = (entry.dynamic_section & !(PAGE - 1)) + e_phoff % PAGE;
        let moved = (0..MAX_PAGES_SEARCHED).map(|pages| last.wrapping_sub(pages * PAGE));
        for at in [base.wrapping_add(e_phoff)].into_iter().chain(moved) {
            if !at.is_multiple_of(8) || !copy(at, &mut words) {
                continue;
            }
            // SAFETY: the words are aligned for program headers, and any bytes are valid ones.
            let (_, headers, _) = unsafe { words.align_to::<Elf64_Phdr>() };
            let headers = &headers[..headers.len().min(e_phnum.into())];
            let dynamic = address_of(headers, libc::PT_DYNAMIC);
            if dynamic == Some(entry.dynamic_section.wrapping_sub(entry.bias)) {
                // SAFETY: an object with code on the stack stays loaded, and the loader keeps its
                // name, a C string, for as long.
                return is_in_segment(entry.bias, headers, address).then(|| unsafe {
                    let name = if entry.name == 0 { c"" } else { CStr::from_ptr(entry.name as _) };
                    Self::new(entry.bias, at, headers.len(), name)
                });
            }
        }
        None
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address) && is_in_segment(self.bias, self.headers, address)
    }

    pub fn size(&self) -> usize {
        (self.end - self.start) as usize
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }

    /// A non-zero hash that distinguishes this object from another that is later loaded at the same
    /// address.
    pub fn fingerprint(&self) -> u32 {
        let mix = |hash: u64, word: u64| {
            (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
        };
        let mut hash = mix(self.eh_frame_hdr().unwrap_or(0), self.end);
        for bytes in [self.build_id().unwrap_or_default(), self.name.to_bytes()] {
            let (words, rest) = bytes.as_chunks();
            let words = words.iter().map(|&word| u64::from_ne_bytes(word));
            hash = words.chain(rest.iter().map(|&byte| byte.into())).fold(hash, mix);
        }
        hash as u32 | 1
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.note(b"\x03\0\0\0GNU\0")
    }

    /// Whether Go's linker has stored its own build id in the object.
    pub fn is_go(&self) -> bool {
        self.note(b"\x04\0\0\0Go\0\0").is_some()
    }

    fn note(&self, kind_and_owner: &[u8; 8]) -> Option<&'static [u8]> {
        // A note consists of the sizes of its owner and of its value, its type, and then the owner
        // and the value.
        const MAX_SEARCHED: u64 = 1024;
        self.headers.iter().filter(|header| header.p_type == libc::PT_NOTE).find_map(|header| {
            let notes = self.bytes_from(self.bias.wrapping_add(header.p_vaddr))?;
            let notes = notes.get(..header.p_filesz.min(MAX_SEARCHED) as usize)?;
            let is_id = |&at: &usize| notes[at..].first_chunk() == Some(kind_and_owner);
            let at = (8..notes.len()).step_by(4).find(is_id)?;
            notes[at + kind_and_owner.len()..].get(..notes[at - 4].into())
        })
    }

    /// The address range and the file offset of the segment that contains `address`, if that
    /// segment has all of `flags`.
    pub fn segment(&self, address: u64, flags: u32) -> Option<(Range<u64>, u64)> {
        let matching = segments(self.headers).filter(|header| header.p_flags & flags == flags);
        let mut ranges = matching.map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr);
            (start..start.saturating_add(segment.p_filesz), segment.p_offset)
        });
        ranges.find(|(addresses, _)| addresses.contains(&address))
    }

    /// The bytes from `address` to the end of its segment, if that is readable.
    pub fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        let (segment, _) = self.segment(address, libc::PF_R)?;
        // SAFETY: the loader has mapped that segment for reading.
        Some(unsafe { core::slice::from_raw_parts(address as _, (segment.end - address) as usize) })
    }

    /// The address of the object's `.eh_frame_hdr`.
    pub fn eh_frame_hdr(&self) -> Option<u64> {
        address_of(self.headers, libc::PT_GNU_EH_FRAME).map(|linked| self.bias.wrapping_add(linked))
    }

    /// The entry point of this object, if it is the executable or the dynamic loader.
    pub fn entry_point(&self) -> Option<u64> {
        let program_entry = sys::auxv(libc::AT_ENTRY) as u64;
        if self.contains(program_entry) {
            return Some(program_entry);
        }
        if self.start != sys::auxv(libc::AT_BASE) as u64 {
            return None;
        }
        let entry =
            self.bytes_from(self.start)?.get(core::mem::offset_of!(Elf64_Ehdr, e_entry)..)?;
        Some(self.bias.wrapping_add(u64::from_ne_bytes(*entry.first_chunk()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_between_segments_is_not_part_of_an_object() {
        const fn segment(p_vaddr: u64) -> Elf64_Phdr {
            let p_type = libc::PT_LOAD;
            Elf64_Phdr {
                p_type,
                p_flags: 0,
                p_offset: 0,
                p_vaddr,
                p_paddr: 0,
                p_filesz: 0,
                p_memsz: PAGE,
                p_align: 0,
            }
        }
        static HEADERS: [Elf64_Phdr; 2] = [segment(0), segment(2 << 20)];
        let bias = 1 << 30;
        // SAFETY: the headers are static.
        let object = unsafe { Object::new(bias, HEADERS.as_ptr().addr() as u64, 2, c"") };
        assert_eq!(
            [0, 1 << 20, 2 << 20].map(|offset| object.contains(bias + offset)),
            [true, false, true]
        );
    }
}
