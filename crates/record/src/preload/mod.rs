//! Installs the embedded libraries as files, and makes the command preload them. Passing a file
//! descriptor instead would not work, because child processes may close it.

mod folder;

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use syscap_base::files::StagedFile;
use syscap_base::procfs;
use syscap_rt::agent::SECCOMP_FILTERS_VARIABLE;

/// A library or script that is embedded in the recorder.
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
pub const LAUNCHER: Library = Library {
    name: "launcher",
    extension: "so",
    bytes: include_bytes!(concat!(env!("SYSCAP_PRELOADED"), "/liblauncher.so")),
};
pub const NODE_SCRIPT: Library = Library {
    name: "node",
    extension: "cjs",
    bytes: include_bytes!("../runtimes/hide_options.cjs"),
};

/// Adds `library` to the command's `LD_PRELOAD`, before or after the user's own entries.
pub fn add_to_command(command: &mut Command, library: &Path, comes_first: bool) {
    add_to_list(command, "LD_PRELOAD", library.as_os_str(), comes_first);
    if let Some(filters) = procfs::status("self", "Seccomp_filters").filter(|count| count != "0") {
        command.env(OsStr::from_bytes(SECCOMP_FILTERS_VARIABLE.to_bytes()), filters);
    }
    // By default, AddressSanitizer aborts if any library is loaded before its own.
    add_to_list(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref(), false);
}

/// Adds `item` to a colon-separated list in the command's environment.
fn add_to_list(command: &mut Command, variable: &str, item: &OsStr, comes_first: bool) {
    let given = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
    let existing = given
        .map(OsString::from)
        .or_else(|| std::env::var_os(variable))
        .filter(|existing| !existing.is_empty());
    let mut items: Vec<&OsStr> = existing.as_deref().into_iter().collect();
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
        "the library to preload needs a folder that is not mounted noexec, and that no other user \
         can change ({}); set TMPDIR to one",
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
    // Protect the file, and so its folder, from programs that clean up temporary files:
    // systemd-tmpfiles skips a file that has the sticky bit, and others go by its age. These calls
    // fail on a read-only file system, where nothing is cleaned up anyway.
    let _ = fs::set_permissions(&path, Permissions::from_mode(libc::S_ISVTX | 0o444));
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty());
    Ok(path)
}
