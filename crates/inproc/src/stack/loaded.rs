//! The code that the loader has mapped into this process, as the unwinder asks for it.

use core::cell::Cell;
use core::ffi::CStr;
use core::ops::Range;

use syscap_rt::unwind::{AddressSpace, ENTRY_STUB, FrameSection, Kind, Place};

use crate::loader::{self, Object};

/// Remembers the last few objects, so one is good for a single walk. An object with a frame on the
/// stack cannot be unloaded meanwhile.
#[derive(Default)]
pub struct LoadedCode {
    /// Objects with their fingerprints. The one that was used last is first.
    recent: [Cell<(Object, u32)>; 4],
    /// The last address that is in no object.
    last_miss: Cell<u64>,
}

/// Part of a loaded file.
pub struct Segment<'a> {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// The path as it was given to the loader. It is empty for the executable.
    pub name: &'a CStr,
    pub build_id: Option<&'a [u8]>,
}

impl LoadedCode {
    pub fn segment(&self, address: u64) -> Option<Segment<'_>> {
        let (object, _) = self.object(address)?;
        let (addresses, offset) = object.segment(address, libc::PF_R | libc::PF_X)?;
        Some(Segment { addresses, offset, name: object.name(), build_id: object.build_id() })
    }

    #[inline]
    fn object(&self, address: u64) -> Option<(Object, u32)> {
        let last = self.recent[0].get();
        if last.0.contains(address) { Some(last) } else { self.other_object(address) }
    }

    fn other_object(&self, address: u64) -> Option<(Object, u32)> {
        let known = self.recent.iter().position(|it| it.get().0.contains(address));
        let index = known.unwrap_or(self.recent.len() - 1);
        if known.is_none() {
            let found = (address != self.last_miss.get()).then(|| loader::find(address)).flatten();
            let Some(object) = found else {
                self.last_miss.set(address);
                return None;
            };
            self.recent[index].set((object, object.fingerprint()));
        }
        for index in (0..index).rev() {
            self.recent[index].swap(&self.recent[index + 1]);
        }
        Some(self.recent[0].get())
    }
}

impl AddressSpace for LoadedCode {
    #[inline]
    fn version(&self, address: u64) -> u32 {
        self.object(address).map_or(1, |(_, fingerprint)| fingerprint)
    }

    fn place(&self, address: u64) -> Place<'_> {
        let Some((object, _)) = self.object(address) else { return Place::Unmapped };
        let entry = object.unwind_index().and_then(|index_address| {
            let index = object.bytes_from(index_address)?;
            let frames = FrameSection::address_in_header(index, index_address)?;
            let data = object.bytes_from(frames)?;
            let section = FrameSection { kind: Kind::EhFrame, data, address: frames };
            section.search(index, index_address, address)
        });
        // Only the loader starts without tables, and only some linkers leave them out for stubs.
        let entry_point = object.loader_entry_point();
        match entry {
            Some(entry) => Place::Described(entry, address),
            None if entry_point.is_some_and(|start| address.wrapping_sub(start) < ENTRY_STUB) => {
                Place::EntryPoint
            }
            None if syscap_rt::unwind::is_stub(self, address) => Place::Stub,
            None => Place::Bare,
        }
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        let (object, _) = self.object(range.start)?;
        object.segment(range.start, libc::PF_X)?;
        object.bytes_from(range.start)?.get(..range.end.checked_sub(range.start)? as usize)
    }

    fn function_start(&self, _: u64) -> Option<u64> {
        None
    }
}
