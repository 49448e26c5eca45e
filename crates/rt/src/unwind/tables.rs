//! Finds the unwind entry of an address in `.eh_frame` or `.debug_frame`.

use core::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, Expression,
    FrameDescriptionEntry, NativeEndian, UnwindExpression, UnwindSection,
};

use super::evaluate::{Row, Scratch};

pub(super) type Slice<'a> = EndianSlice<'a, NativeEndian>;

const ADDRESS_SIZE: u8 = 8;

/// The two encodings of unwind tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `.eh_frame`
    EhFrame,
    /// `.debug_frame`
    DebugFrame,
}

/// A section of unwind entries. All addresses here are as the binary numbers them.
#[derive(Clone, Copy)]
pub struct FrameSection<'a> {
    /// Its encoding.
    pub kind: Kind,
    /// Its contents.
    pub data: &'a [u8],
    /// Its address, from which entries count theirs.
    pub address: u64,
}

/// Runs `$body` with `$section` as gimli's type for the encoding, which differ only by name.
macro_rules! with_section {
    ($source:expr, |$section:ident| $body:expr) => {
        match $source.kind {
            Kind::EhFrame => {
                let mut $section = EhFrame::new($source.data, NativeEndian);
                $section.set_address_size(ADDRESS_SIZE);
                $section.set_vendor(super::arch::VENDOR);
                $body
            }
            Kind::DebugFrame => {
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
    pub fn address_in_header(header: &[u8], header_address: u64) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, ADDRESS_SIZE).ok()?;
        header.table().and(header.eh_frame_ptr().direct().ok())
    }

    /// Finds the entry that covers `address` through the section's `.eh_frame_hdr`.
    pub fn search(self, header: &[u8], header_address: u64, address: u64) -> Option<Entry<'a>> {
        let bases = self.bases().set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, ADDRESS_SIZE).ok()?;
        let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = usize::try_from(entry.checked_sub(self.address)?).ok()?;
        self.entry_at(offset).filter(|entry| entry.addresses().contains(&address))
    }

    /// The entry that starts `offset` bytes into the section.
    pub fn entry_at(self, offset: usize) -> Option<Entry<'a>> {
        let fde = with_section!(self, |section| {
            section.fde_from_offset(&self.bases(), offset.into(), UnwindSection::cie_from_offset)
        });
        Some(Entry { section: self, fde: fde.ok()? })
    }

    /// Visits the addresses and the offset of every entry, up to the first that is damaged.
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

/// How to unwind one function.
pub struct Entry<'a> {
    section: FrameSection<'a>,
    fde: FrameDescriptionEntry<Slice<'a>>,
}

impl<'a> Entry<'a> {
    /// The function's code.
    pub fn addresses(&self) -> Range<u64> {
        self.fde.initial_address()..self.fde.end_address()
    }

    /// Whether it is the code that a signal handler returns to.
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
