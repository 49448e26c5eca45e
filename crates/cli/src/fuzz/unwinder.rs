//! Fuzzes the unwinder, with the same arbitrary bytes as its unwind tables, code and stack.

use std::ops::Range;

use syscap_rt::unwind::{
    self, AddressSpace, CodeInfo, CodeKey, FrameSection, Registers, SectionKind, Unwinder,
};
use syscap_symbols::StackCopy;

/// An address space in which the unwind tables, the code and the stack all start at address 0.
struct FuzzedSpace<'a> {
    bytes: &'a [u8],
    section: FrameSection<'a>,
    entries: Vec<(Range<u64>, usize)>,
}

impl AddressSpace for FuzzedSpace<'_> {
    fn key(&self, address: u64) -> CodeKey {
        CodeKey { body: 1, position: address }
    }

    fn place(&self, address: u64) -> CodeInfo<'_> {
        let covering = self.entries.iter().find(|(range, _)| range.contains(&address));
        let entry = covering.and_then(|&(_, offset)| self.section.entry_at(offset));
        match (entry.or_else(|| self.section.search(self.bytes, 0, address)), address >> 4 & 7) {
            (Some(entry), _) => CodeInfo::HasEntry(entry, address),
            (None, 0) => CodeInfo::Unmapped,
            (None, 1) => CodeInfo::Stub,
            (None, 2) => CodeInfo::FixedFrame((address >> 8) as u32),
            (None, _) => CodeInfo::NoUnwindInfo,
        }
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        self.bytes.get(range.start as usize..range.end as usize)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        (address & 64 == 0).then_some(address & !63)
    }
}

/// Unwinds one stack. The registers are taken from the last bytes of the input.
pub fn run(bytes: &[u8]) {
    let kind =
        if bytes.len().is_multiple_of(2) { SectionKind::EhFrame } else { SectionKind::DebugFrame };
    let section = FrameSection { kind, data: bytes, address: 0 };
    let mut space = FuzzedSpace { bytes, section, entries: Vec::new() };
    section.for_each_entry(|range, offset| space.entries.push((range, offset)));
    let mut registers = Registers::default();
    for (register, &byte) in registers.0.iter_mut().zip(bytes.iter().rev()) {
        *register = (i64::from(byte) - 8) as u64;
    }
    let mut addresses = [0; 64];
    let stack = StackCopy { start: 0, bytes };
    let walk = Unwinder::<16>::default().walk(registers, &space, &stack, &mut addresses);
    assert!((1..=addresses.len()).contains(&walk.len) && addresses[0] == registers.pc());
    unwind::fixed_frame_size(bytes);
    unwind::direct_call_target(&space, registers.pc());
}
