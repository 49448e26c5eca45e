//! The unwinder's view of the code that the loader has mapped into this process.

use core::cell::Cell;
use core::ffi::CStr;
use core::ops::Range;

use syscap_rt::unwind::{AddressSpace, CodeInfo, FrameSection, MAX_ENTRY_STUB_LEN, SectionKind};

use crate::loader::{self, Object};

/// The loaded code, with a cache of the last few objects. A value is valid for only one walk,
/// during which no object that has a frame on the stack can be unloaded.
#[derive(Default)]
pub struct LoadedCode {
    /// The cached objects with their fingerprints, most recently used first.
    recent: [Cell<(Object, u32)>; 4],
    /// The last address that was found to be in no object.
    last_miss: Cell<u64>,
}

/// One loaded ELF segment.
pub struct ElfSegment<'a> {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// The path as it was given to the loader. It is empty for the executable.
    pub name: &'a CStr,
    pub build_id: Option<&'a [u8]>,
}

impl LoadedCode {
    pub fn segment(&self, address: u64) -> Option<ElfSegment<'_>> {
        let (object, _) = self.object(address)?;
        let (addresses, offset) = object.segment(address, libc::PF_R | libc::PF_X)?;
        Some(ElfSegment { addresses, offset, name: object.name(), build_id: object.build_id() })
    }

    #[inline]
    fn object(&self, address: u64) -> Option<(Object, u32)> {
        let last = self.recent[0].get();
        if last.0.contains(address) { Some(last) } else { self.other_object(address) }
    }

    fn other_object(&self, address: u64) -> Option<(Object, u32)> {
        let known = self.recent.iter().position(|cached| cached.get().0.contains(address));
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

    fn place(&self, address: u64) -> CodeInfo<'_> {
        let Some((object, _)) = self.object(address) else { return CodeInfo::Unmapped };
        let entry = object.eh_frame_hdr().and_then(|header_address| {
            let header = object.bytes_from(header_address)?;
            let frames = FrameSection::eh_frame_address(header, header_address)?;
            let data = object.bytes_from(frames)?;
            let section = FrameSection { kind: SectionKind::EhFrame, data, address: frames };
            section.search(header, header_address, address)
        });
        // Only the loader's entry point lacks unwind tables, and only some linkers omit them for
        // stubs.
        let entry_point = object.loader_entry_point();
        match entry {
            Some(entry) => CodeInfo::HasEntry(entry, address),
            None if entry_point
                .is_some_and(|start| address.wrapping_sub(start) < MAX_ENTRY_STUB_LEN) =>
            {
                CodeInfo::EntryPoint
            }
            None if syscap_rt::unwind::is_stub(self, address) => CodeInfo::Stub,
            None => CodeInfo::NoUnwindInfo,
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
