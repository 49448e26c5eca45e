//! Resolves one word of a stack to its locations.
//!
//! For user code, the sources of symbols are tried in this order: the user's symbol folders, syscap's
//! embedded symbols, Sysprof's embedded symbols, and the recorded files on this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use syscap_base::procfs::boot_id;
use syscap_base::text::file_name;
use syscap_capture::symbols::{ModuleId, SymbolInfo};
use syscap_capture::sysprof_symbols::SymbolRange;
use syscap_capture::{ANONYMOUS, Frame, KERNEL, KernelMarker, ScriptFrame, UNKNOWN};
use syscap_format::{Context, Pid};
use syscap_symbols::SymbolDirs;
use syscap_symbols::address_map::Mapping;

use super::embedded_symbols::{EmbeddedSymbols, KernelFunction};
use super::module::Module;
use crate::local_files::LocalFiles;
use crate::model::{
    CaptureInfo, CodeAddress, CodeModule, CodeTable, Function, Location, LocationId,
    SCRIPT_NOT_READ,
};

/// The locations at one address: the function that was called, and then those inlined into it.
pub type Locations = Rc<[LocationId]>;

/// One word of a stack, with the process that it belongs to.
#[derive(Clone, Copy)]
pub struct StackAddress {
    pub part: usize,
    pub pid: Pid,
    /// The word as the stack has it, which is usually a return address.
    pub word: u64,
    /// An address inside the instruction that the word stands for.
    pub instruction: u64,
}

/// The symbols that were resolved for a capture's stacks, for a copy of the capture to embed.
#[derive(Default)]
pub struct ResolvedSymbols {
    /// The modules, offsets and symbols that syscap's embedded symbols lacked, by part.
    pub by_part: BTreeMap<usize, Vec<(ModuleId, u64, SymbolInfo)>>,
    /// The symbol of every address, in the form that Sysprof reads.
    pub sysprof_ranges: BTreeSet<SymbolRange>,
    /// The index of the part in which the capture ends.
    pub last_part: usize,
}

pub struct Resolver<'a> {
    pub code: CodeTable,
    info: &'a CaptureInfo,
    embedded: EmbeddedSymbols,
    local: LocalFiles,
    /// The locations at each offset of each module. A key has the module's address in memory, which
    /// cannot be reused because the entry holds the module.
    cache: HashMap<(*const Module, u64), (Locations, Arc<Module>)>,
    output: Option<&'a mut ResolvedSymbols>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        mut embedded: EmbeddedSymbols,
        info: &'a CaptureInfo,
        symbol_dirs: &SymbolDirs,
        output: Option<&'a mut ResolvedSymbols>,
    ) -> Self {
        embedded.finish();
        let local = LocalFiles::new(symbol_dirs, info);
        Self { code: CodeTable::new(), info, embedded, local, cache: HashMap::default(), output }
    }

    pub fn into_code(mut self) -> CodeTable {
        self.code.distinguish_scripts();
        self.code.embedded = self.embedded.code;
        self.code
    }

    /// Resolves a word that follows a marker for `context`.
    pub fn resolve<'m>(
        &mut self,
        context: Context,
        address: StackAddress,
        find_mapping: impl FnOnce() -> Option<&'m Mapping<Arc<Module>>>,
    ) -> Locations {
        let frame = self.embedded.frame_names.frame(context, address.word);
        let locations = match frame {
            Frame::Native { context: Context::User, .. } => self.user(address, find_mapping()),
            Frame::Native { context: Context::Kernel, .. } => self.kernel(address),
            Frame::Native { context: Context::Hypervisor, .. } => self.placeholder("[hypervisor]"),
            Frame::Native { .. } => self.placeholder("[guest]"),
            Frame::Script(_) | Frame::Marker(_) => self.named_frame(&frame),
        };
        self.output_sysprof_range(address, &locations);
        locations
    }

    /// Resolves an address that is known to be in user code.
    pub fn resolve_user(
        &mut self,
        address: StackAddress,
        mapping: Option<&Mapping<Arc<Module>>>,
    ) -> Locations {
        let locations = self.user(address, mapping);
        self.output_sysprof_range(address, &locations);
        locations
    }

    fn user(&mut self, address: StackAddress, mapping: Option<&Mapping<Arc<Module>>>) -> Locations {
        let Some(mapping) = mapping else {
            return self.sysprof_symbol(address, None).unwrap_or_else(|| self.placeholder(UNKNOWN));
        };
        let module = &*mapping.module;
        let offset = mapping.offset_of(address.instruction);
        if let Some((locations, _)) = self.cache.get(&(module, offset)) {
            return locations.clone();
        }

        let library = file_name(&module.path);
        let embedded = self.embedded.user_symbol(module, offset).cloned();
        let has_user_files = self.local.has_user_files(&module.id);
        if embedded.is_none()
            && !has_user_files
            && let Some(locations) = self.sysprof_symbol(address, Some(library))
        {
            return locations;
        }
        if ["", "//anon", ANONYMOUS].contains(&&*module.path) {
            // This is JIT code, whose symbols are the names that its runtime listed.
            return match embedded.as_ref().and_then(|symbol| symbol.frames.first()) {
                Some(listed) => self.named_frame(&Frame::from_name(&listed.function)),
                None => self.placeholder(ANONYMOUS),
            };
        }

        let local = match embedded {
            None => self.local.symbol(&module.id, &module.path, offset),
            Some(_) if has_user_files => self
                .local
                .symbol(&module.id, &module.path, offset)
                .filter(|symbol| !symbol.frames.is_empty()),
            Some(_) => None,
        };
        if let Some(symbol) = &local {
            self.output_symbol(module.part, &module.id, offset, symbol);
        }
        let symbol = local.or(embedded).unwrap_or(SymbolInfo::unnamed(offset));
        if symbol.frames.is_empty()
            && let Some(locations) = self.sysprof_symbol(address, Some(library))
        {
            return locations;
        }
        let code_module = CodeModule { id: module.id.clone(), path: module.path.clone() };
        let address = CodeAddress { module: self.code.add_module(code_module), offset };
        let locations = self.add_symbol(&symbol, library, Some(address));
        self.cache.insert((module, offset), (locations.clone(), mapping.module.clone()));
        locations
    }

    fn kernel(&mut self, address: StackAddress) -> Locations {
        let StackAddress { part, instruction, .. } = address;
        if let Some(function) = self.embedded.kernel_function(part, instruction).cloned() {
            return self.add_symbol(&function.symbol, &function.library, None);
        }
        if let Some(KernelFunction { library, symbol }) = self.search_kallsyms(part, instruction) {
            self.output_symbol(part, &ModuleId::Kernel(library.clone()), instruction, &symbol);
            return self.add_symbol(&symbol, &library, None);
        }
        self.sysprof_symbol(address, Some(KERNEL))
            .unwrap_or_else(|| self.add_symbol(&SymbolInfo::unnamed(instruction), KERNEL, None))
    }

    /// Searches the part's own list, or else the running kernel's if the part is from this boot.
    fn search_kallsyms(&mut self, part: usize, address: u64) -> Option<KernelFunction> {
        let is_this_boot = || {
            let recording = self.info.parts[part].recording.as_ref();
            recording.is_some_and(|recording| {
                !recording.boot_id.is_empty() && recording.boot_id == boot_id()
            })
        };
        let kallsyms = match self.embedded.kallsyms(part) {
            Some(embedded) => embedded,
            None if is_this_boot() => self.local.kernel_symbols(),
            None => return None,
        };
        let entry = kallsyms.find(address)?;
        Some(KernelFunction { library: entry.library.into(), symbol: entry.site })
    }

    /// Sysprof's symbols cannot tell apart what an address held at different times. So they serve only
    /// the parts that syscap did not record, which have nothing better.
    fn sysprof_symbol(
        &mut self,
        address: StackAddress,
        library: Option<&str>,
    ) -> Option<Locations> {
        if self.info.parts[address.part].recording.is_some() {
            return None;
        }
        let range = self.embedded.sysprof_range(address.pid, address.word)?;
        // Sysprof gives these names to the addresses for which it found no symbol.
        if range.name.starts_with("In file ") || range.name.starts_with("In File ") {
            return None;
        }
        let function = Function::named(range.name.clone(), library.unwrap_or(&range.tag));
        Some(self.add_without_source(function))
    }

    /// Adds the location of a script frame or a marker.
    pub fn named_frame(&mut self, frame: &Frame) -> Locations {
        // All calls of one kind share a function, and the file that they work on is their location's.
        if let Frame::Marker(name) = frame
            && let Some(KernelMarker { call, target: Some(target) }) = KernelMarker::parse(name)
        {
            let function = self
                .code
                .add_function(Function::named(KernelMarker { call, target: None }.to_string(), ""));
            return [self.code.add_location(Location::new(function, Some(target.into()), 0))]
                .into();
        }
        match frame {
            Frame::Script(script) => self.add_script(script),
            Frame::Marker(name) => self.add_without_source(Function {
                has_symbol: &**name != UNKNOWN,
                is_script: &**name == SCRIPT_NOT_READ,
                ..Function::named(name.clone(), "")
            }),
            Frame::Native { .. } => self.placeholder(UNKNOWN),
        }
    }

    fn add_script(&mut self, script: &ScriptFrame) -> Locations {
        let library = script.file.as_deref().map_or("", file_name);
        let function = Function {
            is_script: true,
            script_file: script.file.clone(),
            ..Function::named(script.function.clone(), library)
        };
        let function = self.code.add_function(function);
        let location = Location::new(function, script.file.clone(), script.line.unwrap_or(0));
        [self.code.add_location(location)].into()
    }

    fn add_symbol(
        &mut self,
        symbol: &SymbolInfo,
        library: &str,
        address: Option<CodeAddress>,
    ) -> Locations {
        if symbol.frames.is_empty() {
            let function = Function::named(symbol.label(library), library);
            let function = self.code.add_function(Function { has_symbol: false, ..function });
            let location = Location { address, ..Location::new(function, None, 0) };
            return [self.code.add_location(location)].into();
        }
        let library: Arc<str> = library.into();
        let locations = symbol.frames.iter().rev().enumerate().map(|(depth, frame)| {
            let function =
                self.code.add_function(Function::named(frame.function.clone(), library.clone()));
            self.code.add_location(Location {
                function,
                file: frame.file.clone(),
                line: frame.line,
                is_inlined: depth > 0,
                address: address.filter(|_| depth + 1 == symbol.frames.len()),
            })
        });
        locations.collect()
    }

    /// Adds a location for code of which nothing more is known than `name`.
    fn placeholder(&mut self, name: &str) -> Locations {
        self.add_without_source(Function { has_symbol: false, ..Function::named(name, name) })
    }

    fn add_without_source(&mut self, function: Function) -> Locations {
        [self.code.add_without_source(function)].into()
    }

    fn output_symbol(&mut self, part: usize, module: &ModuleId, offset: u64, symbol: &SymbolInfo) {
        if let Some(output) = &mut self.output {
            output.by_part.entry(part).or_default().push((module.clone(), offset, symbol.clone()));
        }
    }

    fn output_sysprof_range(&mut self, address: StackAddress, locations: &Locations) {
        let Some(output) = &mut self.output else { return };
        let Some(&outermost) = locations.first() else { return };
        let function = self.code.function_at(outermost);
        if !function.has_symbol {
            return;
        }
        // A script frame keeps its whole name, because the copy finds the frame's new word by that.
        let stored_name = self.embedded.frame_names.frame(Context::User, address.word).name();
        output.sysprof_ranges.insert(SymbolRange {
            pid: address.pid,
            first: address.word,
            last: address.word,
            name: stored_name.map_or_else(|| function.name.clone(), Arc::from),
            tag: function.library.clone(),
        });
    }
}
