//! Keeps track of the files that one binary holds open: its own file and its debug files.
//!
//! An open file keeps its mount busy, and its disk space in use after it is deleted. Closing it when
//! its program ends would be too late for an `umount` that follows at once. So the recorder copies a
//! small file on a mount that could be unmounted, and closes the file while the program still runs.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::file_copy::FileCopy;
use crate::image::Image;
use crate::mounts::{is_on_pinned_mount, leads_to};

pub struct OpenFiles {
    makes_copies: bool,
    files: Mutex<Vec<OpenFile>>,
}

struct OpenFile {
    path: PathBuf,
    metadata: Metadata,
    is_on_pinned_mount: bool,
}

impl OpenFiles {
    pub fn new(makes_copies: bool) -> Self {
        Self { makes_copies, files: Mutex::default() }
    }

    /// Returns a copy to use in place of `image`, or else notes that `image` stays open.
    pub fn copy_or_track(&self, image: Image, path: &Path) -> Image {
        let Image::File(mapped) = &image else { return image };
        let is_on_pinned_mount = is_on_pinned_mount(mapped.file());
        if self.makes_copies
            && !is_on_pinned_mount
            && let Some(copy) = FileCopy::new(mapped)
        {
            return Image::Copy(copy);
        }
        let metadata = mapped.metadata().clone();
        self.files().push(OpenFile { path: path.to_owned(), metadata, is_on_pinned_mount });
        image
    }

    /// Whether any open file keeps a mount busy, or keeps the disk space of a deleted file in use.
    pub fn holds_resources(&self) -> bool {
        self.files().iter().any(|it| !it.is_on_pinned_mount || !leads_to(&it.path, &it.metadata))
    }

    fn files(&self) -> MutexGuard<'_, Vec<OpenFile>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
