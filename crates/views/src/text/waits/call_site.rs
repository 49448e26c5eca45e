//! Finds the place in the program's own code that is responsible for a wait.

use syscap_capture::KERNEL;
use syscap_profile::{
    CodeTable, Function, LocationId, NO_WAIT_STACK, NodeId, SCRIPT_NOT_READ, Selection,
};

const SYSTEM_LIBRARY_PREFIXES: [&str; 7] =
    [KERNEL, "libc.so", "libc-", "libpthread", "libstdc++", "ld-linux", "[vdso]"];
/// Standard libraries are often linked into the program, so they are recognised by function name.
const STANDARD_FUNCTION_PREFIXES: [&str; 7] =
    ["[", "std::", "<std::", "core::", "__gthread", "__gnu_cxx::", "runtime."];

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
        let ancestry = selection.stacks.ancestry(selection.map_stack(stack));
        let frames: Vec<_> = ancestry.map(|(_, location)| location).collect();
        let code = &selection.profile.code;
        Self::in_script(code, &frames).unwrap_or_else(|| Self::in_native_code(code, &frames))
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
    fn in_native_code(code: &'a CodeTable, frames: &[LocationId]) -> Self {
        let visible = || {
            let functions = frames.iter().map(|&frame| code.function_at(frame));
            functions.filter(|function| !function.library.is_empty())
        };
        let non_system = || visible().filter(|function| !is_system(function));
        let mut application = non_system().filter(|function| !is_standard(function));
        // A language runtime's own threads have no application frames, so other frames stand in.
        let function = application
            .next()
            .or_else(|| non_system().take(3).last())
            .or_else(|| visible().min_by_key(|function| &*function.library == KERNEL));
        let caller = application.next().map(|caller| &*caller.name);
        let caller = caller.filter(|&name| name != "_start").unwrap_or("");
        Self {
            function: function.map_or(NO_WAIT_STACK, |function| &function.name),
            caller,
            caller_label: caller,
            script: None,
        }
    }
}

fn is_system(function: &Function) -> bool {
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
