//! The functions and source locations of a profile, each stored once.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_base::text::file_name;
use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::ModuleId;
use syscap_capture::{TRUNCATED, Tree};

use super::paths;
use crate::IndexSet;

/// The marker at the leaf of a stack that mapped memory without the allocator.
pub const MMAP: &str = "[mmap]";
/// The frame that stands for the script frames that the recorder could not read.
pub const SCRIPT_NOT_READ: &str = syscap_rt::script::NOT_READ;

/// The stacks of a profile, which share their outer frames. A stack's id is the node of its leaf.
pub type Stacks = Tree<LocationId>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(u32);

impl LocationId {
    /// The location's index in a vector from [`CodeTable::by_location`].
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Arc<str>,
    /// The name of the file that holds the function, or empty if no file does. For a script, it
    /// includes as many folders as tell the file from the profile's other scripts.
    pub library: Arc<str>,
    /// The whole path of the script that defines the function.
    pub script_file: Option<Arc<str>>,
    /// Whether the name is a real one, and not a description such as `libc.so.6+0x1234`.
    pub has_symbol: bool,
    /// Whether a runtime named the function, as it does for labels and JIT code.
    pub is_script: bool,
}

/// The category by which views colour a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FunctionKind {
    Native,
    Kernel,
    Script,
    /// A note in a stack that stands for no code, such as the cause of a wait.
    Marker,
}

impl Function {
    /// A function that has a real name, and that no runtime named.
    pub(crate) fn named(name: impl Into<Arc<str>>, library: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            library: library.into(),
            script_file: None,
            has_symbol: true,
            is_script: false,
        }
    }

    /// The library, followed by `line` if that is a known line of a script: `app.py:12`.
    pub fn place(&self, line: u32) -> String {
        if self.script_file.is_some() && line > 0 {
            format!("{}:{line}", self.library)
        } else {
            self.library.to_string()
        }
    }

    pub fn kind(&self) -> FunctionKind {
        if self.library.is_empty() && self.name.starts_with('[') {
            FunctionKind::Marker
        } else if self.is_script {
            FunctionKind::Script
        } else if self.is_in_kernel() {
            FunctionKind::Kernel
        } else {
            FunctionKind::Native
        }
    }

    /// The kernel and its modules have names in brackets. So do the vDSO, and placeholders such as
    /// `[unknown]`, which are their own library.
    fn is_in_kernel(&self) -> bool {
        self.library.starts_with('[') && self.name != self.library && &*self.library != "[vdso]"
    }
}

/// One frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: FunctionId,
    pub file: Option<Arc<str>>,
    /// The line in `file`, or 0 if it is unknown.
    pub line: u32,
    pub is_inlined: bool,
    /// Where the frame's machine code is. Of the locations that share a native frame through inlining,
    /// only the innermost has this.
    pub address: Option<CodeAddress>,
}

impl Location {
    /// A location that is neither inlined nor in machine code.
    pub(crate) fn new(function: FunctionId, file: Option<Arc<str>>, line: u32) -> Self {
        Self { function, file, line, is_inlined: false, address: None }
    }
}

/// An executable or a library in which a stack has a frame.
#[derive(Clone, Debug, Eq)]
pub struct CodeModule {
    pub id: ModuleId,
    pub path: Arc<str>,
}

/// The folder does not count, since the kernel and the loader may reach one file by different paths.
impl PartialEq for CodeModule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && file_name(&self.path) == file_name(&other.path)
    }
}

impl std::hash::Hash for CodeModule {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeModuleId(u32);

/// A byte inside an instruction. It is the same in every process that runs the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    pub module: CodeModuleId,
    /// The position in the module's file.
    pub offset: u64,
}

/// Interns functions and locations. Their ids follow the order in which they were added.
pub struct CodeTable {
    functions: IndexSet<Function>,
    locations: IndexSet<Location>,
    modules: IndexSet<CodeModule>,
    /// The machine code that the capture embeds.
    pub(crate) embedded: Vec<Arc<FunctionCode>>,
    has_scripts: bool,
    /// The labels that differ from their function's name.
    labels: HashMap<FunctionId, Box<str>>,
}

impl CodeTable {
    /// The outermost frame of a truncated stack.
    pub const TRUNCATED: LocationId = LocationId(0);
    /// The whole stack of a sample that had no addresses.
    pub const NO_STACK: LocationId = LocationId(1);
    /// The whole stack of a sample whose frames were all filtered out.
    pub const HIDDEN: LocationId = LocationId(2);

    pub(crate) fn new() -> Self {
        let mut code = Self {
            functions: IndexSet::default(),
            locations: IndexSet::default(),
            modules: IndexSet::default(),
            embedded: Vec::new(),
            has_scripts: false,
            labels: HashMap::default(),
        };
        for name in [TRUNCATED, "[no stack]", "[hidden]"] {
            code.add_marker(name);
        }
        code
    }

    /// Whether `location` is one of the three constants above.
    pub fn is_reserved(location: LocationId) -> bool {
        location <= Self::HIDDEN
    }

    pub(crate) fn add_function(&mut self, function: Function) -> FunctionId {
        self.has_scripts |= function.is_script;
        FunctionId(self.functions.insert_full(function).0 as u32)
    }

    pub(crate) fn add_location(&mut self, location: Location) -> LocationId {
        LocationId(self.locations.insert_full(location).0 as u32)
    }

    pub(crate) fn add_module(&mut self, module: CodeModule) -> CodeModuleId {
        CodeModuleId(self.modules.insert_full(module).0 as u32)
    }

    /// Adds a location of which only the function is known.
    pub(crate) fn add_without_source(&mut self, function: Function) -> LocationId {
        let function = self.add_function(function);
        self.add_location(Location::new(function, None, 0))
    }

    /// Adds a location that says something about a stack, and stands for no code.
    pub(crate) fn add_marker(&mut self, name: &str) -> LocationId {
        self.add_without_source(Function::named(name, ""))
    }

    /// Tells apart the scripts that share a file name, and the script functions that share a name.
    /// Call this once, after the last function has been added.
    pub(crate) fn distinguish_scripts(&mut self) {
        if !self.has_scripts {
            return;
        }
        let functions = std::mem::take(&mut self.functions);
        let scripts = || {
            functions
                .iter()
                .filter_map(|function| Some((&*function.name, function.script_file.as_deref()?)))
        };
        let suffixes = paths::distinct_suffixes(scripts().map(|(_, file)| file));
        let mut namesakes = HashMap::<&str, u32>::default();
        for (name, _) in scripts() {
            *namesakes.entry(name).or_default() += 1;
        }
        // The functions stay distinct and in order, so they keep their ids.
        for function in &functions {
            let Some(file) = function.script_file.as_deref() else {
                self.add_function(function.clone());
                continue;
            };
            let suffix = suffixes[file];
            let id = self.add_function(Function { library: suffix.into(), ..function.clone() });
            if namesakes[&*function.name] > 1 {
                self.labels.insert(id, format!("{} ({suffix})", function.name).into());
            }
        }
    }

    pub fn has_scripts(&self) -> bool {
        self.has_scripts
    }

    /// The function's name, for views that do not show its library. If several scripts have a
    /// function of that name, the file follows it: `run (flask/app.py)`.
    pub fn label(&self, id: FunctionId) -> &str {
        self.labels.get(&id).map_or(&self.function(id).name, |label| label)
    }

    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| &*function.name)
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.0 as usize]
    }

    pub fn module(&self, id: CodeModuleId) -> &CodeModule {
        &self.modules[id.0 as usize]
    }

    pub(crate) fn modules(&self) -> impl Iterator<Item = &CodeModule> {
        self.modules.iter()
    }

    pub fn function_at(&self, id: LocationId) -> &Function {
        self.function(self.location(id).function)
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.iter()
    }

    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.locations.iter()
    }

    /// Returns `classify` of each location's function. It is called only once for each function.
    pub(crate) fn by_location<T: Copy>(&self, classify: impl Fn(&Function) -> T) -> Vec<T> {
        let classes: Vec<T> = self.functions().map(classify).collect();
        self.locations().map(|location| classes[location.function.0 as usize]).collect()
    }
}
