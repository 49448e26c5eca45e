//! Gets an embedded library into the command, by way of a file. A descriptor would not do, since
//! children close theirs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use rustix::fs::StatVfsMountFlags;

pub struct Library {
    name: &'static str,
    bytes: &'static [u8],
}

pub const AGENT: Library = Library {
    name: "agent",
    bytes: include_bytes!(concat!(env!("SYSCAP_PRELOADED"), "/libagent.so")),
};
pub const HEAP: Library = Library {
    name: "heap",
    bytes: include_bytes!(concat!(env!("SYSCAP_PRELOADED"), "/libheap.so")),
};

/// Adds `library` before or after those that the user preloads.
pub fn add(command: &mut Command, library: &Path, comes_first: bool) {
    add_to_list(command, "LD_PRELOAD", library.as_os_str(), comes_first);
    // AddressSanitizer objects to any library before its own.
    add_to_list(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref(), false);
}

fn add_to_list(command: &mut Command, variable: &str, item: &OsStr, comes_first: bool) {
    let given = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
    let old = given
        .map(OsString::from)
        .or_else(|| std::env::var_os(variable))
        .filter(|old| !old.is_empty());
    let mut items: Vec<&OsStr> = old.as_deref().into_iter().collect();
    items.insert(if comes_first { 0 } else { items.len() }, item);
    command.env(variable, items.join(OsStr::new(":")));
}

/// It is left there, for programs that outlive the recording and for the next one.
pub fn install(library: &Library) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let mut first_failure = None;
    for parent in shared.into_iter().chain(variable("XDG_RUNTIME_DIR")).chain(variable("HOME")) {
        match install_under(&parent, library) {
            Ok(library) => return Ok(library),
            Err(error) => _ = first_failure.get_or_insert(format!("{}: {error}", parent.display())),
        }
    }
    let failure = first_failure.unwrap_or_default();
    bail!(
        "the library to preload needs a folder that allows programs ({failure}); set TMPDIR to one"
    )
}

fn install_under(parent: &Path, &Library { name, bytes }: &Library) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = fs::canonicalize(parent)?.join(format!("syscap-{user}"));
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot name it"));
    }
    if rustix::fs::statvfs(parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    match DirBuilder::new().mode(0o700).create(&folder) {
        // Others may read it, since a program may become another user before it runs the next.
        Ok(()) => fs::set_permissions(&folder, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let found = fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("others can write to {}", folder.display())));
    }

    let library = folder.join(format!("{name}-{:08x}.so", crc32fast::hash(bytes)));
    if !fs::read(&library).is_ok_and(|found| found == bytes) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.persist(&library)?;
    }
    Ok(library)
}
