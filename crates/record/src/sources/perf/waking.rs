//! Finds the `sched_waking` tracepoint, which reports who wakes a thread. This needs privilege.

use std::fs;
use std::os::fd::AsRawFd;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use syscap_base::procfs;

/// The file in tracefs that describes the tracepoint's data.
const FORMAT_FILE: &str = "events/sched/sched_waking/format";
/// The inode of the initial PID namespace. The tracepoint reports the thread ids of that namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy, Debug)]
pub struct WakingTracepoint {
    pub id: u64,
    /// The offset of the woken thread's id in the tracepoint's data.
    pub tid_offset: usize,
}

impl WakingTracepoint {
    pub fn find() -> Option<Self> {
        if procfs::pid_namespace() != INITIAL_PID_NAMESPACE {
            return None;
        }
        let format = fs::read_to_string(format!("/sys/kernel/tracing/{FORMAT_FILE}"))
            .ok()
            .or_else(read_format_from_detached_mount)?;
        let number_after =
            |line: &str, key| line.split_once(key)?.1.trim().split(';').next()?.parse::<u64>().ok();
        let id = format.lines().find_map(|line| number_after(line, "ID:"))?;
        let tid_offset = format
            .lines()
            .filter(|line| line.contains(" pid;"))
            .find_map(|line| number_after(line, "offset:"))?;
        Some(Self { id, tid_offset: tid_offset as usize })
    }
}

/// Reads the format file where tracefs is not mounted. The temporary mount has no mount point, and
/// disappears when its descriptor is closed.
fn read_format_from_detached_mount() -> Option<String> {
    let tracefs = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&tracefs).ok()?;
    let root =
        fsmount(&tracefs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()?;
    fs::read_to_string(format!("/proc/self/fd/{}/{FORMAT_FILE}", root.as_raw_fd())).ok()
}
