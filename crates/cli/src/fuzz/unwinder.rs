//! Gives the unwinder any bytes as its tables, its code and its stack.

use std::ops::Range;

use syscap_rt::unwind::{self, AddressSpace, FrameSection, Kind, Place, Registers, Unwinder};

use crate::symbols::Copied;

/// All three lie at address 0.
struct Anything<'a> {
    bytes: &'a [u8],
    section: FrameSection<'a>,
    entries: Vec<(Range<u64>, usize)>,
}

impl AddressSpace for Anything<'_> {
    fn version(&self, _: u64) -> u32 {
        1
    }

    fn place(&self, address: u64) -> Place<'_> {
        let listed = self.entries.iter().find(|(range, _)| range.contains(&address));
        let entry = listed.and_then(|&(_, offset)| self.section.entry_at(offset));
        match (entry.or_else(|| self.section.search(self.bytes, 0, address)), address >> 4 & 7) {
            (Some(entry), _) => Place::Described(entry, address),
            (None, 0) => Place::Unmapped,
            (None, 1) => Place::Stub,
            (None, 2) => Place::Sized((address >> 8) as u32),
            (None, _) => Place::Bare,
        }
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        self.bytes.get(range.start as usize..range.end as usize)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        (address & 64 == 0).then_some(address & !63)
    }
}

/// The last bytes are the registers.
pub fn run(bytes: &[u8]) {
    let kind = if bytes.len().is_multiple_of(2) { Kind::EhFrame } else { Kind::DebugFrame };
    let section = FrameSection { kind, data: bytes, address: 0 };
    let mut space = Anything { bytes, section, entries: Vec::new() };
    section.for_each_entry(|range, offset| space.entries.push((range, offset)));
    let mut registers = Registers::default();
    for (register, &byte) in registers.0.iter_mut().zip(bytes.iter().rev()) {
        *register = (i64::from(byte) - 8) as u64;
    }
    let mut addresses = [0; 64];
    let stack = Copied { start: 0, bytes };
    let walk = Unwinder::<16>::default().walk(registers, &space, &stack, &mut addresses);
    assert!((1..=addresses.len()).contains(&walk.len) && addresses[0] == registers.pc());
    unwind::fixed_frame_size(bytes);
    unwind::called_address(&space, registers.pc());
}
