//! Checks and removes the perf maps `/tmp/perf-PID.map`. Runtimes write them there whatever
//! `TMPDIR` says.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use syscap_base::procfs;
use syscap_format::Pid;

/// The command is expected to get one of this many process ids after the last one in use.
const UPCOMING_PIDS: i32 = 64;

fn path(pid: Pid) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Checks that the next process can write its map. If it cannot, node aborts and java prints a
/// warning.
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

/// Removes the perf maps of those `pids` that have exited. A map that was last written before
/// `start`, in seconds since 1970, is left in place.
pub fn remove(pids: impl IntoIterator<Item = Pid>, start: i64) {
    for path in pids.into_iter().filter(|&pid| !procfs::is_running(pid)).map(path) {
        if fs::symlink_metadata(&path).is_ok_and(|file| file.is_file() && file.mtime() >= start - 1)
        {
            // A map that cannot be removed belongs to another user.
            let _ = fs::remove_file(path);
        }
    }
}
