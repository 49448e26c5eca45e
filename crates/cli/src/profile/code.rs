//! The functions and source lines of a profile, each stored once.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::capture::TRUNCATED;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Arc<str>,
    /// Empty for a function that no file holds.
    pub library: Arc<str>,
    /// False where the name only says where the code is.
    pub is_named: bool,
    /// Whether a runtime named it: a label, or code that was compiled as it ran.
    pub is_script: bool,
}

/// What views colour a function by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Native,
    Kernel,
    Script,
    /// No code, but a word on the stack, such as the cause of a wait.
    Marker,
}

impl Function {
    pub fn kind(&self) -> Kind {
        match () {
            _ if self.library.is_empty() && self.name.starts_with('[') => Kind::Marker,
            _ if self.is_script => Kind::Script,
            _ if self.library.starts_with('[')
                && self.name != self.library
                && &*self.library != "[vdso]" =>
            {
                Kind::Kernel
            }
            _ => Kind::Native,
        }
    }
}

/// One frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: FunctionId,
    pub file: Option<Arc<str>>,
    /// 0 where it is not known.
    pub line: u32,
    pub is_inlined: bool,
}

pub struct Code {
    functions: Set<Function>,
    locations: Set<Location>,
}

impl Code {
    /// The outermost frame of a stack that is cut short.
    pub const TRUNCATED: LocationId = LocationId(0);
    /// The whole stack of a sample that had no addresses.
    pub const NO_STACK: LocationId = LocationId(1);
    /// The whole stack of a sample whose frames were all filtered out.
    pub const HIDDEN: LocationId = LocationId(2);

    pub(super) fn new() -> Self {
        let mut code = Self { functions: Set::default(), locations: Set::default() };
        for name in [TRUNCATED, "[no stack]", "[hidden]"] {
            code.add_bare(Function {
                name: name.into(),
                library: "".into(),
                is_named: true,
                is_script: false,
            });
        }
        code
    }

    /// Whether `location` is one of the markers above, and no real frame.
    pub fn is_marker(location: LocationId) -> bool {
        location <= Self::HIDDEN
    }

    pub(super) fn add_function(&mut self, function: Function) -> FunctionId {
        FunctionId(self.functions.insert_full(function).0 as u32)
    }

    pub(super) fn add_location(&mut self, location: Location) -> LocationId {
        LocationId(self.locations.insert_full(location).0 as u32)
    }

    /// A frame of which only the function is known.
    pub(super) fn add_bare(&mut self, function: Function) -> LocationId {
        let function = self.add_function(function);
        self.add_location(Location { function, file: None, line: 0, is_inlined: false })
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

    /// A test of frames that asks `matches` once for each function's name.
    pub fn matcher(&self, matches: impl Fn(&str) -> bool) -> impl Fn(LocationId) -> bool {
        let answers: Vec<bool> = self.functions.iter().map(|it| matches(&it.name)).collect();
        move |id| answers[self.location(id).function.0 as usize]
    }
}
