//! The functions and source locations of a profile, each stored once.

use std::sync::Arc;

use syscap_capture::{TRUNCATED, Tree};

use crate::IndexSet;

/// The stacks of a profile, which share their outer frames. A stack's id is the node of its leaf.
pub type Stacks = Tree<LocationId>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Arc<str>,
    /// The name of the file that holds the function, or empty if no file does.
    pub library: Arc<str>,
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
        Self { name: name.into(), library: library.into(), has_symbol: true, is_script: false }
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
}

/// Interns functions and locations. Their ids follow the order in which they were added.
pub struct CodeTable {
    functions: IndexSet<Function>,
    locations: IndexSet<Location>,
}

impl CodeTable {
    /// The outermost frame of a truncated stack.
    pub const TRUNCATED: LocationId = LocationId(0);
    /// The whole stack of a sample that had no addresses.
    pub const NO_STACK: LocationId = LocationId(1);
    /// The whole stack of a sample whose frames were all filtered out.
    pub const HIDDEN: LocationId = LocationId(2);

    pub(crate) fn new() -> Self {
        let mut code = Self { functions: IndexSet::default(), locations: IndexSet::default() };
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
        FunctionId(self.functions.insert_full(function).0 as u32)
    }

    pub(crate) fn add_location(&mut self, location: Location) -> LocationId {
        LocationId(self.locations.insert_full(location).0 as u32)
    }

    /// Adds a location of which only the function is known.
    pub(crate) fn add_without_source(&mut self, function: Function) -> LocationId {
        let function = self.add_function(function);
        self.add_location(Location { function, file: None, line: 0, is_inlined: false })
    }

    /// Adds a location that says something about a stack, and stands for no code.
    pub(crate) fn add_marker(&mut self, name: &str) -> LocationId {
        self.add_without_source(Function::named(name, ""))
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.0 as usize]
    }

    pub fn function_at(&self, id: LocationId) -> &Function {
        self.function(self.location(id).function)
    }

    /// Turns a predicate on function names into one on locations. It tests each name only once.
    pub fn matcher(&self, matches: impl Fn(&str) -> bool) -> impl Fn(LocationId) -> bool {
        let is_match: Vec<bool> =
            self.functions.iter().map(|function| matches(&function.name)).collect();
        move |id| is_match[self.location(id).function.0 as usize]
    }
}
