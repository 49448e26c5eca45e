//! A mapped file, as the recorder knows it.

use std::ops::Range;
use std::sync::Arc;

use syscap_capture::MappedCode;
use syscap_capture::symbols::ModuleId;

use crate::binary::Binary;

/// A mapped file as the capture names it.
pub struct Module {
    pub path: String,
    pub inode: u64,
    pub build_id: Option<String>,
    /// `None` for generated code, and for a file that could not be opened or is no longer the same.
    pub binary: Option<Arc<Binary>>,
}

impl Module {
    pub fn id(&self) -> ModuleId {
        ModuleId::of_map(&self.path, self.inode, self.build_id.as_deref())
    }

    pub fn is_generated(&self) -> bool {
        self.binary.is_none()
            && (self.path == syscap_capture::ANONYMOUS || self.path.starts_with("/memfd:"))
    }

    /// The same module for the capture, but one that holds no file open.
    pub fn without_binary(&self) -> Self {
        Self { path: self.path.clone(), build_id: self.build_id.clone(), binary: None, ..*self }
    }

    /// Describes a mapping of this module for an event.
    pub fn mapped_at(&self, addresses: Range<u64>, offset: u64) -> MappedCode<'_> {
        let (path, build_id) = (self.path.as_bytes(), self.build_id.as_deref());
        MappedCode { addresses, offset, inode: self.inode, path, build_id }
    }

    pub fn library(&self) -> &str {
        syscap_base::text::file_name(&self.path)
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.inode, &self.build_id) == (&other.path, other.inode, &other.build_id)
    }
}
