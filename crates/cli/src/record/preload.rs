//! Gets an embedded library into the command, by way of a file. A descriptor would not do, since
//! children close theirs.

mod folder;

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use crate::files::StagedFile;

pub struct Library {
    name: &'static str,
    extension: &'static str,
    bytes: &'static [u8],
}

pub const AGENT: Library = Library {
    name: "agent",
    extension: "so",
    bytes: include_bytes!(concat!(env!("SYSCAP_PRELOADED"), "/libagent.so")),
};
pub const HEAP: Library = Library {
    name: "heap",
    extension: "so",
    bytes: include_bytes!(concat!(env!("SYSCAP_PRELOADED"), "/libheap.so")),
};
pub const NODE_SCRIPT: Library =
    Library { name: "node", extension: "cjs", bytes: include_bytes!("runtimes/hide_options.cjs") };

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

/// Writes the library to a file that no other user can replace, and returns its path. The file
/// stays, for programs that outlive the recording and for the next recording.
pub fn install(library: &Library) -> Result<PathBuf> {
    let mut failures = Vec::new();
    for candidate in folder::candidates() {
        match candidate.prepare().and_then(|folder| install_in(&folder, library)) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", candidate.parent.display())),
        }
    }
    failures.dedup();
    bail!(
        "the library to preload needs a folder that allows programs, and that no other user can \
         change ({}); set TMPDIR to one",
        failures.join("; ")
    )
}

fn install_in(folder: &Path, &Library { name, extension, bytes }: &Library) -> io::Result<PathBuf> {
    let path = folder.join(format!("{name}-{:08x}.{extension}", crc32fast::hash(bytes)));
    if !fs::read(&path).is_ok_and(|found| found == bytes) {
        let staged = StagedFile::create(&path, 0o444)?;
        staged.file().write_all(bytes)?;
        staged.file().set_permissions(Permissions::from_mode(0o444))?;
        staged.commit()?;
    }
    // Keep cleaners away from the file, and so from its folder: systemd-tmpfiles skips a file that
    // has the sticky bit, and others go by its age. Nothing cleans a read-only file system.
    let _ = fs::set_permissions(&path, Permissions::from_mode(libc::S_ISVTX | 0o444));
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty());
    Ok(path)
}
