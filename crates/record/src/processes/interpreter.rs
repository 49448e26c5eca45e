//! Finds the interpreter among the files that a process has mapped.

use std::ffi::CStr;
use std::sync::Arc;

use syscap_base::interpreters::Language;
use syscap_rt::script::Interpreter;
use syscap_symbols::Module;
use syscap_symbols::address_map::{AddressMap, Mapping};

/// What is known of a process's interpreter.
#[derive(Clone, Copy, Default)]
pub struct InterpreterState {
    /// The language of the interpreter's executable or library, if the process has mapped one.
    pub language: Option<Language>,
    /// Whether the program is the interpreter itself, and not one that embeds it.
    pub is_program: bool,
    /// The result of the search for its symbols, if there has been one since that mapping.
    symbols: Option<Option<Interpreter>>,
}

impl InterpreterState {
    pub(super) fn note_mapping(&mut self, module: &Module) {
        let program = Language::of_executable(module.library());
        if let Some(language) = program.or_else(|| Language::of_library(module.library())) {
            self.language = Some(language);
            self.is_program |= program.is_some();
            self.symbols = None;
        }
    }

    /// The symbols through which the interpreter is read.
    pub fn symbols(&mut self, maps: &AddressMap<Arc<Module>>) -> Option<Interpreter> {
        self.language?;
        *self.symbols.get_or_insert_with(|| {
            // The loader prefers the executable's copy of a variable to the library's.
            let named = |is_named: fn(&str) -> Option<Language>| {
                maps.iter().filter(move |mapping| is_named(mapping.module.library()).is_some())
            };
            let mappings: Vec<_> =
                named(Language::of_executable).chain(named(Language::of_library)).collect();
            Interpreter::find(&|name| {
                mappings.iter().find_map(|mapping| exported_address(mapping, name))
            })
        })
    }
}

fn exported_address(mapping: &Mapping<Arc<Module>>, name: &CStr) -> Option<u64> {
    let binary = mapping.module.binary.as_ref()?;
    let bias = binary.load_bias(&mapping.addresses, mapping.offset)?;
    Some(binary.export(name.to_bytes())?.wrapping_add(bias))
}
