//! Shows the unwinder the code that a process has mapped.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use syscap_rt::unwind::{AddressSpace, CodeInfo, CodeKey};

use crate::address_map::{AddressMap, Mapping};
use crate::binary::Binary;
use crate::jit::JitCode;
use crate::process_table::Process;
use crate::store::Module;

/// Something that a mapping refers to.
pub trait MappedModule: Clone + PartialEq {
    /// Returns `None` for JIT code, and for a file that could not be opened.
    fn binary(&self) -> Option<&Binary>;
}

impl MappedModule for Option<Arc<Binary>> {
    fn binary(&self) -> Option<&Binary> {
        self.as_deref()
    }
}

impl MappedModule for Arc<Module> {
    fn binary(&self) -> Option<&Binary> {
        self.binary.as_deref()
    }
}

pub struct ProcessCode<'a, M> {
    maps: &'a AddressMap<M>,
    version: u32,
    jit: Option<&'a JitCode>,
    /// The mapping that was found last, in which the next frame probably lies too.
    last_mapping: Cell<Option<&'a Mapping<M>>>,
}

impl<'a, M: MappedModule> ProcessCode<'a, M> {
    pub fn new<D>(process: &'a Process<M, D>, jit: Option<&'a JitCode>) -> Self {
        Self {
            maps: process.maps(),
            version: process.version(),
            jit,
            last_mapping: Cell::new(None),
        }
    }

    /// The binary at `address`, and the offset in its file.
    #[inline]
    fn binary_at(&self, address: u64) -> Option<(&Binary, u64)> {
        let last = self.last_mapping.get().filter(|last| last.addresses.contains(&address));
        let mapping = last.or_else(|| self.maps.find(address))?;
        self.last_mapping.set(Some(mapping));
        Some((mapping.module.binary()?, mapping.offset_of(address)))
    }

    /// A trampoline of Python's pushes one word in its first instruction, and pops it before its last.
    fn trampoline_place(&self, address: u64) -> Option<CodeInfo<'_>> {
        let function = self.jit?.functions.find(address)?;
        let Range { start, end } = function.addresses;
        let frame_size = if address == start || address + 1 == end { 0 } else { 8 };
        function.module.is_trampoline.then_some(CodeInfo::FixedFrame(frame_size))
    }
}

impl<M: MappedModule> AddressSpace for ProcessCode<'_, M> {
    /// Code in a binary is keyed by its file offset, so that all processes share its rules.
    #[inline]
    fn key(&self, address: u64) -> CodeKey {
        /// Tells the numbers of binaries from the versions of processes.
        const IS_BINARY: u32 = 1 << 31;
        match self.binary_at(address) {
            Some((binary, offset)) => CodeKey { body: binary.number | IS_BINARY, position: offset },
            None => CodeKey { body: self.version & !IS_BINARY, position: address },
        }
    }

    fn place(&self, address: u64) -> CodeInfo<'_> {
        match self.binary_at(address) {
            Some((binary, offset)) => binary
                .address_of(offset)
                .map_or(CodeInfo::NoUnwindInfo, |address| binary.place(address)),
            None if self.maps.find(address).is_some() => {
                self.trampoline_place(address).unwrap_or(CodeInfo::NoUnwindInfo)
            }
            None => CodeInfo::Unmapped,
        }
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        let (binary, offset) = self.binary_at(range.start)?;
        binary.bytes_at(offset, range.end.checked_sub(range.start)?)
    }

    fn is_go(&self, address: u64) -> bool {
        self.binary_at(address).is_some_and(|(binary, offset)| {
            binary.address_of(offset).is_some_and(|address| binary.has_go_function(address))
        })
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        let (binary, offset) = self.binary_at(address)?;
        let linked = binary.address_of(offset)?;
        address.checked_sub(linked - binary.symbol_at(linked)?.0)
    }
}
