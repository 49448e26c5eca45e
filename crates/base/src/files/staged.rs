//! A new file that gets its name only when it is committed.
//!
//! The file is created with `O_TMPFILE`, so it vanishes with the process, however that ends. Where
//! such a file cannot be created or linked, it has a hidden name instead, which is removed on drop.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};
use rustix::io::Errno;
use tempfile::TempPath;

use super::folder_of;

pub struct StagedFile {
    file: File,
    target: PathBuf,
    hidden_name: Option<TempPath>,
}

impl StagedFile {
    /// Creates a file that will be named `target`. The umask applies to `mode`.
    pub fn create(target: &Path, mode: u32) -> io::Result<Self> {
        let folder = folder_of(target);
        let mut options = File::options();
        options.read(true).write(true).mode(mode);
        let unnamed = options.clone().custom_flags(libc::O_TMPFILE).open(folder);
        // A link to a name that is taken fails with EEXIST only if links are possible at all.
        let can_link = |file: &File| link(file, Path::new("/")) == Err(Errno::EXIST);
        if let Some(file) = unnamed.ok().filter(can_link) {
            return Ok(Self { file, target: target.into(), hidden_name: None });
        }
        let (file, name) = with_hidden_name(folder, |name| options.create_new(true).open(name))?;
        Ok(Self { file, target: target.into(), hidden_name: Some(name) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name, and atomically replaces any file that has that name.
    pub fn commit(self) -> io::Result<()> {
        let hidden_name = match self.hidden_name {
            Some(name) => name,
            None => match link(&self.file, &self.target) {
                // Only a rename can replace a file.
                Err(Errno::EXIST) => {
                    with_hidden_name(folder_of(&self.target), |name| Ok(link(&self.file, name)?))?.1
                }
                linked => return Ok(linked?),
            },
        };
        hidden_name.persist(&self.target).map_err(|failure| failure.error)
    }

    /// Commits the file. An existing file with the same name is first renamed to `backup`.
    pub fn commit_with_backup(self, backup: &Path) -> io::Result<()> {
        let target = self.target.clone();
        match fs::rename(&target, backup) {
            Ok(()) => {
                let result = self.commit();
                if result.is_err() {
                    let _ = fs::rename(backup, &target);
                }
                result
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.commit(),
            Err(error) => Err(io::Error::other(format!(
                "the existing file cannot be kept as {}: {error}",
                backup.display()
            ))),
        }
    }

    pub fn target(&self) -> &Path {
        &self.target
    }
}

/// Gives an `O_TMPFILE` file a name. `AT_EMPTY_PATH` needs Linux 6.10 or privilege, so the fallback
/// links the file through `/proc`.
fn link(file: &File, name: &Path) -> rustix::io::Result<()> {
    match linkat(file, "", CWD, name, AtFlags::EMPTY_PATH) {
        Err(Errno::NOENT | Errno::PERM) => {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            linkat(CWD, path, CWD, name, AtFlags::SYMLINK_FOLLOW)
        }
        result => result,
    }
}

/// Calls `create` with hidden names in `folder` until one is free. The constructors of `tempfile`
/// are not used, because their errors would show the hidden name to the user.
fn with_hidden_name<T>(
    folder: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".syscap-").make_in(folder, create)?.into_parts())
}
