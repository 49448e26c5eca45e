//! Maps files that other processes may truncate at any time.
//!
//! `cp new.so old.so` empties a file in place, and touching a page past its new end raises SIGBUS.
//! A handler answers that with a page of zeros, and [`MappedFile::has_changed`] tells the caller not to
//! trust what it read.

mod sigbus;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use memmap2::Mmap;

/// Opens `path` only if it is a regular file. Paths come from captures and from other processes,
/// and opening a pipe or a device could block or act on hardware.
pub fn open_regular(path: &Path) -> Option<File> {
    fs::metadata(path).ok().filter(Metadata::is_file)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

pub struct MappedFile {
    /// Declared before `map`, so that it is dropped while the addresses are still ours.
    _guard: sigbus::Guard,
    map: Mmap,
    file: File,
    as_opened: Metadata,
}

impl MappedFile {
    pub fn new(file: File) -> io::Result<Self> {
        let as_opened = file.metadata()?;
        // SAFETY: another process can change these bytes. They only ever go to bounds-checked
        // parsers, and the guard keeps them readable, so the worst outcome is a wrong parse.
        let map = unsafe { Mmap::map(&file) }.inspect_err(|error| {
            // Callers treat any error as a missing binary, so a report would otherwise name the wrong
            // cause.
            if error.kind() == io::ErrorKind::OutOfMemory {
                syscap_base::out_of_memory::exhausted();
            }
        })?;
        Ok(Self { _guard: sigbus::Guard::new(&map), map, file, as_opened })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn metadata(&self) -> &Metadata {
        &self.as_opened
    }

    pub fn has_changed(&self) -> bool {
        let contents = |stat: &Metadata| (stat.len(), stat.mtime(), stat.mtime_nsec());
        self.file.metadata().is_ok_and(|now| contents(&now) != contents(&self.as_opened))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_shrinks_reads_as_zeros_and_says_so() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1; 200_000]).unwrap();
        let mapped = MappedFile::new(file.try_clone().unwrap()).unwrap();
        assert!(!mapped.has_changed());
        file.set_len(0).unwrap();
        assert_eq!(mapped.bytes()[150_000], 0);
        assert!(mapped.has_changed());
    }
}
