//! Removes an interpreter's own frames from the stacks of its scripts.
//!
//! The interpreter's work then counts as the self value of the script function that caused it. That
//! work includes the calls that the interpreter makes to the C library, so whether a frame of the C
//! library stays depends on its caller: it stays below a native extension.
//!
//! A stack changes only if it has both a script frame and a frame of a known interpreter. That leaves
//! out an interpreter's start-up, native threads, and JIT runtimes.

use syscap_base::interpreters::Language;
use syscap_capture::{ANONYMOUS, NodeId};

use crate::model::{CodeTable, Function, FunctionKind, MMAP, Stacks};

/// The file names of glibc's and musl's parts start with one of these.
const C_LIBRARY_PREFIXES: [&str; 15] = [
    "libc.so",
    "libc-2.",
    "libc.musl-",
    "libm.so",
    "libm-2.",
    "libpthread.so",
    "libpthread-2.",
    "libdl.so",
    "libdl-2.",
    "librt.so",
    "librt-2.",
    "ld-linux",
    "ld-2.",
    "ld-musl-",
    "[vdso]",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Script,
    Interpreter,
    /// The C library, or the marker that stands for its `mmap`.
    CLibrary,
    /// The function of the C library that calls `main`, or unnamed code from an interpreter's JIT.
    Runtime,
    Marker,
    /// An extension, a program that embeds the interpreter, or the kernel.
    Native,
}

impl Role {
    fn of(function: &Function) -> Self {
        if function.is_script {
            Self::Script
        } else if function.kind() == FunctionKind::Marker {
            if &*function.name == MMAP { Self::CLibrary } else { Self::Marker }
        } else if Language::of_module(&function.library).is_some() {
            Self::Interpreter
        } else if &*function.library == ANONYMOUS {
            Self::Runtime
        } else if !C_LIBRARY_PREFIXES.iter().any(|prefix| function.library.starts_with(prefix)) {
            Self::Native
        } else if function.name.starts_with("__libc_start_") {
            Self::Runtime
        } else {
            Self::CLibrary
        }
    }
}

/// What is known of a stack from its outermost frame down to one node.
#[derive(Clone, Copy)]
struct Prefix {
    /// The stack without the interpreter's frames.
    stripped: NodeId,
    has_script: bool,
    has_interpreter: bool,
    /// Whether a call to the C library from here is made by native code that stays visible.
    is_in_native_code: bool,
}

/// Returns new stacks, and the node in them for each of `stacks`. Returns `None` if no stack changes.
pub fn remove(code: &CodeTable, stacks: &Stacks) -> Option<(Stacks, Vec<NodeId>)> {
    if !code.has_scripts() {
        return None;
    }
    let roles = code.by_location(Role::of);
    if !roles.contains(&Role::Interpreter) {
        return None;
    }

    // The stacks that do not change keep their nodes.
    let mut new_stacks = stacks.clone();
    let mut map = vec![NodeId::ROOT];
    let mut prefixes = vec![Prefix {
        stripped: NodeId::ROOT,
        has_script: false,
        has_interpreter: false,
        is_in_native_code: false,
    }];
    let mut has_changed = false;
    for (node, parent, location) in stacks.iter() {
        let role = roles[location.index()];
        let mut prefix = prefixes[parent.slot()];
        prefix.has_script |= role == Role::Script;
        prefix.has_interpreter |= role == Role::Interpreter;
        if !matches!(role, Role::CLibrary | Role::Marker) {
            prefix.is_in_native_code = role == Role::Native;
        }
        if prefix.is_in_native_code || matches!(role, Role::Script | Role::Marker) {
            prefix.stripped = new_stacks.child(prefix.stripped, location);
        }
        let changes = prefix.has_script && prefix.has_interpreter;
        has_changed |= changes;
        map.push(if changes { prefix.stripped } else { node });
        prefixes.push(prefix);
    }
    has_changed.then_some((new_stacks, map))
}
