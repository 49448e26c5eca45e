//! A mapped file, as a capture describes it.

use std::sync::Arc;

use syscap_capture::symbols::ModuleId;

/// A mapped file within one part of a capture. Each part has its own symbols.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Module {
    pub part: usize,
    pub id: ModuleId,
    pub path: Arc<str>,
}

impl Module {
    pub fn new(part: usize, path: &[u8], inode: u64, build_id: Option<&str>) -> Self {
        let path = String::from_utf8_lossy(path);
        Self { part, id: ModuleId::of_map(&path, inode, build_id), path: path.into() }
    }
}
