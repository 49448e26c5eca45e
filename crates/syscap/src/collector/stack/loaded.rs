//! The code that the loader has mapped into this process, and its unwind tables.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use syscap_rt::unwind::{AddressSpace, FrameSection, Kind, Place};

/// Offsets within tables have 32 bits.
const LONGEST_TABLES: usize = 1 << 31;

/// One executable or library.
#[derive(Clone, Copy, Default)]
struct Object {
    start: u64,
    end: u64,
    /// The address of its `.eh_frame_hdr`, or 0.
    tables: u64,
}

/// Remembers the last object, so one is good for a single walk. An object with a frame on the stack
/// cannot be unloaded meanwhile.
#[derive(Default)]
pub struct LoadedCode(Cell<Object>);

impl LoadedCode {
    #[inline]
    fn object(&self, address: u64) -> Option<Object> {
        if !(self.0.get().start..self.0.get().end).contains(&address) {
            self.0.set(find(address)?);
        }
        Some(self.0.get())
    }
}

impl AddressSpace for LoadedCode {
    /// Another library at the same address nearly always differs in its size or its tables' place.
    #[inline]
    fn version(&self, address: u64) -> u32 {
        let object = self.object(address).unwrap_or_default();
        ((object.tables ^ object.end.rotate_left(20)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32)
            as u32
            | 1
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
        entry.map_or(Place::Bare, |entry| Place::Described(entry, address))
    }

    /// An object may have holes and code that cannot be read, so none is.
    fn code(&self, _: Range<u64>) -> Option<&[u8]> {
        None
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
    is_found.then_some(Object { start: found.start, end: found.end, tables: found.tables })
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
        let mut object = Object { start: u64::MAX, end: 0, tables: 0 };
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
