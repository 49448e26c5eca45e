//! Asks the kernel about the threads of this process.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::sys::pid;

/// Returns the ids of the threads. The list may miss a thread while other threads exit.
pub fn list() -> io::Result<BTreeSet<i32>> {
    let entries = fs::read_dir("/proc/self/task")?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Returns the link count of `/proc/self/task`, which changes with the number of threads.
pub fn link_count() -> u64 {
    fs::metadata("/proc/self/task").map_or(0, |folder| folder.nlink())
}

pub fn is_alive(tid: i32) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { libc::syscall(libc::SYS_tgkill, pid(), tid, 0) == 0 }
}

/// Returns one field of a thread's `status` file.
pub fn status_field(tid: i32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/self/task/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(":\t")?.to_owned()))
}
