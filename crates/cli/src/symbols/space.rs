//! A process's code and stack, as the unwinder asks for them.

use std::ops::Range;

use syscap_rt::unwind::{AddressSpace, Memory, Place};

use super::Binary;
use crate::address_map::AddressMap;

/// What a process has mapped at some place.
pub trait Loaded {
    /// `None` for generated code, and for a file that is not at hand.
    fn binary(&self) -> Option<&Binary>;
}

pub struct Space<'a, M> {
    pub maps: &'a AddressMap<M>,
    /// See [`AddressSpace::version`].
    pub version: u32,
}

impl<M: Loaded + Clone + PartialEq> Space<'_, M> {
    /// The binary at `address`, and the offset in its file.
    fn binary_at(&self, address: u64) -> Option<(&Binary, u64)> {
        let mapping = self.maps.find(address)?;
        Some((mapping.module.binary()?, mapping.offset_of(address)))
    }
}

impl<M: Loaded + Clone + PartialEq> AddressSpace for Space<'_, M> {
    fn version(&self, _: u64) -> u32 {
        self.version
    }

    fn place(&self, address: u64) -> Place<'_> {
        match self.binary_at(address) {
            Some((binary, offset)) => {
                binary.address_of(offset).map_or(Place::Bare, |address| binary.place(address))
            }
            None if self.maps.find(address).is_some() => Place::Bare,
            None => Place::Unmapped,
        }
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        let (binary, offset) = self.binary_at(range.start)?;
        binary.bytes_at(offset, range.end.checked_sub(range.start)?)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        let (binary, offset) = self.binary_at(address)?;
        let linked = binary.address_of(offset)?;
        address.checked_sub(linked - binary.symbol_at(linked)?.0)
    }
}

/// The kernel's copy of a stack.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    /// The address of its first byte.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for Copied<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}
