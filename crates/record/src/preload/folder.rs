//! Chooses the folder that holds the preloaded libraries.
//!
//! A child process keeps a library's path in `LD_PRELOAD` for as long as it lives, and whoever can
//! put a file at that path can run code in the programs that it starts. So no other user may
//! control any folder on the path. A folder in `/tmp` meets that rule only until a cleaner removes
//! it, after which anyone can make it again. Shared folders are therefore the last resort.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

const WRITABLE_BY_OTHERS: u32 = libc::S_IWGRP | libc::S_IWOTH;
/// Other users may read the folder, because a program may change its user before it runs the next.
const PUBLIC: u32 = 0o755;
const PRIVATE: u32 = 0o700;

/// A folder that might hold the libraries: `name` inside `parent`.
pub struct Candidate {
    pub parent: PathBuf,
    name: String,
    /// How many levels of `parent` to create if they are missing, and the mode to give them.
    missing_levels: usize,
    parent_mode: u32,
}

/// The folders to try, best first.
pub fn candidates() -> Vec<Candidate> {
    let user = rustix::process::geteuid();
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let candidate = |parent: PathBuf, missing_levels, parent_mode| Candidate {
        parent,
        name: "syscap".into(),
        missing_levels,
        parent_mode,
    };
    let caches = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    let personal = (caches.into_iter().flatten().map(|cache| candidate(cache, 1, PRIVATE)))
        .chain(variable("XDG_RUNTIME_DIR").map(|folder| candidate(folder, 0, PRIVATE)));
    let shared =
        [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()].map(|parent| {
            Candidate { name: format!("syscap-{}", user.as_raw()), ..candidate(parent, 0, PUBLIC) }
        });
    if user.is_root() {
        // Root's home comes last, because a program that has dropped its privilege cannot read it.
        let system =
            [candidate("/var/cache".into(), 2, PUBLIC), candidate("/run".into(), 0, PUBLIC)];
        system.into_iter().chain(shared).chain(personal).collect()
    } else {
        personal.chain(shared).collect()
    }
}

impl Candidate {
    /// Creates the folder if it is missing, checks it, and returns its path without symbolic links.
    pub fn prepare(&self) -> io::Result<PathBuf> {
        let parent = resolve_trusted_folder(&self.parent, self.missing_levels, self.parent_mode)?;
        let folder = parent.join(&self.name);
        if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
            return Err(io::Error::other(
                "its path has a space, `:` or `$`, which LD_PRELOAD does not allow",
            ));
        }
        let mount = rustix::fs::statvfs(&folder).or_else(|_| rustix::fs::statvfs(&parent))?;
        if mount.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        create_if_missing(&folder, PUBLIC)?;
        let metadata = fs::symlink_metadata(&folder)?;
        let is_ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
        if !is_ours || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
            return Err(untrusted(&folder));
        }
        Ok(folder)
    }
}

/// Resolves `path`, and checks that no other user can rename or replace anything along it.
fn resolve_trusted_folder(path: &Path, missing_levels: usize, mode: u32) -> io::Result<PathBuf> {
    if let Some((parent, name)) = path.parent().zip(path.file_name())
        && missing_levels > 0
        && !path.exists()
    {
        create_if_missing(
            &resolve_trusted_folder(parent, missing_levels - 1, mode)?.join(name),
            mode,
        )?;
    }
    let path = fs::canonicalize(path)?;
    // In a user namespace, the owner of `/` is the real root under another id.
    let trusted_owners = [0, rustix::process::geteuid().as_raw(), fs::metadata("/")?.uid()];
    // The checks go from the root down, so that a folder cannot be swapped after its check.
    for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
        let metadata = fs::symlink_metadata(folder)?;
        let others_can_replace_entries =
            metadata.mode() & WRITABLE_BY_OTHERS != 0 && metadata.mode() & libc::S_ISVTX == 0;
        if !metadata.is_dir()
            || others_can_replace_entries
            || !trusted_owners.contains(&metadata.uid())
        {
            return Err(untrusted(folder));
        }
    }
    Ok(path)
}

/// Creates a folder with exactly `mode`, whatever the umask.
fn create_if_missing(folder: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(folder) {
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(mode)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

fn untrusted(folder: &Path) -> io::Error {
    io::Error::other(format!("another user can change {}", folder.display()))
}
