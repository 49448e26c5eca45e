//! Finds the frames at an address: from what the capture embeds, or else from files on this machine
//! that are provably the recorded ones.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use syscap_format::Pid;

use super::code::{Code, Function, Location, LocationId};
use super::facts::Facts;
use crate::address_map::Mapping;
use crate::capture::names::{self, ModuleId};
use crate::capture::{KALLSYMS, sysprof_symbols};
use crate::symbols::{
    ANONYMOUS, Binary, KERNEL, KernelSymbols, Site, Symbolizer, UNKNOWN, boot_id, library_name,
    open_regular,
};

/// A mapped file within one part of a capture.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Module {
    pub part: usize,
    pub id: ModuleId,
    pub path: Arc<str>,
}

/// All the names that a capture embeds. Keys start with the index of a part.
#[derive(Default)]
pub struct Names {
    pub jit: HashMap<u64, Arc<str>>,
    user: HashMap<(usize, ModuleId), HashMap<u64, Site>>,
    kernel: HashMap<(usize, u64), (Arc<str>, Site)>,
    kallsyms: HashMap<usize, KernelSymbols>,
    sysprof: Vec<sysprof_symbols::Range>,
}

impl Names {
    /// `is_ours` says that syscap recorded the part, whose own names then cover all of `kallsyms`.
    pub fn wants(path: &str, is_ours: bool) -> bool {
        let plain = path.trim_end_matches(".gz");
        path == names::FILE || plain == sysprof_symbols::FILE || (plain == KALLSYMS && !is_ours)
    }

    /// Takes a whole file that it [wants](Self::wants).
    pub fn add(
        &mut self,
        part: usize,
        path: &str,
        bytes: Vec<u8>,
        big_endian: bool,
    ) -> Result<(), String> {
        if path == names::FILE {
            let decoded = names::decode(&bytes, |module, offset, site| match module {
                ModuleId::Kernel(library) => {
                    drop(self.kernel.insert((part, offset), (library.clone(), site)))
                }
                _ => {
                    drop(self.user.entry((part, module.clone())).or_default().insert(offset, site))
                }
            });
            return decoded.ok_or_else(|| format!("a damaged {path} file was passed over"));
        }
        if path.starts_with(KALLSYMS) {
            self.kallsyms.insert(part, KernelSymbols::parse(bytes));
        } else {
            self.sysprof.extend(sysprof_symbols::decode(&bytes, big_endian));
        }
        Ok(())
    }
}

/// The frames at one address, outermost first.
pub type Frames = Rc<[LocationId]>;

/// An address in a stack.
#[derive(Clone, Copy)]
pub struct Address {
    pub part: usize,
    pub pid: Pid,
    /// As the stack has it.
    pub stored: u64,
    /// Inside the instruction that it stands for.
    pub instruction: u64,
}

pub struct Resolver<'a> {
    pub code: Code,
    names: Names,
    facts: &'a Facts,
    by_place: HashMap<(*const Module, u64), Frames>,
    local: LocalFiles,
}

#[derive(Default)]
struct LocalFiles {
    binaries: HashMap<(ModuleId, Arc<str>), Option<Arc<Binary>>>,
    symbolizer: Symbolizer,
    kernel: Option<KernelSymbols>,
}

impl<'a> Resolver<'a> {
    pub fn new(mut names: Names, facts: &'a Facts) -> Self {
        names.sysprof.sort_unstable();
        Self {
            code: Code::new(),
            names,
            facts,
            by_place: HashMap::default(),
            local: LocalFiles::default(),
        }
    }

    /// A frame that stands for code of which nothing more can be said.
    pub fn placeholder(&mut self, name: &str) -> Frames {
        self.bare(name.into(), name, false)
    }

    pub fn jit(&mut self, address: Address) -> Option<Frames> {
        let name = self.names.jit.get(&address.stored)?.clone();
        let is_named = &*name != UNKNOWN;
        Some(self.bare(name, "", is_named))
    }

    pub fn user(&mut self, address: Address, mapping: Option<&Mapping<Arc<Module>>>) -> Frames {
        let library = mapping.map(|mapping| library_name(&mapping.module.path));
        if let Some(frames) = self.named_by_sysprof(address, library) {
            return frames;
        }
        let (Some(mapping), Some(library)) = (mapping, library) else {
            return self.placeholder(UNKNOWN);
        };
        let module = &*mapping.module;
        if ["", "//anon", ANONYMOUS].contains(&&*module.path) {
            return self.placeholder(ANONYMOUS);
        }
        let offset = mapping.offset_of(address.instruction);
        if let Some(known) = self.by_place.get(&(module, offset)) {
            return known.clone();
        }
        let embedded = self.names.user.get(&(module.part, module.id.clone()));
        let site = embedded.and_then(|sites| sites.get(&offset).cloned());
        let site = site.or_else(|| self.local.site(module, offset, self.facts));
        let frames = self.frames(&site.unwrap_or(Site::unnamed(offset)), library);
        self.by_place.insert((module, offset), frames.clone());
        frames
    }

    pub fn kernel(&mut self, address: Address) -> Frames {
        let Address { part, instruction, .. } = address;
        if let Some((library, site)) = self.names.kernel.get(&(part, instruction)).cloned() {
            return self.frames(&site, &library);
        }
        let is_this_boot = || {
            let recorded = self.facts.parts[part].recording.as_ref().map(|it| &*it.boot_id);
            recorded.is_some_and(|id| !id.is_empty() && id == boot_id())
        };
        let list = match self.names.kallsyms.get(&part) {
            None if is_this_boot() => {
                Some(&*self.local.kernel.get_or_insert_with(KernelSymbols::local))
            }
            embedded => embedded,
        };
        match list
            .and_then(|list| list.find(instruction))
            .map(|it| (it.site, it.library.to_owned()))
        {
            Some((site, library)) => self.frames(&site, &library),
            None => self
                .named_by_sysprof(address, Some(KERNEL))
                .unwrap_or_else(|| self.frames(&Site::unnamed(instruction), KERNEL)),
        }
    }

    /// `__symbols__` knows no time, so it serves only captures that have nothing better.
    fn named_by_sysprof(&mut self, address: Address, library: Option<&str>) -> Option<Frames> {
        if self.facts.parts[address.part].recording.is_some() {
            return None;
        }
        let range =
            sysprof_symbols::find(&self.names.sysprof, address.pid, address.stored)?.clone();
        // That is what Sysprof calls an address that it could not name.
        let is_named = !range.name.starts_with("In file ") && !range.name.starts_with("In File ");
        is_named.then(|| self.bare(range.name, library.unwrap_or(&range.tag), true))
    }

    fn frames(&mut self, site: &Site, library: &str) -> Frames {
        if site.frames.is_empty() {
            return self.bare(site.label(library), library, false);
        }
        let library: Arc<str> = library.into();
        let frames = site.frames.iter().rev().enumerate().map(|(depth, frame)| {
            let function =
                Function { name: frame.function.clone(), library: library.clone(), is_named: true };
            let function = self.code.add_function(function);
            let (file, line) = (frame.file.clone(), frame.line);
            self.code.add_location(Location { function, file, line, is_inlined: depth > 0 })
        });
        frames.collect()
    }

    fn bare(&mut self, name: Arc<str>, library: &str, is_named: bool) -> Frames {
        [self.code.add_bare(Function { name, library: library.into(), is_named })].into()
    }
}

impl LocalFiles {
    fn site(&mut self, module: &Module, offset: u64, facts: &Facts) -> Option<Site> {
        let key = (module.id.clone(), module.path.clone());
        let binary =
            self.binaries.entry(key).or_insert_with(|| open_recorded(module, facts).map(Arc::new));
        Some(self.symbolizer.resolve(binary.as_ref()?, offset))
    }
}

/// The file at the module's path, if it is still the one that was recorded.
fn open_recorded(module: &Module, facts: &Facts) -> Option<Binary> {
    let path = Path::new(&*module.path);
    let binary = match &*module.path {
        "[vdso]" => Binary::vdso()?,
        _ => Binary::open(open_regular(path).filter(|_| path.is_absolute())?, path, None)?,
    };
    let is_same = match &module.id {
        ModuleId::BuildId(id) => binary.build_id() == Some(id),
        // A rebuilt file often gets the inode of the old one.
        ModuleId::File { inode, .. } => {
            let file = binary.metadata()?;
            file.ino() == *inode && file.ctime() <= facts.wall_seconds()?
        }
        ModuleId::Kernel(_) => false,
    };
    is_same.then_some(binary)
}
