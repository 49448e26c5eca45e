//! Finds the place in the program's own code that is responsible for a wait.

use syscap_capture::KERNEL;
use syscap_profile::{Function, NO_WAIT_STACK, NodeId, Selection};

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
}

impl<'a> CallSite<'a> {
    /// Takes the innermost two functions that belong neither to the system nor to a standard library.
    pub fn find(selection: &Selection<'a>, stack: NodeId) -> Self {
        let profile = selection.profile;
        let is_hidden =
            |name: &str| selection.filter.hide.as_ref().is_some_and(|hide| hide.is_match(name));
        let visible = || {
            let frames = profile.stacks.ancestry(stack);
            frames
                .map(|(_, location)| profile.code.function_at(location))
                .filter(|function| !function.library.is_empty() && !is_hidden(&function.name))
        };
        let non_system = || visible().filter(|function| !is_system(function));
        let mut application = non_system().filter(|function| !is_standard(function));
        // A language runtime's own threads have no application frames, so other frames stand in.
        let function = application
            .next()
            .or_else(|| non_system().take(3).last())
            .or_else(|| visible().min_by_key(|function| &*function.library == KERNEL));
        let caller = application.next().map(|caller| &*caller.name);
        Self {
            function: function.map_or(NO_WAIT_STACK, |function| &function.name),
            caller: caller.filter(|&name| name != "_start").unwrap_or(""),
        }
    }
}

fn is_system(function: &Function) -> bool {
    SYSTEM_LIBRARY_PREFIXES.iter().any(|prefix| function.library.starts_with(prefix))
}

fn is_standard(function: &Function) -> bool {
    STANDARD_FUNCTION_PREFIXES.iter().any(|prefix| function.name.starts_with(prefix))
}
