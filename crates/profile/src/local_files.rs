//! Reads symbols and code from the files on this machine that are provably the recorded ones.

use std::path::Path;
use std::sync::Arc;

use syscap_capture::code::FunctionCode;
use syscap_capture::symbols::{ModuleId, SymbolInfo};
use syscap_symbols::{Binary, BinaryStore, Identity, KernelSymbols, SymbolDirs, Symbolizer};

use crate::model::CaptureInfo;

pub struct LocalFiles {
    binaries: BinaryStore,
    symbolizer: Symbolizer,
    kernel: Option<KernelSymbols>,
    /// When the recording began, in nanoseconds since 1970.
    recorded_at_nanos: Option<i64>,
}

impl LocalFiles {
    pub fn new(symbol_dirs: &SymbolDirs, info: &CaptureInfo) -> Self {
        let is_from_perf = info.recordings().any(|it| it.is_imported && it.sampler == "perf");
        let store =
            if is_from_perf { BinaryStore::with_perf_cache } else { BinaryStore::with_symbol_dirs };
        Self {
            binaries: store(symbol_dirs.clone()),
            symbolizer: Symbolizer::default(),
            kernel: None,
            recorded_at_nanos: info.start_unix_nanos(),
        }
    }

    /// The symbols of the running kernel, which are read on first use.
    pub fn kernel_symbols(&mut self) -> &KernelSymbols {
        self.kernel.get_or_insert_with(KernelSymbols::local)
    }

    /// Whether the user's symbol folders have files for `module`. They may know more than the capture.
    pub fn has_user_files(&self, module: &ModuleId) -> bool {
        self.identity(module)
            .is_some_and(|identity| !self.binaries.user_files(&identity).is_empty())
    }

    /// Returns `None` if the module's file is not on this machine.
    pub fn symbol(&mut self, module: &ModuleId, path: &str, offset: u64) -> Option<SymbolInfo> {
        let binary = self.binary(module, path)?;
        Some(self.symbolizer.resolve(&binary, offset))
    }

    /// The function that contains `offset`, if the module's file is on this machine.
    pub fn code(&mut self, module: &ModuleId, path: &str, offset: u64) -> Option<FunctionCode> {
        let binary = self.binary(module, path)?;
        self.symbolizer.function_code(&binary, module.clone(), offset)
    }

    pub fn binary(&mut self, module: &ModuleId, path: &str) -> Option<Arc<Binary>> {
        let identity = self.identity(module)?;
        self.binaries.find_recorded(Path::new(path), identity)
    }

    fn identity(&self, module: &ModuleId) -> Option<Identity> {
        match *module {
            ModuleId::BuildId(ref id) => Some(Identity::BuildId(id.to_string())),
            ModuleId::File { inode, .. } => {
                Some(Identity::Inode { inode, recorded_at_nanos: self.recorded_at_nanos? })
            }
            ModuleId::Kernel(_) => None,
        }
    }
}
