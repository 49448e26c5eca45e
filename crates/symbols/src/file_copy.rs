//! Copies of small files in memory, which keep neither a mount busy nor disk space in use.

use std::fs::Metadata;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::mapped::MappedFile;

/// Copying a larger file would keep the recorder from its rings for too long.
const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct FileCopy {
    bytes: Vec<u8>,
    metadata: Metadata,
}

impl FileCopy {
    /// Returns `None` if the file is too large, if the budget is spent, or if the file has changed.
    pub fn new(file: &MappedFile) -> Option<Self> {
        let len = file.bytes().len();
        if len > MAX_FILE_BYTES || TOTAL_BYTES.load(Relaxed) + len > MAX_TOTAL_BYTES {
            return None;
        }
        TOTAL_BYTES.fetch_add(len, Relaxed);
        let copy = Self { bytes: file.bytes().to_vec(), metadata: file.metadata().clone() };
        (!file.has_changed()).then_some(copy)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Drop for FileCopy {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.bytes.len(), Relaxed);
    }
}

/// Whether copies that are no longer in use should make room for new ones.
pub fn is_copy_budget_low() -> bool {
    TOTAL_BYTES.load(Relaxed) > MAX_TOTAL_BYTES - 2 * MAX_FILE_BYTES
}
