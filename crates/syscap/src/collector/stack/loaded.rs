//! The code that the loader has mapped into this process, and its unwind tables.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use syscap_rt::unwind::{AddressSpace, ENTRY_STUB, FrameSection, Kind, Place};

/// Offsets within tables have 32 bits.
const LONGEST_TABLES: usize = 1 << 31;

/// One executable or library.
#[derive(Clone, Copy, Default)]
struct Object {
    /// All of it, or one segment if there are gaps between those.
    start: u64,
    end: u64,
    /// Where its first page is.
    base: u64,
    /// The address of its `.eh_frame_hdr`, or 0.
    tables: u64,
    /// The path that it was loaded by: a C string, or 0.
    name: u64,
}

impl Object {
    /// Tells it from another that is loaded at the same address later, be that its twin in size.
    fn fingerprint(&self) -> u32 {
        let mix = |hash: u64, word: u64| {
            (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
        };
        let (notes, name) = (self.notes(), self.name());
        let hash =
            notes.chain([name.to_bytes()]).fold(mix(self.tables, self.end), |hash, bytes| {
                let (words, rest) = bytes.as_chunks();
                let words = words.iter().map(|&word| u64::from_ne_bytes(word));
                words.chain(rest.iter().map(|&byte| byte.into())).fold(hash, mix)
            });
        hash as u32 | 1
    }
    fn name(&self) -> &'static CStr {
        let name = if self.name == 0 { c"".as_ptr() } else { self.name as *const _ };
        // SAFETY: the loader keeps the name for as long as the object.
        unsafe { CStr::from_ptr(name) }
    }

    /// They hold the build id, and linkers put them in the first page.
    fn notes(&self) -> impl Iterator<Item = &'static [u8]> {
        let notes = self
            .program_headers()
            .unwrap_or_default()
            .iter()
            .filter(|it| it.p_type == libc::PT_NOTE);
        notes.filter(|it| it.p_offset.saturating_add(it.p_filesz) <= 4096).map(|note| {
            let start = (self.base + note.p_offset) as *const u8;
            // SAFETY: it lies within the first page.
            unsafe { std::slice::from_raw_parts(start, note.p_filesz as usize) }
        })
    }

    fn build_id(&self) -> Option<&'static [u8]> {
        // A note is the sizes of its owner and its value, its kind, and then those two.
        const KIND_AND_OWNER: &[u8] = b"\x03\0\0\0GNU\0";
        self.notes().find_map(|notes| {
            let at =
                (8..notes.len()).step_by(4).find(|&at| notes[at..].starts_with(KIND_AND_OWNER))?;
            notes[at + KIND_AND_OWNER.len()..].get(..notes[at - 4].into())
        })
    }

    /// The addresses and the file offset of the readable code around `address`.
    fn segment(&self, address: u64) -> Option<(Range<u64>, u64)> {
        let mut segments =
            self.program_headers()?.iter().filter(|it| it.p_type == libc::PT_LOAD).peekable();
        let bias = self.base.wrapping_sub(segments.peek()?.p_vaddr & !0xFFF);
        let code =
            segments.filter(|it| it.p_flags & libc::PF_R != 0 && it.p_flags & libc::PF_X != 0);
        let mut placed = code.map(|segment| {
            let start = bias.wrapping_add(segment.p_vaddr);
            (start..start.saturating_add(segment.p_filesz), segment.p_offset)
        });
        placed.find(|(addresses, _)| addresses.contains(&address))
    }

    fn header(&self) -> Option<&'static libc::Elf64_Ehdr> {
        // SAFETY: an object's first page is mapped, and any bytes suit the type.
        let header: &libc::Elf64_Ehdr =
            unsafe { self.base.is_multiple_of(4096).then(|| &*(self.base as *const _))? };
        header.e_ident.starts_with(b"\x7FELF").then_some(header)
    }

    fn program_headers(&self) -> Option<&'static [libc::Elf64_Phdr]> {
        let (offset, count) =
            self.header().map(|header| (header.e_phoff, usize::from(header.e_phnum)))?;
        let fits = offset.is_multiple_of(8)
            && offset.saturating_add((count * size_of::<libc::Elf64_Phdr>()) as u64) <= 4096;
        // SAFETY: they lie within the first page, and any bytes suit the type.
        fits.then(|| unsafe { std::slice::from_raw_parts((self.base + offset) as *const _, count) })
    }
}

/// Whether a walk takes no lock.
pub fn is_signal_safe() -> bool {
    find_object().is_some()
}

/// Remembers the last object, so one is good for a single walk. An object with a frame on the stack
/// cannot be unloaded meanwhile.
#[derive(Default)]
pub struct LoadedCode {
    last: Cell<Object>,
    fingerprint: Cell<u32>,
}

/// Part of a loaded file.
pub struct Segment<'a> {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// As it was given to the loader. Empty for the executable.
    pub name: &'a CStr,
    pub build_id: Option<&'a [u8]>,
}

impl LoadedCode {
    pub fn segment(&self, address: u64) -> Option<Segment<'_>> {
        let object = self.object(address)?;
        let (addresses, offset) = object.segment(address)?;
        Some(Segment { addresses, offset, name: object.name(), build_id: object.build_id() })
    }
    #[inline]
    fn object(&self, address: u64) -> Option<Object> {
        if !(self.last.get().start..self.last.get().end).contains(&address) {
            self.last.set(find(address)?);
            self.fingerprint.set(self.last.get().fingerprint());
        }
        Some(self.last.get())
    }
}

impl AddressSpace for LoadedCode {
    #[inline]
    fn version(&self, address: u64) -> u32 {
        self.object(address).map_or(1, |_| self.fingerprint.get())
    }

    fn place(&self, address: u64) -> Place<'_> {
        let Some(object) = self.object(address) else { return Place::Unmapped };
        // SAFETY: the loader gives only where tables start. They say themselves where they end, and
        // gimli reads no further, as the C++ runtime does not.
        let from =
            |start: u64| unsafe { std::slice::from_raw_parts(start as *const u8, LONGEST_TABLES) };
        let entry = Some(object.tables).filter(|&tables| tables != 0).and_then(|tables| {
            let frames = FrameSection::address_in_header(from(tables), tables)?;
            let section = FrameSection { kind: Kind::EhFrame, data: from(frames), address: frames };
            section.search(from(tables), tables, address)
        });
        // Only the loader starts without tables, and only some linkers leave them out for stubs.
        // SAFETY: `getauxval` only reads what the kernel passed.
        let is_loader = object.base == unsafe { libc::getauxval(libc::AT_BASE) };
        let entry_point =
            object.header().filter(|_| is_loader).map(|header| object.base + header.e_entry);
        match entry {
            Some(entry) => Place::Described(entry, address),
            None if entry_point.is_some_and(|start| address.wrapping_sub(start) < ENTRY_STUB) => {
                Place::EntryPoint
            }
            None if syscap_rt::unwind::is_stub(self, address) => Place::Stub,
            None => Place::Bare,
        }
    }

    /// An object may have holes, so only what its program headers call readable code is read.
    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        let (segment, _) = self.object(range.start)?.segment(range.start)?;
        let len = range.end.checked_sub(range.start).filter(|_| range.end <= segment.end)?;
        // SAFETY: the loader has mapped that segment for reading.
        Some(unsafe { std::slice::from_raw_parts(range.start as *const u8, len as usize) })
    }

    fn function_start(&self, _: u64) -> Option<u64> {
        None
    }
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct Found {
    flags: u64,
    start: u64,
    end: u64,
    link_map: u64,
    tables: u64,
    reserved: [u64; 7],
}

type FindObject = unsafe extern "C" fn(u64, *mut Found) -> c_int;

/// `_dl_find_object`, which takes no lock, where glibc is 2.35 or later. A weak reference finds it
/// without `dlsym`, which locks and allocates.
#[inline]
fn find_object() -> Option<FindObject> {
    let function;
    // SAFETY: the loader has put the function's address, or 0, in that slot.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            ".weak _dl_find_object",
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
            out(reg) function,
            options(pure, readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            ".weak _dl_find_object",
            "mov {}, [rip + _dl_find_object@GOTPCREL]",
            out(reg) function,
            options(pure, readonly, nostack, preserves_flags),
        );
        std::mem::transmute::<*const c_void, Option<FindObject>>(function)
    }
}

fn find(address: u64) -> Option<Object> {
    let Some(find_object) = find_object() else { return find_under_lock(address) };
    let mut found = Found::default();
    // SAFETY: `found` has the layout that the function fills in.
    let is_found = unsafe { find_object(address, &mut found) } == 0;
    // SAFETY: a link map starts with the object's bias and a pointer to its name.
    let [bias, name] = is_found.then(|| unsafe { *(found.link_map as *const [u64; 2]) })?;
    let Found { start, end, tables, .. } = found;
    let mut object = Object { start, end, base: start, tables, name };
    // The kernel maps the executable and the loader, and leaves the gaps between their segments free.
    if object.header().is_none() {
        // SAFETY: `getauxval` only reads what the kernel passed.
        let [headers, loader] =
            [libc::AT_PHDR, libc::AT_BASE].map(|it| unsafe { libc::getauxval(it) });
        if object.name().is_empty() && headers != 0 {
            object.base = headers & !0xFFF;
        } else if bias == loader && loader != 0 {
            object.base = loader;
        }
    }
    Some(object)
}

fn find_under_lock(address: u64) -> Option<Object> {
    type Search = (u64, Option<Object>);
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `search` as it was given below.
        let (info, (address, result)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        // SAFETY: as the description says.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let mut object =
            Object { start: u64::MAX, name: info.dlpi_name as u64, ..Object::default() };
        for header in headers {
            let at = info.dlpi_addr.wrapping_add(header.p_vaddr);
            match header.p_type {
                libc::PT_LOAD => {
                    (object.start, object.end) =
                        (object.start.min(at), object.end.max(at + header.p_memsz))
                }
                libc::PT_GNU_EH_FRAME => object.tables = at,
                _ => {}
            }
        }
        object.base = object.start;
        *result = (object.start..object.end).contains(address).then_some(object);
        result.is_some().into()
    }
    let mut search: Search = (address, None);
    // SAFETY: `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_same_tables() {
        for code in [find as *const (), libc::getpid as *const ()] {
            let [fast, slow] =
                [find, find_under_lock].map(|find| find(code as u64).unwrap().tables);
            assert!(fast == slow && fast != 0);
        }
        assert!(find(8).is_none() && find_under_lock(8).is_none());
    }
}
