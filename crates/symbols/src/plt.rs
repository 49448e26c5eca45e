//! Names the PLT stubs, through which code calls other libraries.
//!
//! Linkers lay stubs out differently, but each jumps through a slot that a relocation names.

use std::ops::Range;

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::image::Image;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const END_BRANCH: &[u8] = b"\xF3\x0F\x1E\xFA";

/// The addresses of all stubs.
pub fn sections(image: &Image) -> Vec<Range<u64>> {
    let Some(elf) = image.elf() else { return Vec::new() };
    let found = SECTIONS.iter().filter_map(|name| elf.section_by_name(name));
    found.map(|it| it.address()..it.address().saturating_add(it.size())).collect()
}

/// Each stub with its name: `function@plt`, or `[plt]` for the code that binds them.
pub fn stubs(elf: &object::File<'_>) -> Vec<(Range<u64>, Vec<u8>)> {
    let find = match elf.architecture() {
        object::Architecture::X86_64 => x86_64_stubs,
        object::Architecture::Aarch64 => aarch64_stubs,
        _ => return Vec::new(),
    };
    let targets = slot_targets(elf);
    let mut stubs = Vec::new();
    for section in SECTIONS.iter().filter_map(|name| elf.section_by_name(name)) {
        let Ok(code) = section.data() else { continue };
        for (addresses, slots) in find(code, section.address()) {
            let name = match slots.iter().find_map(|slot| targets.get(slot)) {
                Some(target) => [target, &b"@plt"[..]].concat(),
                None => b"[plt]".to_vec(),
            };
            stubs.push((addresses, name));
        }
    }
    stubs
}

/// The addresses of each stub in some code, with the slots that it may jump through.
type Stubs = Vec<(Range<u64>, Vec<u64>)>;

fn x86_64_stubs(code: &[u8], address: u64) -> Stubs {
    // The short form is a jump and two bytes of padding.
    let size = if matches!(code, [0xFF, 0x25, _, _, _, _, 0x66, 0x90, ..]) { 8 } else { 16 };
    let stub = |(index, stub): (usize, &[u8])| {
        let start = address.wrapping_add((index * size) as u64);
        let slots = stub.windows(6).enumerate().filter_map(|(at, code)| {
            let distance = i32::from_le_bytes(code.strip_prefix(b"\xFF\x25")?.try_into().ok()?);
            Some(start.wrapping_add(at as u64 + 6).wrapping_add_signed(distance.into()))
        });
        (start..start.saturating_add(size as u64), slots.collect())
    };
    code.chunks(size).enumerate().map(stub).collect()
}

/// Each stub has `adrp x16, PAGE; ldr x17, [x16, #OFFSET]`, and ends with `br x17`.
fn aarch64_stubs(code: &[u8], address: u64) -> Stubs {
    let (mut stubs, mut start, mut slot) = (Vec::new(), address, 0u64);
    for (index, &bytes) in (0..).zip(code.as_chunks().0) {
        let (at, it) = (address.wrapping_add(4 * index), u32::from_le_bytes(bytes));
        if it & 0x9F00_001F == 0x9000_0010 {
            let pages = ((it >> 5 << 13) as i32 >> 11) | (it >> 29 & 3) as i32;
            slot = (at & !0xFFF).wrapping_add_signed(i64::from(pages) << 12);
        } else if it & 0xFFC0_03FF == 0xF940_0211 {
            slot = slot.wrapping_add(8 * u64::from(it >> 10 & 0xFFF));
        } else if it == 0xD61F_0220 {
            let end = at.saturating_add(4);
            stubs.push((std::mem::replace(&mut start, end)..end, vec![slot]));
        }
    }
    stubs
}

/// The function that each slot of the global offset table leads to.
/// The address in the same file that the loader puts into each slot.
pub fn local_slot_targets(elf: &object::File<'_>) -> HashMap<u64, u64> {
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let local = relocations.filter(|(_, it)| !matches!(it.target(), RelocationTarget::Symbol(_)));
    local.map(|(slot, relocation)| (slot, relocation.addend() as u64)).collect()
}

/// The name of the function that the loader puts into each slot.
pub fn slot_targets<'a>(elf: &object::File<'a>) -> HashMap<u64, &'a [u8]> {
    let table = elf.dynamic_symbol_table();
    // The relocation of an ifunc, such as `memcpy` in libc, gives only the address of its resolver.
    let defined = elf.dynamic_symbols().filter(|symbol| symbol.address() != 0);
    let by_address: HashMap<u64, _> = defined.map(|symbol| (symbol.address(), symbol)).collect();
    let named = elf.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                table.as_ref()?.symbol_by_index(index).ok()?.name_bytes()
            }
            _ => by_address.get(&(relocation.addend() as u64))?.name_bytes(),
        };
        Some((slot, name.ok()?))
    });
    named.collect()
}

/// Returns the target of the code at `address`, if that code starts with a direct jump.
pub fn direct_jump_target(code: &[u8], address: u64) -> Option<u64> {
    if cfg!(target_arch = "aarch64") {
        let jump = Some(u32::from_le_bytes(*code.first_chunk()?)).filter(|it| it >> 26 == 5)?;
        return Some(address.wrapping_add_signed(((jump << 6) as i32 >> 4).into()));
    }
    let jump = code.strip_prefix(END_BRANCH).unwrap_or(code);
    let (len, distance) = match *jump {
        [0xE9, a, b, c, d, ..] => (5, i32::from_le_bytes([a, b, c, d])),
        [0xEB, near, ..] => (2, (near as i8).into()),
        _ => return None,
    };
    let after = address.wrapping_add((code.len() - jump.len() + len) as u64);
    Some(after.wrapping_add_signed(distance.into()))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::direct_jump_target;

    #[test]
    fn only_a_leading_jump_is_followed() {
        assert_eq!(direct_jump_target(b"\xE9\xF0\xFF\xFF\xFF", 0x100), Some(0xF5));
        assert_eq!(direct_jump_target(b"\xF3\x0F\x1E\xFA\xEB\x10", 0x100), Some(0x116));
        assert_eq!(direct_jump_target(b"\x55\xE9\0\0\0\0", 0x100), None);
    }
}
