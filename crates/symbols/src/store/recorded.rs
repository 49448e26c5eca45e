//! Finds the binaries of a finished recording among the files on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::BinaryStore;
use super::locate::{Identity, locate};
use crate::binary::Binary;

impl BinaryStore {
    /// The files in the user's symbol folders that have this identity.
    pub fn user_files(&self, identity: &Identity) -> &[PathBuf] {
        match identity {
            Identity::BuildId(id) => self.symbol_dirs.with_build_id(id),
            _ => &[],
        }
    }

    /// Returns the binary that was at `path` during a recording. It looks in the user's symbol
    /// folders, then at the path itself, and then in perf's cache if that is switched on.
    pub fn find_recorded(&mut self, path: &Path, identity: Identity) -> Option<Arc<Binary>> {
        let key = (path.to_owned(), identity);
        if let Some(known) = self.recorded.get(&key) {
            return known.clone();
        }
        let binary = self.search(path, &key.1).map(Arc::new);
        self.recorded.insert(key, binary.clone());
        binary
    }

    fn search(&self, path: &Path, identity: &Identity) -> Option<Binary> {
        let user_files = match identity {
            Identity::Name => &self.symbol_dirs.with_name(path),
            _ => self.user_files(identity),
        };
        let in_symbol_dirs = || {
            let load =
                |file, found: &Path| Binary::open(file, found, None).filter(Binary::has_code);
            locate(user_files.iter().cloned(), Some(identity), load)
        };
        let vdso = || {
            let vdso = if path == Path::new("[vdso]") { Binary::vdso() } else { None };
            vdso.filter(|binary| identity.matches(binary))
        };
        let at_path = || {
            let candidates = [Some(path.to_owned()), self.perf_cache_path(identity)];
            let load = |file, _: &Path| Binary::open(file, path, None);
            locate(candidates.into_iter().flatten(), Some(identity), load)
        };
        let binary = in_symbol_dirs().or_else(vdso).or_else(at_path)?;
        Some(binary.with_same_build_paths(self.user_files(identity)))
    }

    /// `perf record` keeps a copy of each binary that it saw.
    fn perf_cache_path(&self, identity: &Identity) -> Option<PathBuf> {
        let Identity::BuildId(id) = identity else { return None };
        let home = std::env::var_os("HOME").filter(|_| self.searches_perf_cache)?;
        let (folder, rest) = id.split_at_checked(2)?;
        Some(Path::new(&home).join(format!(".debug/.build-id/{folder}/{rest}/elf")))
    }
}
