//! The fixed-size buffer in which a function's name or a path is put together.

use core::fmt;

use super::memory::ProcessMemory;

/// Separates an incomplete name from the line on which its function is defined, as in `run@12`. The
/// recorder completes such a name from the source.
pub const DEFINITION_LINE_SEPARATOR: char = '@';

/// Text that is silently truncated to `N` bytes.
pub(super) struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Text<N> {
    pub const fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    pub fn push(&mut self, text: &[u8]) {
        for (slot, &byte) in self.bytes.iter_mut().skip(self.len).zip(text) {
            *slot = byte;
            self.len += 1;
        }
    }

    /// Appends the `len` bytes at `address`, up to the first NUL.
    pub fn push_from(&mut self, memory: &impl ProcessMemory, address: u64, len: u64) -> Option<()> {
        let len = len.min((N - self.len) as u64) as usize;
        let added = self.bytes.get_mut(self.len..self.len + len)?;
        memory.read(address, added)?;
        self.len +=
            core::ffi::CStr::from_bytes_until_nul(added).map_or(len, |text| text.count_bytes());
        Some(())
    }

    pub fn push_definition_line(&mut self, line: u32) {
        let _ = fmt::Write::write_fmt(self, format_args!("{DEFINITION_LINE_SEPARATOR}{line}"));
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
