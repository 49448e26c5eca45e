//! Reads symbols from the files on this machine that are provably the recorded ones.

use std::path::Path;

use syscap_capture::symbols::{ModuleId, SymbolInfo};
use syscap_symbols::{BinaryStore, Identity, KernelSymbols, SymbolDirs, Symbolizer};

use super::module::Module;

pub struct LocalFiles {
    binaries: BinaryStore,
    symbolizer: Symbolizer,
    kernel: Option<KernelSymbols>,
    /// When the recording began, in nanoseconds since 1970.
    recorded_at_nanos: Option<i64>,
}

impl LocalFiles {
    pub fn new(symbol_dirs: &SymbolDirs, recorded_at_nanos: Option<i64>) -> Self {
        Self {
            binaries: BinaryStore::with_symbol_dirs(symbol_dirs.clone()),
            symbolizer: Symbolizer::default(),
            kernel: None,
            recorded_at_nanos,
        }
    }

    /// The symbols of the running kernel, which are read on first use.
    pub fn kernel_symbols(&mut self) -> &KernelSymbols {
        self.kernel.get_or_insert_with(KernelSymbols::local)
    }

    /// Whether the user's symbol folders have files for `module`. They may know more than the capture.
    pub fn has_user_files(&self, module: &Module) -> bool {
        self.identity(module)
            .is_some_and(|identity| !self.binaries.user_files(&identity).is_empty())
    }

    /// Returns `None` if the module's file is not on this machine.
    pub fn symbol(&mut self, module: &Module, offset: u64) -> Option<SymbolInfo> {
        let identity = self.identity(module)?;
        let binary = self.binaries.find_recorded(Path::new(&*module.path), identity)?;
        Some(self.symbolizer.resolve(&binary, offset))
    }

    fn identity(&self, module: &Module) -> Option<Identity> {
        match module.id {
            ModuleId::BuildId(ref id) => Some(Identity::BuildId(id.to_string())),
            ModuleId::File { inode, .. } => {
                Some(Identity::Inode { inode, recorded_at_nanos: self.recorded_at_nanos? })
            }
            ModuleId::Kernel(_) => None,
        }
    }
}
