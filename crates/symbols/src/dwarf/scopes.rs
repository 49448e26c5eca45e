//! Identifies functions by their DWARF entries, and builds qualified names for those of C++ that have no
//! mangled name.
//!
//! GCC omits the mangled name of anything that is local to a file, so every lambda would read
//! `operator()`. The scopes of such a function are the DWARF entries that enclose its declaration.

use std::hash::BuildHasher;

use foldhash::HashMap;
use gimli::{AttributeValue, DwLang, UnitOffset, UnitRef, constants as dw};

use crate::dwarf::Slice;

/// The most links that are followed from an inlined call, through the definition, to the declaration.
const MAX_LINKS: usize = 8;
const MAX_SCOPE_DEPTH: usize = 32;

pub fn lacks_scope(name: &[u8], language: Option<DwLang>) -> bool {
    let cpp = [
        dw::DW_LANG_C_plus_plus,
        dw::DW_LANG_C_plus_plus_03,
        dw::DW_LANG_C_plus_plus_11,
        dw::DW_LANG_C_plus_plus_14,
        dw::DW_LANG_C_plus_plus_17,
        dw::DW_LANG_C_plus_plus_20,
    ];
    !name.starts_with(b"_Z") && language.is_some_and(|language| cpp.contains(&language))
}

/// Whether the entry is a function that the linker dropped. gold leaves those at address 0, where a long
/// one overlaps real code.
pub fn is_discarded(unit: UnitRef<'_, Slice<'_>>, entry: UnitOffset) -> bool {
    let first_range = || unit.die_ranges(&unit.entry(entry).ok()?).ok()?.next().ok()?;
    first_range().is_some_and(|range| range.begin == 0)
}

/// A number for the function of an entry, which comes from the place of its declaration if that is known.
/// `base` is the position in the file's `.debug_info` from which the unit's offset counts.
pub fn definition(unit: UnitRef<'_, Slice<'_>>, base: usize, entry: UnitOffset) -> Option<u32> {
    let hasher = foldhash::quality::FixedState::default();
    let (offset, _) = declaration(unit, entry)?;
    let entry = unit.entry(offset).ok()?;
    let place = || {
        let AttributeValue::FileIndex(index) = entry.attr_value(dw::DW_AT_decl_file)? else {
            return None;
        };
        let path =
            unit.attr_string(unit.line_program.as_ref()?.header().file(index)?.path_name()).ok()?;
        let name = path.slice().rsplit(|&byte| byte == b'/').next();
        Some(hasher.hash_one((name, entry.attr_value(dw::DW_AT_decl_line)?.udata_value())))
    };
    let position =
        || hasher.hash_one((base + unit.header.offset().0, unit.dwo_id.map(|id| id.0), offset.0));
    // Two namesakes rarely share so short a number, and it keeps captures small.
    Some((place().unwrap_or_else(position) % 99_991) as u32 + 1)
}

/// For each scope in a unit, in order, the scope around it.
type Parents = Vec<(UnitOffset, UnitOffset)>;

/// The parents for each compilation unit. The key is the unit's address in memory, which is fixed once
/// it is parsed.
#[derive(Default)]
pub struct Scopes(HashMap<usize, Parents>);

impl Scopes {
    pub fn qualify(&mut self, unit: UnitRef<'_, Slice<'_>>, entry: UnitOffset) -> Option<String> {
        let key = std::ptr::from_ref(unit.unit) as usize;
        let parents = self.0.entry(key).or_insert_with(|| parents(unit).unwrap_or_default());
        let (mut parts, mut next) = (Vec::new(), Some(entry));
        while let Some(entry) = next.filter(|_| parts.len() < MAX_SCOPE_DEPTH) {
            let (declaration, name) = declaration(unit, entry)?;
            parts.push(name);
            let found = parents.binary_search_by_key(&declaration, |&(child, _)| child);
            next = found.ok().map(|index| parents[index].1);
        }
        parts.reverse();
        Some(parts.join("::"))
    }
}

fn parents(unit: UnitRef<'_, Slice<'_>>) -> gimli::Result<Parents> {
    let scopes = [
        dw::DW_TAG_namespace,
        dw::DW_TAG_class_type,
        dw::DW_TAG_structure_type,
        dw::DW_TAG_union_type,
        dw::DW_TAG_subprogram,
    ];
    let (mut entries, mut open, mut parents) = (unit.entries_raw(None)?, Vec::new(), Vec::new());
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(kind) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(kind.attributes())?;
        while open.pop_if(|&mut (_, outer)| outer >= depth).is_some() {}
        if scopes.contains(&kind.tag()) {
            parents.extend(open.last().map(|&(parent, _)| (offset, parent)));
            open.push((offset, depth));
        }
    }
    Ok(parents)
}

/// Returns the declaration of the entry at `offset`, and its unqualified name. Returns `None` if the
/// declaration is in another unit.
fn declaration(
    unit: UnitRef<'_, Slice<'_>>,
    mut offset: UnitOffset,
) -> Option<(UnitOffset, String)> {
    for _ in 0..MAX_LINKS {
        let entry = unit.entry(offset).ok()?;
        let links = [dw::DW_AT_abstract_origin, dw::DW_AT_specification];
        if let Some(link) = links.into_iter().find_map(|link| entry.attr_value(link)) {
            let AttributeValue::UnitRef(target) = link else { return None };
            offset = target;
            continue;
        }
        let name = match entry.attr_value(dw::DW_AT_name) {
            Some(name) => unit.attr_string(name).ok()?.to_string_lossy().into_owned(),
            None if entry.tag() == dw::DW_TAG_namespace => "(anonymous namespace)".into(),
            None => {
                let number =
                    |name| entry.attr_value(name).and_then(|it| it.udata_value()).unwrap_or(0);
                format!(
                    "{{lambda at {}:{}}}",
                    number(dw::DW_AT_decl_line),
                    number(dw::DW_AT_decl_column)
                )
            }
        };
        return Some((offset, name));
    }
    None
}
