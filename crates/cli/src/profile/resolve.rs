//! Finds the frames at an address: from what the capture embeds, or else from files on this machine
//! that are provably the recorded ones.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use syscap_format::Pid;

use super::code::{Code, Function, Location, LocationId};
use super::facts::Facts;
use super::local::LocalFiles;
use crate::address_map::Mapping;
use crate::capture::names::{self, ModuleId};
use crate::capture::{KALLSYMS, sysprof_symbols};
use crate::symbols::{
    ANONYMOUS, KERNEL, KernelSymbols, Site, SymbolDirs, UNKNOWN, boot_id, library_name,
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
            let decoded = names::decode(&bytes, part, |part, module, offset, site| match module {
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
    /// It holds on to each module, whose address is part of its key.
    by_place: HashMap<(*const Module, u64), (Frames, Arc<Module>)>,
    local: LocalFiles<'a>,
    /// Given if they are to be kept.
    found: Option<&'a mut Found>,
}

/// The names that a capture's stacks came to.
#[derive(Default)]
pub struct Found {
    /// By part, for the places that the capture did not name itself.
    pub sites: BTreeMap<usize, Vec<(ModuleId, u64, Site)>>,
    pub ranges: BTreeSet<sysprof_symbols::Range>,
    /// The index of the part that the capture ends in.
    pub last_part: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(
        mut names: Names,
        facts: &'a Facts,
        dirs: &'a SymbolDirs,
        found: Option<&'a mut Found>,
    ) -> Self {
        names.sysprof.sort_unstable();
        names.jit.insert(syscap_rt::event::TRUNCATED, crate::capture::TRUNCATED.into());
        Self {
            code: Code::new(),
            names,
            facts,
            by_place: HashMap::default(),
            local: LocalFiles::new(dirs),
            found,
        }
    }

    /// A frame that stands for code of which nothing more can be said.
    pub fn placeholder(&mut self, name: &str) -> Frames {
        self.bare(name.into(), name, false)
    }

    /// A frame that says something about a stack, and stands for no code.
    pub fn marker(&mut self, name: &str) -> Frames {
        self.bare(name.into(), "", true)
    }

    pub fn kernel_function(&mut self, name: Arc<str>) -> Frames {
        self.bare(name, KERNEL, true)
    }

    pub fn jit(&mut self, address: Address) -> Option<Frames> {
        self.names.jit.get(&address.stored).cloned().map(|name| self.script(name))
    }

    /// The frame of what a runtime calls `name`.
    fn script(&mut self, name: Arc<str>) -> Frames {
        let Some((function, file, line)) = split_source(&name) else {
            let (is_named, is_script) = (&*name != UNKNOWN, !name.starts_with('['));
            return [self.code.add_bare(Function {
                name,
                library: "".into(),
                is_named,
                is_script,
            })]
            .into();
        };
        // Scripts often have functions of one name.
        let library = library_name(file).into();
        let function = self.code.add_function(Function {
            name: function.into(),
            library,
            is_named: true,
            is_script: true,
        });
        let location = Location { function, file: Some(file.into()), line, is_inlined: false };
        [self.code.add_location(location)].into()
    }

    pub fn user(&mut self, address: Address, mapping: Option<&Mapping<Arc<Module>>>) -> Frames {
        let Some(mapping) = mapping else {
            return self
                .named_by_sysprof(address, None)
                .unwrap_or_else(|| self.placeholder(UNKNOWN));
        };
        let (module, offset) = (&*mapping.module, mapping.offset_of(address.instruction));
        let library = library_name(&module.path);
        if let Some((known, _)) = self.by_place.get(&(module, offset)) {
            return known.clone();
        }
        let embedded = self.names.user.get(&(module.part, module.id.clone()));
        let embedded = embedded.and_then(|sites| sites.get(&offset).cloned());
        let is_settled = embedded.is_some() || self.local.was_given(module);
        if !is_settled && let Some(frames) = self.named_by_sysprof(address, Some(library)) {
            return frames;
        }
        if ["", "//anon", ANONYMOUS].contains(&&*module.path) {
            let listed = embedded.and_then(|site| Some(site.frames.first()?.function.clone()));
            return match listed {
                Some(name) => self.script(name),
                None => self.placeholder(ANONYMOUS),
            };
        }
        let local = (embedded.is_none() || self.local.was_given(module))
            .then(|| self.local.site(module, offset, self.facts))
            .flatten()
            .filter(|site| embedded.is_none() || !site.frames.is_empty());
        local.iter().for_each(|site| self.keep(module.part, &module.id, offset, site));
        let site = local.or(embedded).unwrap_or(Site::unnamed(offset));
        if site.frames.is_empty()
            && let Some(frames) = self.named_by_sysprof(address, Some(library))
        {
            return frames;
        }
        let frames = self.frames(&site, library);
        self.by_place.insert((module, offset), (frames.clone(), mapping.module.clone()));
        frames
    }

    fn keep(&mut self, part: usize, module: &ModuleId, offset: u64, site: &Site) {
        if let Some(found) = &mut self.found {
            found.sites.entry(part).or_default().push((module.clone(), offset, site.clone()));
        }
    }

    /// Tells it what an address came to.
    pub fn settle(&mut self, Address { pid, stored, .. }: Address, frames: &Frames) {
        let Some((found, &outermost)) = self.found.as_mut().zip(frames.first()) else { return };
        if let Function { name, library, is_named: true, .. } =
            self.code.function_at(outermost).clone()
        {
            // A jitmap's name stays whole, since its address is found by it.
            let name = self.names.jit.get(&stored).cloned().unwrap_or(name);
            found.ranges.insert(sysprof_symbols::Range {
                pid,
                first: stored,
                last: stored,
                name,
                tag: library,
            });
        }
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
            None if is_this_boot() => Some(self.local.kernel()),
            embedded => embedded,
        };
        match list
            .and_then(|list| list.find(instruction))
            .map(|it| (it.site, it.library.to_owned()))
        {
            Some((site, library)) => {
                self.keep(part, &ModuleId::Kernel(library.as_str().into()), instruction, &site);
                self.frames(&site, &library)
            }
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
            let function = Function {
                name: frame.function.clone(),
                library: library.clone(),
                is_named: true,
                is_script: false,
            };
            let function = self.code.add_function(function);
            let (file, line) = (frame.file.clone(), frame.line);
            self.code.add_location(Location { function, file, line, is_inlined: depth > 0 })
        });
        frames.collect()
    }

    fn bare(&mut self, name: Arc<str>, library: &str, is_named: bool) -> Frames {
        [self.code.add_bare(Function { name, library: library.into(), is_named, is_script: false })]
            .into()
    }
}

/// The parts of `function (file:line)`, as labels and GJS name frames. GJS may add a column.
fn split_source(name: &str) -> Option<(&str, &str, u32)> {
    fn number(text: &str) -> Option<(&str, u32)> {
        let (before, digits) = text.rsplit_once(':')?;
        Some((before, digits.parse().ok()?))
    }
    let (function, source) = name.strip_suffix(')')?.split_once(" (")?;
    let (file, line) = number(source).map_or((source, 0), |last| number(last.0).unwrap_or(last));
    let is_source = !function.is_empty() && (line > 0 || file.contains(['.', '/']));
    is_source.then_some((function, file, line))
}
