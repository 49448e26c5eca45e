//! Finds the place in the program's own code that is responsible for a wait or a sample.

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_capture::KERNEL;
use syscap_profile::{
    CodeTable, Function, LocationId, NO_WAIT_STACK, NodeId, SCRIPT_NOT_READ, Selection, Wait,
};

use super::shorten::shorten;

/// The most columns for a function in a sentence.
const NAME_COLUMNS: usize = 48;
const SYSTEM_LIBRARY_PREFIXES: [&str; 7] =
    [KERNEL, "libc.so", "libc-", "libpthread", "libstdc++", "ld-linux", "[vdso]"];
/// Standard libraries are often linked into the program, so they are recognised by function name.
const STANDARD_FUNCTION_PREFIXES: [&str; 10] = [
    "[",
    "std::",
    "<std::",
    "core::",
    "<core::",
    "parking_lot",
    "lock_api::",
    "__gthread",
    "__gnu_cxx::",
    "runtime.",
];

/// The function that waits, and its caller. A name that does not apply is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite<'a> {
    pub function: &'a str,
    pub caller: &'a str,
    /// The caller's name, with the file where that tells script functions apart.
    pub caller_label: &'a str,
    /// The frame that waits, if it belongs to a script.
    pub script: Option<LocationId>,
}

impl<'a> CallSite<'a> {
    /// `stack` is one of the profile's stacks.
    pub fn find(selection: &Selection<'a>, stack: NodeId) -> Self {
        Self::find_with_frame(selection, stack).0
    }

    /// Also returns the frame of the function, which has its line.
    pub fn find_with_frame(selection: &Selection<'a>, stack: NodeId) -> (Self, Option<LocationId>) {
        let ancestry = selection.stacks.ancestry(selection.map_stack(stack));
        let frames: Vec<_> = ancestry.map(|(_, location)| location).collect();
        let code = &selection.profile.code;
        match Self::in_script(code, &frames) {
            Some(site) => (site, site.script),
            None => Self::in_native_code(code, &frames),
        }
    }

    /// Formats the site as `function < caller`. It is empty if the site is.
    pub fn describe(&self, code: &CodeTable) -> String {
        let mut text = shorten(self.function, NAME_COLUMNS);
        if let Some(frame) = self.script {
            text += &format!(" ({})", code.function_at(frame).place(code.location(frame).line));
        }
        if !self.caller.is_empty() {
            text += &format!(" < {}", shorten(self.caller_label, NAME_COLUMNS));
        }
        text
    }

    /// Adds the keys for the site to a JSON object.
    pub fn add_to_json(&self, code: &CodeTable, object: &mut Value) {
        let location = self.script.map(|frame| code.location(frame));
        object["function"] = json!((!self.function.is_empty()).then_some(self.function));
        object["file"] = json!(location.and_then(|location| location.file.as_deref()));
        object["line"] = json!(location.map(|location| location.line).filter(|&line| line > 0));
        object["caller"] = json!((!self.caller.is_empty()).then_some(self.caller));
    }

    /// Takes the innermost script function outside the language's standard library, or else the
    /// innermost of all. The native code that it calls only carries out the wait.
    fn in_script(code: &'a CodeTable, frames: &[LocationId]) -> Option<Self> {
        let scripts = frames.iter().copied().filter(|&frame| {
            let function = code.function_at(frame);
            function.script_file.is_some() || &*function.name == SCRIPT_NOT_READ
        });
        let is_own =
            |frame| !code.function_at(frame).script_file.as_deref().is_some_and(is_standard_script);
        let innermost_own = scripts.clone().position(is_own);
        let mut scripts = scripts.skip(innermost_own.unwrap_or(0));
        let frame = scripts.next()?;
        let caller = scripts.next().map(|caller| code.location(caller).function);
        let function = code.function_at(frame);
        Some(Self {
            function: &function.name,
            caller: caller.map_or("", |caller| &code.function(caller).name),
            caller_label: caller.map_or("", |caller| code.label(caller)),
            script: function.script_file.is_some().then_some(frame),
        })
    }

    /// Takes the innermost two functions that belong neither to the system nor to a standard library.
    fn in_native_code(code: &'a CodeTable, frames: &[LocationId]) -> (Self, Option<LocationId>) {
        let function_at = |frame: &LocationId| code.function_at(*frame);
        let visible =
            || frames.iter().copied().filter(|frame| !function_at(frame).library.is_empty());
        let non_system = || visible().filter(|frame| !is_system(function_at(frame)));
        let mut application = non_system().filter(|frame| !is_standard(function_at(frame)));
        // A language runtime's own threads have no application frames, so other frames stand in.
        let frame = application
            .next()
            .or_else(|| non_system().take(3).last())
            .or_else(|| visible().min_by_key(|frame| &*function_at(frame).library == KERNEL));
        let caller = application.next().map(|caller| &*function_at(&caller).name);
        let caller = caller.filter(|&name| name != "_start").unwrap_or("");
        let function = frame.map_or(NO_WAIT_STACK, |frame| &function_at(&frame).name);
        (Self { function, caller, caller_label: caller, script: None }, frame)
    }
}

/// Finds the call site of each stack once.
pub struct CallSites<'a> {
    pub selection: &'a Selection<'a>,
    known: HashMap<NodeId, CallSite<'a>>,
}

impl<'a> CallSites<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Self {
        Self { selection, known: HashMap::default() }
    }

    pub fn of_stack(&mut self, stack: NodeId) -> CallSite<'a> {
        *self.known.entry(stack).or_insert_with(|| CallSite::find(self.selection, stack))
    }

    /// A thread that waits for a CPU is runnable, so no call site is to blame.
    pub fn of_wait(&mut self, wait: &Wait) -> CallSite<'a> {
        if wait.cause.is_blocked() { self.of_stack(wait.stack) } else { CallSite::default() }
    }
}

pub fn is_system(function: &Function) -> bool {
    SYSTEM_LIBRARY_PREFIXES.iter().any(|prefix| function.library.starts_with(prefix))
}

/// Whether a script is part of the standard library of Python, Ruby or node.
fn is_standard_script(path: &str) -> bool {
    let is_built_in = ["<frozen ", "<internal:", "node:"].iter().any(|name| path.starts_with(name));
    let is_installed =
        ["/lib/python3", "/lib64/python3", "/lib/ruby/"].iter().any(|folder| path.contains(folder));
    let is_package = ["-packages/", "/gems/"].iter().any(|folder| path.contains(folder));
    is_built_in || (is_installed && !is_package)
}

fn is_standard(function: &Function) -> bool {
    STANDARD_FUNCTION_PREFIXES.iter().any(|prefix| function.name.starts_with(prefix))
}
