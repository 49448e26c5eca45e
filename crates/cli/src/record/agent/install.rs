//! Writes the embedded library to a file. A descriptor would not do, since children close theirs.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::fs::StatVfsMountFlags;

const LIBRARY: &[u8] = include_bytes!(env!("SYSCAP_AGENT_LIBRARY"));

/// It is left there, for programs that outlive the recording and for the next one.
pub fn install() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    let mut first_failure = None;
    for parent in shared.into_iter().chain(variable("XDG_RUNTIME_DIR")).chain(variable("HOME")) {
        match install_under(&parent) {
            Ok(library) => return Ok(library),
            Err(error) => _ = first_failure.get_or_insert(format!("{}: {error}", parent.display())),
        }
    }
    let failure = first_failure.unwrap_or_default();
    bail!(
        "the sampler's library needs a folder that allows programs ({failure}); set TMPDIR to one"
    )
}

fn install_under(parent: &Path) -> io::Result<PathBuf> {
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

    let library = folder.join(format!("agent-{:08x}.so", crc32fast::hash(LIBRARY)));
    if !fs::read(&library).is_ok_and(|found| found == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.persist(&library)?;
    }
    Ok(library)
}
