//! Finds a binary's functions by address, in all of its symbol tables.

use std::cmp::Reverse;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::{Binary, debug_file};
use crate::image::Image;
use crate::plt;

struct Symbol {
    start: u64,
    /// Assembly often gives no size; such a symbol ends with its section.
    end: u64,
    has_size: bool,
    is_global: bool,
    name: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    names: Vec<u8>,
    /// Whether the table lists local functions too. A symbol without a size then extends to the next
    /// symbol.
    is_complete: bool,
}

impl SymbolTable {
    pub fn new(binary: &Binary) -> Self {
        let mut table = Self::default();
        let full = binary.image_with(".symtab");
        let mini = if full.is_none() { debug_file::mini(binary) } else { None };
        if let Some(elf) = full.or(mini.as_ref()).and_then(Image::elf) {
            table.add(&elf, elf.symbols());
            table.is_complete = true;
        }
        if let Some(elf) = binary.image.elf() {
            if full.is_none() {
                table.add(&elf, elf.dynamic_symbols());
            }
            for (stub, name) in plt::stubs(&elf) {
                table.push(stub, true, true, &name);
            }
        }
        if binary.metadata().is_none() {
            table.name_jump_targets(binary);
        }
        table.keep_best_aliases();
        table
    }

    fn add<'a>(&mut self, elf: &object::File<'a>, symbols: object::SymbolIterator<'a, '_>) {
        for symbol in symbols {
            let (Some(index), Ok(name)) = (symbol.section_index(), symbol.name_bytes()) else {
                continue;
            };
            let Ok(section) = elf.section_by_index(index) else { continue };
            let is_code = match symbol.kind() {
                SymbolKind::Text => true,
                SymbolKind::Unknown => section.kind() == SectionKind::Text && symbol.is_global(),
                _ => false,
            };
            if is_code && !name.is_empty() {
                let end = match symbol.size() {
                    0 => section.address().saturating_add(section.size()),
                    size => symbol.address().saturating_add(size),
                };
                self.push(symbol.address()..end, symbol.size() > 0, !symbol.is_local(), name);
            }
        }
    }

    fn push(&mut self, code: std::ops::Range<u64>, has_size: bool, is_global: bool, name: &[u8]) {
        let name_start = self.names.len();
        self.names.extend_from_slice(name);
        let name = name_start..self.names.len();
        self.symbols.push(Symbol { start: code.start, end: code.end, has_size, is_global, name });
    }

    /// Names the vDSO's function bodies. In many kernels, each exported function is one jump to a body
    /// that has no symbol.
    fn name_jump_targets(&mut self, binary: &Binary) {
        for index in 0..self.symbols.len() {
            let Symbol { start, ref name, .. } = self.symbols[index];
            let name = self.names[name.clone()].to_vec();
            let code = binary.loaded_from(start).and_then(|at| binary.image.bytes().get(at));
            let target = code.and_then(|code| plt::direct_jump_target(code, start));
            if let Some(body) = target.and_then(|target| binary.unwind_entry(target)) {
                self.push(body.addresses(), true, false, &name);
            }
        }
    }

    /// Of several names for one function, keeps the one that programmers call it by.
    fn keep_best_aliases(&mut self) {
        let names = &self.names;
        self.symbols.sort_unstable_by(|a, b| {
            let rank = |symbol: &Symbol| {
                let name = &names[symbol.name.clone()];
                let bare = name.split(|&byte| byte == b'@').next().unwrap_or(name);
                // One `@` marks a version kept only for old programs.
                let is_outdated = name.len() > bare.len() && !name[bare.len()..].starts_with(b"@@");
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                (
                    Reverse((symbol.has_size, symbol.is_global)),
                    is_outdated,
                    underscores,
                    bare.len(),
                    name,
                )
            };
            a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b)))
        });
        self.symbols.dedup_by_key(|symbol| symbol.start);
        // A label without a size, inside a function that has one, is not a function.
        let mut covered_to = 0;
        self.symbols.retain(|symbol| {
            if symbol.has_size {
                covered_to = covered_to.max(symbol.end);
            }
            symbol.has_size || symbol.start >= covered_to
        });
    }

    /// Returns the start and the name of the function that contains `address`. Code without a symbol
    /// never gets the name of a neighbouring function.
    pub fn find(&self, binary: &Binary, address: u64) -> Option<(u64, &[u8])> {
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        let is_inside = symbol.has_size
            || match binary.unwind_entry(address) {
                Some(function) => function.addresses().contains(&symbol.start),
                None => self.is_complete,
            };
        is_inside.then(|| (symbol.start, &self.names[symbol.name.clone()]))
    }
}
