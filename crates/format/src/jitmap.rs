//! The entries of a jitmap frame.

use std::fmt;

use crate::bytes::Bytes;
use crate::text::Text;

/// Pairs of an address and the name that it stands for in the capture's stacks.
#[derive(Clone)]
pub struct JitNames<'a> {
    entries: Bytes<'a>,
    remaining: u32,
}

impl<'a> JitNames<'a> {
    /// Returns `None` unless `entries` holds `count` complete entries.
    pub(crate) fn new(entries: Bytes<'a>, count: u32) -> Option<Self> {
        let names = Self { entries, remaining: count };
        (names.clone().count() == count as usize).then_some(names)
    }
}

impl<'a> Iterator for JitNames<'a> {
    type Item = (u64, Text<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let address = self.entries.u64(0)?;
        let name = self.entries.text(8)?;
        self.entries.take(8 + name.0.len() + 1)?;
        Some((address, name))
    }
}

impl fmt::Debug for JitNames<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.clone()).finish()
    }
}
