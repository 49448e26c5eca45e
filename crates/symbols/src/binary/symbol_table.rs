//! Finds a binary's functions by address, in all of its symbol tables.

use std::cmp::Reverse;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind};

use super::{Binary, debug_file};
use crate::image::Image;
use crate::{demangle, plt};

struct Symbol {
    start: u64,
    /// Assembly often gives no size; such a symbol ends with its section.
    end: u64,
    has_size: bool,
    is_global: bool,
    is_weak: bool,
    name: std::ops::Range<usize>,
    /// The source file of a local symbol, as an index into the table's files, or 0.
    file: u32,
}

#[derive(Default)]
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    names: Vec<u8>,
    /// Whether the table lists local functions too. A symbol without a size then extends to the next
    /// symbol.
    is_complete: bool,
    /// The further names of functions, in the order of their addresses.
    aliases: Vec<Symbol>,
    /// Whether the linker is one that can fold identical functions into one.
    may_be_folded: bool,
    /// The names of source files, which are numbered from 1.
    files: Vec<String>,
    /// The unqualified names that functions of several files have.
    namesakes: OnceLock<HashSet<Box<[u8]>>>,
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
        let comment = binary.image.section(".comment").unwrap_or_default();
        table.may_be_folded = binary.image.has_section(".note.gnu.gold-version")
            || ["LLD", "mold"]
                .iter()
                .any(|linker| memchr::memmem::find(&comment, linker.as_bytes()).is_some());
        table.keep_best_aliases();
        table
    }

    fn add<'a>(&mut self, elf: &object::File<'a>, symbols: object::SymbolIterator<'a, '_>) {
        for symbol in symbols {
            if symbol.kind() == SymbolKind::File {
                self.files.push(symbol.name().unwrap_or_default().into());
            }
            let (Some(index), Ok(name)) = (symbol.section_index(), symbol.name_bytes()) else {
                continue;
            };
            let Ok(section) = elf.section_by_index(index) else { continue };
            let is_code = match symbol.kind() {
                SymbolKind::Text => true,
                // A local label is usually a place inside a function, but the loader's `_start` is
                // local too. AArch64 marks the start of code with `$x`.
                SymbolKind::Unknown => {
                    let is_entry = symbol.address() == elf.entry() && !name.starts_with(b"$");
                    is_executable(&section) && (symbol.is_global() || is_entry)
                }
                _ => false,
            };
            if is_code && !name.is_empty() {
                let end = match symbol.size() {
                    0 => section.address().saturating_add(section.size()),
                    size => symbol.address().saturating_add(size),
                };
                self.push(symbol.address()..end, symbol.size() > 0, !symbol.is_local(), name);
                if let Some(added) = self.symbols.last_mut() {
                    added.is_weak = symbol.is_weak();
                    added.file = if symbol.is_local() { self.files.len() as u32 } else { 0 };
                }
            }
        }
    }

    fn push(&mut self, code: std::ops::Range<u64>, has_size: bool, is_global: bool, name: &[u8]) {
        let name_start = self.names.len();
        self.names.extend_from_slice(name);
        let name = name_start..self.names.len();
        self.symbols.push(Symbol {
            start: code.start,
            end: code.end,
            has_size,
            is_global,
            is_weak: false,
            name,
            file: 0,
        });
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
        let mut last_start = None;
        self.aliases = self
            .symbols
            .extract_if(.., |symbol| last_start.replace(symbol.start) == Some(symbol.start))
            .collect();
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
        self.symbol(binary, address).map(|symbol| (symbol.start, self.name(symbol)))
    }

    /// The addresses of the function that contains `address`, if its symbol has a size.
    pub fn extent(&self, binary: &Binary, address: u64) -> Option<std::ops::Range<u64>> {
        self.symbol(binary, address).filter(|it| it.has_size).map(|it| it.start..it.end)
    }

    fn name(&self, symbol: &Symbol) -> &[u8] {
        &self.names[symbol.name.clone()]
    }

    /// See [`Binary::remark_at`].
    pub fn remark(&self, binary: &Binary, address: u64, has_source: bool) -> Option<String> {
        let symbol = self.symbol(binary, address)?;
        let file = || {
            let file = self
                .files
                .get((symbol.file as usize).checked_sub(1)?)
                .filter(|file| !file.is_empty())?;
            (!has_source && self.has_namesake(symbol)).then(|| file.clone())
        };
        self.describe_sharing(symbol).or_else(file)
    }

    /// Linkers and compilers give identical functions one address. Such a function must be told from a mere
    /// alias, as `__libc_malloc` is of `malloc`.
    fn describe_sharing(&self, symbol: &Symbol) -> Option<String> {
        const MAX_EXAMINED: usize = 1000;
        let later =
            &self.aliases[self.aliases.partition_point(|alias| alias.start < symbol.start)..];
        let aliases =
            later.iter().take_while(|alias| alias.start == symbol.start).take(MAX_EXAMINED);
        let is_mangled = |symbol| demangle::is_mangled(self.name(symbol));
        let own = std::cell::LazyCell::new(|| demangle::readable(self.name(symbol)));
        let is_variant = |a: &str, b: &str| a.contains(b.trim_matches('_'));
        let mut others = Vec::new();
        for alias in aliases.filter(|alias| alias.has_size && alias.end == symbol.end) {
            let name = demangle::readable(self.name(alias));
            let is_other = if is_mangled(symbol) && is_mangled(alias) {
                name != *own
            } else {
                self.may_be_folded
                    && !symbol.is_weak
                    && !alias.is_weak
                    && !is_variant(&name, &own)
                    && !is_variant(&own, &name)
            };
            others.extend(is_other.then_some(name));
        }
        others.sort_unstable();
        others.dedup();
        match &others[..] {
            [] => None,
            [only] => Some(format!("shares its code with {only}")),
            _ => Some(format!("shares its code with {} other functions", others.len())),
        }
    }

    fn has_namesake(&self, symbol: &Symbol) -> bool {
        // The parts that a compiler splits off a function have its name before a dot.
        let stem =
            |symbol| self.name(symbol).split(|&byte| byte == b'.').next().unwrap_or_default();
        let namesakes = self.namesakes.get_or_init(|| {
            let mut files = HashMap::default();
            let whole = self.symbols.iter().filter(|symbol| {
                !demangle::is_mangled(self.name(symbol)) && stem(symbol) == self.name(symbol)
            });
            whole
                .filter(|symbol| *files.entry(stem(symbol)).or_insert(symbol.file) != symbol.file)
                .map(|symbol| stem(symbol).into())
                .collect()
        });
        namesakes.contains(stem(symbol))
    }

    fn symbol(&self, binary: &Binary, address: u64) -> Option<&Symbol> {
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        let is_inside = symbol.has_size
            || match binary.unwind_entry(address) {
                Some(function) => function.addresses().contains(&symbol.start),
                None => self.is_complete,
            };
        is_inside.then_some(symbol)
    }
}

/// This goes by the flags, because the code sections of a separate debug file have no contents.
fn is_executable(section: &object::Section<'_, '_>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
}
