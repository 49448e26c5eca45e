//! The files on this machine that are provably the recorded ones.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::facts::Facts;
use super::resolve::Module;
use crate::capture::names::ModuleId;
use crate::symbols::{Binary, KernelSymbols, Site, SymbolDirs, Symbolizer, open_regular};

pub struct LocalFiles<'a> {
    dirs: &'a SymbolDirs,
    binaries: HashMap<(ModuleId, Arc<str>), Option<Arc<Binary>>>,
    symbolizer: Symbolizer,
    kernel: Option<KernelSymbols>,
}

impl<'a> LocalFiles<'a> {
    pub fn new(dirs: &'a SymbolDirs) -> Self {
        Self { dirs, binaries: HashMap::default(), symbolizer: Symbolizer::default(), kernel: None }
    }

    pub fn kernel(&mut self) -> &KernelSymbols {
        self.kernel.get_or_insert_with(KernelSymbols::local)
    }

    /// Whether the user pointed to files for it, which may know more than the capture does.
    pub fn was_given(&self, module: &Module) -> bool {
        !self.given(module).is_empty()
    }

    fn given(&self, module: &Module) -> &'a [std::path::PathBuf] {
        match &module.id {
            ModuleId::BuildId(id) => self.dirs.with_build_id(id),
            _ => &[],
        }
    }

    pub fn site(&mut self, module: &Module, offset: u64, facts: &Facts) -> Option<Site> {
        let (key, given) = ((module.id.clone(), module.path.clone()), self.given(module));
        let binary = self.binaries.entry(key).or_insert_with(|| {
            let mut elsewhere =
                given.iter().filter_map(|path| Binary::open(open_regular(path)?, path, None));
            let binary =
                elsewhere.find(Binary::has_code).or_else(|| open_recorded(module, facts))?;
            Some(Arc::new(binary.with_twins(given)))
        });
        Some(self.symbolizer.resolve(binary.as_ref()?, offset))
    }
}

/// The file at the module's path, if it is still the one that was recorded.
fn open_recorded(module: &Module, facts: &Facts) -> Option<Binary> {
    let path = Path::new(&*module.path);
    let binary = match &*module.path {
        "[vdso]" => Binary::vdso()?,
        _ => Binary::open(open_regular(path).filter(|_| path.is_absolute())?, path, None)?,
    };
    let is_same = match &module.id {
        ModuleId::BuildId(id) => binary.build_id() == Some(id),
        // A rebuilt file often gets the inode of the old one.
        ModuleId::File { inode, .. } => {
            let file = binary.metadata()?;
            let changed = i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec());
            file.ino() == *inode && changed <= facts.start_unix_nanos(module.part)?.into()
        }
        ModuleId::Kernel(_) => false,
    };
    is_same.then_some(binary)
}
