//! Bounds-checked access to a frame's fields, in either byte order.

use crate::text::{Text, until_nul};

#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) big_endian: bool,
}

macro_rules! integer {
    ($($int:ident),*) => {$(
        #[inline]
        pub(crate) fn $int(self, at: usize) -> Option<$int> {
            let value = $int::from_le_bytes(*self.data.get(at..)?.first_chunk()?);
            Some(if self.big_endian { value.swap_bytes() } else { value })
        }
    )*};
}

impl<'a> Bytes<'a> {
    integer!(u8, u16, i16, u32, i32, u64, i64);

    #[inline]
    pub(crate) fn slice(self, at: usize, len: usize) -> Option<Self> {
        Some(Self { data: self.data.get(at..)?.get(..len)?, ..self })
    }

    #[inline]
    pub(crate) fn rest(self, at: usize) -> Option<Self> {
        Some(Self { data: self.data.get(at..)?, ..self })
    }

    /// Takes the first `len` bytes off the front.
    pub(crate) fn take(&mut self, len: usize) -> Option<Self> {
        let front = self.slice(0, len)?;
        *self = self.rest(len)?;
        Some(front)
    }

    /// The string in a fixed-size field of `size` bytes.
    #[inline]
    pub(crate) fn fixed_text(self, at: usize, size: usize) -> Option<Text<'a>> {
        self.slice(at, size)?.text(0)
    }

    /// The string that starts at `at` and ends at a NUL, or at the end of the data.
    #[inline]
    pub(crate) fn text(self, at: usize) -> Option<Text<'a>> {
        Some(Text(until_nul(self.data.get(at..)?)))
    }

    /// Splits a `size`-bit word that holds two C bit-fields, the first `width` bits wide. A
    /// big-endian compiler fills a word from its top bit.
    #[inline]
    pub(crate) fn bit_fields(self, word: u32, size: u32, width: u32) -> (u32, u32) {
        let low = |bits: u32| word & ((1 << bits) - 1);
        if self.big_endian {
            (word >> (size - width), low(size - width))
        } else {
            (low(width), word >> width)
        }
    }

    /// The first one-bit field of the 16-bit word at `at`.
    #[inline]
    pub(crate) fn flag(self, at: usize) -> Option<bool> {
        Some(self.bit_fields(self.u16(at)?.into(), 16, 1).0 != 0)
    }
}
