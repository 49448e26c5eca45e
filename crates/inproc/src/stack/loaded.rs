//! The unwinder's view of the code that the loader has mapped into this process.

use core::cell::Cell;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use syscap_rt::unwind::{
    AddressSpace, CodeInfo, CodeKey, FrameSection, MAX_ENTRY_STUB_LEN, SectionKind, follows_call,
};

use crate::loader::{self, Object};
use crate::sys;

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
    fn key(&self, address: u64) -> CodeKey {
        let body = self.object(address).map_or(1, |(_, fingerprint)| fingerprint);
        CodeKey { body, position: address }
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
        // Some entry points lack unwind tables, and some linkers omit them for stubs.
        let entry_point = object.entry_point();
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

    fn code_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        if self.object(address).is_some() {
            return self.code(address..address.wrapping_add(N as u64))?.first_chunk().copied();
        }
        let mut code = [0; N];
        // SAFETY: any bytes are valid in the array, which holds a few instructions.
        unsafe { sys::read_checked(address, &mut code) }.then_some(code)
    }

    fn is_go(&self, address: u64) -> bool {
        self.object(address).is_some_and(|(object, _)| object.is_go())
            && matches!(self.place(address), CodeInfo::NoUnwindInfo)
    }

    fn function_start(&self, _: u64) -> Option<u64> {
        None
    }

    fn may_be_jit_code(&self, address: u64, is_certain: bool) -> bool {
        // Some runtimes push return addresses that follow no call. Those are accepted only in a process
        // that is known to run JIT code, since a wrong guess in any other could point to plain data.
        static HAS_JIT_CODE: AtomicBool = AtomicBool::new(false);
        if !(1 << 16..1 << 48).contains(&address) {
            return false;
        }
        if is_certain {
            HAS_JIT_CODE.store(true, Relaxed);
        }
        HAS_JIT_CODE.load(Relaxed) || follows_call(self, address + 1)
    }

    fn is_doubtful(&self, return_address: u64) -> bool {
        self.object(return_address.wrapping_sub(1)).is_none() && !follows_call(self, return_address)
    }
}
