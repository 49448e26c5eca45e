//! The files `/tmp/perf-PID.map`, which runtimes write whatever `TMPDIR` says.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use syscap_format::Pid;

use crate::record::procfs;

/// The command is expected to get one of this many process ids after the last one in use.
const UPCOMING_PIDS: i32 = 64;

fn path(pid: Pid) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Checks that the next process can write its map. If it cannot, node aborts and java prints a warning.
pub(super) fn check_writable() -> Result<()> {
    tempfile::tempfile_in("/tmp")
        .and_then(|mut file| file.write_all(b"\n"))
        .context("it could not write its function names to /tmp")?;
    let Some(Pid(last)) = procfs::last_pid() else { return Ok(()) };
    for path in (1..=UPCOMING_PIDS).map(|step| path(Pid(last + step))) {
        ensure!(
            fs::symlink_metadata(&path).is_err()
                || rustix::fs::access(&path, Access::WRITE_OK).is_ok(),
            "it might have to overwrite {path}, which is not writable"
        );
    }
    Ok(())
}

/// Removes the maps that processes which have ended wrote since `start`, in seconds since 1970.
pub fn remove(pids: impl IntoIterator<Item = Pid>, start: i64) {
    for path in pids.into_iter().filter(|&pid| !procfs::is_running(pid)).map(path) {
        if fs::symlink_metadata(&path).is_ok_and(|it| it.is_file() && it.mtime() >= start - 1) {
            // A map that cannot be removed belongs to another user.
            let _ = fs::remove_file(path);
        }
    }
}
