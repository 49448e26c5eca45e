//! Finds the files that processes ran, and opens each once.
//!
//! The recorder asks for the mappings of [`live`] processes, and readers for those of a [`recorded`]
//! one. Both go through the search in [`locate`].

mod live;
mod locate;
mod module;
mod recorded;
mod symbol_dirs;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
pub use live::Discovery;
pub use locate::Identity;
pub use module::Module;
pub use symbol_dirs::SymbolDirs;

use crate::binary::Binary;

#[derive(Default)]
pub struct BinaryStore {
    live: live::Cache,
    /// The result of each search for a recorded binary.
    recorded: HashMap<(PathBuf, Identity), Option<Arc<Binary>>>,
    symbol_dirs: SymbolDirs,
    searches_perf_cache: bool,
}

impl BinaryStore {
    /// A store that also looks in the folders which the user gave.
    pub fn with_symbol_dirs(symbol_dirs: SymbolDirs) -> Self {
        Self { symbol_dirs, ..Self::default() }
    }

    /// A store that also looks in `~/.debug`, for the binaries of a `perf.data` file.
    pub fn with_perf_cache(symbol_dirs: SymbolDirs) -> Self {
        Self { searches_perf_cache: true, ..Self::with_symbol_dirs(symbol_dirs) }
    }
}
