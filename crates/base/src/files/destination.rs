//! Finds out what an output path refers to.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::folder_of;

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

pub enum Destination {
    /// The path of a regular file, which may not exist yet. Symbolic links have been followed.
    File(PathBuf),
    /// A pipe, a device or an open descriptor such as `/dev/stdout`. No rename can replace it.
    Special,
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let metadata = match fs::symlink_metadata(&path) {
                Ok(metadata) => metadata,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                    return Err(Errno::ISDIR.into());
                }
                Err(_) => return Ok(Self::File(path)),
            };
            if metadata.is_file() {
                return Ok(Self::File(path));
            }
            let folder = folder_of(&path);
            if !metadata.is_symlink() || is_procfs(folder) {
                return Ok(Self::Special);
            }
            if is_untrusted_link(&metadata, &fs::metadata(folder)?) {
                return Err(Errno::ACCESS.into());
            }
            path = folder.join(fs::read_link(&path)?);
        }
        Err(Errno::LOOP.into())
    }
}

/// A link in `/proc` stands for an open file, not for the path that it shows.
fn is_procfs(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|stats| stats.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

/// Whether another user has put this link in a shared folder such as `/tmp`. This is the kernel's
/// `protected_symlinks` rule, which does not apply to links that a program follows by itself.
fn is_untrusted_link(link: &Metadata, folder: &Metadata) -> bool {
    let shared = libc::S_ISVTX | libc::S_IWOTH;
    folder.mode() & shared == shared
        && ![folder.uid(), rustix::process::geteuid().as_raw()].contains(&link.uid())
}
