//! Finds the compilation unit of an address, and parses no other unit if it can.
//!
//! An `addr2line::Context` parses the header and the abbreviations of every unit in its `.debug_info`.
//! The C library has thousands of units, of which a recording needs a few. So a unit that
//! `.debug_aranges` lists gets a context of its own, whose `.debug_info` has only that unit. All other
//! lookups share one context for the whole file.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use foldhash::HashMap;
use gimli::{DebugInfoOffset, Dwarf, Section, SectionId, constants as dw};

use super::Slice;

type LazyContext<'a> = OnceCell<Option<Box<Context<Slice<'a>>>>>;

pub struct Units<'a> {
    dwarf: Arc<Dwarf<Slice<'a>>>,
    /// The ranges in `.debug_aranges` by their starts, each with the offset of its unit.
    ranges: Vec<(Range<u64>, usize)>,
    single: HashMap<usize, LazyContext<'a>>,
    whole: LazyContext<'a>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<Slice<'a>>) -> Self {
        // Each context would parse the whole supplementary file again.
        let ranges = if dwarf.sup().is_some() { Vec::new() } else { listed_ranges(&dwarf) };
        Self {
            single: ranges.iter().map(|&(_, unit)| (unit, OnceCell::new())).collect(),
            ranges,
            dwarf: Arc::new(dwarf),
            whole: OnceCell::new(),
        }
    }

    /// Returns a context for `address`, and the offset in the file's `.debug_info` at which the context's
    /// own starts.
    pub fn context_at(&self, address: u64) -> Option<(&Context<Slice<'a>>, usize)> {
        self.single_context_at(address).or_else(|| {
            let parse = || Context::from_arc_dwarf(self.dwarf.clone()).ok().map(Box::new);
            Some((self.whole.get_or_init(parse).as_deref()?, 0))
        })
    }

    fn single_context_at(&self, address: u64) -> Option<(&Context<Slice<'a>>, usize)> {
        let before = self.ranges.partition_point(|(range, _)| range.start <= address);
        let &(_, unit) = self.ranges[..before].last().filter(|(range, _)| address < range.end)?;
        let context = self.single.get(&unit)?.get_or_init(|| self.parse_single(unit));
        Some((context.as_deref()?, unit))
    }

    /// Returns `None` if the unit at `offset` cannot be read without the others.
    fn parse_single(&self, offset: usize) -> Option<Box<Context<Slice<'a>>>> {
        let whole = &*self.dwarf;
        let header = whole.debug_info.header_from_offset(DebugInfoOffset(offset)).ok()?;
        let abbreviations = whole.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        while !entries.is_empty() {
            let Some(kind) = entries.read_abbreviation().ok()? else { continue };
            let mut forms = kind.attributes().iter().map(|attribute| attribute.form());
            if forms.any(|form| matches!(form, dw::DW_FORM_ref_addr | dw::DW_FORM_indirect)) {
                return None;
            }
            entries.skip_attributes(kind.attributes()).ok()?;
        }

        let unit = whole.debug_info.reader().slice().get(offset..)?;
        let unit = Slice::new(unit.get(..header.length_including_self())?, gimli::NativeEndian);
        let Ok(mut dwarf) = Dwarf::load(|id| {
            Ok::<_, Infallible>(if id == SectionId::DebugInfo { unit } else { Slice::default() })
        });
        dwarf.debug_abbrev = whole.debug_abbrev;
        dwarf.debug_addr = whole.debug_addr;
        dwarf.debug_line = whole.debug_line;
        dwarf.debug_line_str = whole.debug_line_str;
        dwarf.debug_str = whole.debug_str;
        dwarf.debug_str_offsets = whole.debug_str_offsets;
        dwarf.ranges = whole.ranges;
        Context::from_dwarf(dwarf).ok().map(Box::new)
    }
}

/// Stops at the first damaged header. The addresses that are then missing use the whole file's context.
fn listed_ranges(dwarf: &Dwarf<Slice<'_>>) -> Vec<(Range<u64>, usize)> {
    let mut ranges = Vec::new();
    let mut headers = dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            let gimli::Range { begin, end } = entry.range();
            // The linker leaves the ranges of functions that it dropped, at address 0.
            if begin != 0 && begin < end {
                ranges.push((begin..end, header.debug_info_offset().0));
            }
        }
    }
    ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
    ranges
}
