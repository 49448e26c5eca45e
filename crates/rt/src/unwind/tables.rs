//! Finds the unwind entry of an address in `.eh_frame` or `.debug_frame`.

use core::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Expression, FrameDescriptionEntry,
    NativeEndian, UnwindExpression, UnwindSection,
};

use super::storage::{Row, Scratch, Slice};

const ADDRESS_SIZE: u8 = 8;

/// The two encodings of unwind tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SectionKind {
    /// `.eh_frame`
    EhFrame,
    /// `.debug_frame`
    DebugFrame,
}

/// A section of unwind entries. All of its addresses are link-time addresses within the binary.
#[derive(Clone, Copy)]
pub struct FrameSection<'a> {
    /// The section's encoding.
    pub kind: SectionKind,
    /// The section's contents.
    pub data: &'a [u8],
    /// The section's address, to which the addresses in its entries are relative.
    pub address: u64,
}

/// Runs `$body` with `$section` bound to gimli's type for the encoding. The two types have the same
/// methods.
macro_rules! with_section {
    ($source:expr, |$section:ident| $body:expr) => {
        match $source.kind {
            SectionKind::EhFrame => {
                let mut $section = EhFrame::new($source.data, NativeEndian);
                $section.set_address_size(ADDRESS_SIZE);
                $section.set_vendor(super::arch::VENDOR);
                $body
            }
            SectionKind::DebugFrame => {
                let mut $section = DebugFrame::new($source.data, NativeEndian);
                $section.set_address_size(ADDRESS_SIZE);
                $section.set_vendor(super::arch::VENDOR);
                $body
            }
        }
    };
}

impl<'a> FrameSection<'a> {
    /// The address of the `.eh_frame` that an `.eh_frame_hdr` indexes, if it has a search table.
    pub fn eh_frame_address(header: &[u8], header_address: u64) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, ADDRESS_SIZE).ok()?;
        header.table().and(header.eh_frame_ptr().direct().ok())
    }

    /// Finds the entry that covers `address` through the section's `.eh_frame_hdr`.
    pub fn search(
        self,
        header: &[u8],
        header_address: u64,
        address: u64,
    ) -> Option<UnwindEntry<'a>> {
        let bases = self.bases().set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, ADDRESS_SIZE).ok()?;
        let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = usize::try_from(entry.checked_sub(self.address)?).ok()?;
        self.entry_at(offset).filter(|entry| entry.addresses().contains(&address))
    }

    /// The entry that starts `offset` bytes into the section.
    pub fn entry_at(self, offset: usize) -> Option<UnwindEntry<'a>> {
        let fde = with_section!(self, |section| {
            section.fde_from_offset(&self.bases(), offset.into(), UnwindSection::cie_from_offset)
        });
        Some(UnwindEntry { section: self, fde: fde.ok()? })
    }

    /// Calls `visit` with the address range and the offset of every entry. Stops at the first
    /// damaged entry.
    pub fn for_each_entry(self, mut visit: impl FnMut(Range<u64>, usize)) {
        let bases = self.bases();
        with_section!(self, |section| {
            let mut entries = section.entries(&bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
                {
                    visit(fde.initial_address()..fde.end_address(), fde.offset());
                }
            }
        });
    }

    fn bases(self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address)
    }
}

/// The unwind entry (FDE) of one function.
pub struct UnwindEntry<'a> {
    section: FrameSection<'a>,
    fde: FrameDescriptionEntry<Slice<'a>>,
}

impl<'a> UnwindEntry<'a> {
    /// The address range of the function's code.
    pub fn addresses(&self) -> Range<u64> {
        self.fde.initial_address()..self.fde.end_address()
    }

    /// Whether the function is the trampoline that a signal handler returns to.
    pub fn is_signal_frame(&self) -> bool {
        self.fde.is_signal_trampoline()
    }

    pub(super) fn return_register(&self) -> gimli::Register {
        self.fde.cie().return_address_register()
    }

    pub(super) fn row<'s>(&self, address: u64, scratch: &'s mut Scratch) -> Option<&'s Row> {
        let bases = self.section.bases();
        with_section!(self.section, |section| {
            self.fde.unwind_info_for_address(&section, &bases, scratch, address).ok()
        })
    }

    pub(super) fn expression(
        &self,
        expression: UnwindExpression<usize>,
    ) -> Option<(Expression<Slice<'a>>, gimli::Encoding)> {
        let bytes = with_section!(self.section, |section| expression.get(&section));
        Some((bytes.ok()?, self.fde.cie().encoding()))
    }
}
