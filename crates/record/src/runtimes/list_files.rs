//! Checks and removes the files in which runtimes list their code. They are in `/tmp`, whatever
//! `TMPDIR` says.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use syscap_base::procfs;
use syscap_format::Pid;

pub(super) const FOLDER: &str = "/tmp";
/// The command is expected to get one of this many process ids after the last one in use.
const UPCOMING_PIDS: i32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListFile {
    PerfMap,
    /// Bun's `jit-THREAD-PID.dump`.
    JitDump,
}

pub(super) fn perf_map_name(pid: Pid) -> String {
    format!("perf-{pid}.map")
}

fn perf_map_path(pid: Pid) -> PathBuf {
    PathBuf::from(FOLDER).join(perf_map_name(pid))
}

/// Checks that the process `pid`, or else the next process, can write its list. If it cannot, node
/// and Bun abort, and java prints a warning.
pub(super) fn check_writable(pid: Option<Pid>) -> Result<()> {
    tempfile::tempfile_in(FOLDER)
        .and_then(|mut file| file.write_all(b"\n"))
        .context("it could not write its function names to /tmp")?;
    let limits = fs::read_to_string(match pid {
        Some(pid) => format!("/proc/{pid}/limits"),
        None => "/proc/self/limits".into(),
    });
    let limits = limits.unwrap_or_default();
    let size_limit = limits.lines().find_map(|line| line.strip_prefix("Max file size"));
    ensure!(
        size_limit.is_none_or(|limit| limit.trim_start().starts_with("unlimited")),
        "its function names could exceed `ulimit -f`, which would kill it"
    );
    let candidates = match (pid, procfs::last_pid()) {
        (Some(Pid(pid)), _) => pid..=pid,
        (None, Some(Pid(last))) => last + 1..=last + UPCOMING_PIDS,
        (None, None) => return Ok(()),
    };
    for path in candidates.map(Pid).map(perf_map_path) {
        let is_replaceable = |file: fs::Metadata| {
            file.is_file()
                && file.uid() == rustix::process::geteuid().as_raw()
                && rustix::fs::access(&path, Access::WRITE_OK).is_ok()
        };
        ensure!(
            fs::symlink_metadata(&path).ok().is_none_or(is_replaceable),
            "it might have to overwrite {}, which is not a writable file of this user's",
            path.display()
        );
    }
    Ok(())
}

impl ListFile {
    /// Removes the file of `pid`, unless it was last written before `start`, in seconds since 1970.
    pub fn remove(self, pid: Pid, start: i64) {
        let paths = match self {
            Self::PerfMap => vec![perf_map_path(pid)],
            Self::JitDump => jitdump_paths(pid),
        };
        for path in paths {
            let is_new = |file: fs::Metadata| file.is_file() && file.mtime() >= start - 1;
            if fs::symlink_metadata(&path).is_ok_and(is_new) {
                // A file that cannot be removed belongs to another user.
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn jitdump_paths(pid: Pid) -> Vec<PathBuf> {
    let ending = format!("-{pid}.dump");
    let is_jitdump = |name: &str| name.starts_with("jit-") && name.ends_with(&ending);
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let jitdumps = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_jitdump));
    jitdumps.map(|entry| entry.path()).collect()
}
