//! The tracepoint that tells who wakes a thread. Only a privileged user can find it.

use std::fs;
use std::os::fd::AsRawFd;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::record::procfs;

const FORMAT: &str = "events/sched/sched_waking/format";
/// The inode of the machine's own PID namespace. The tracepoint numbers threads as that does.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy, Debug)]
pub struct Waking {
    pub id: u64,
    /// Where its data has the thread that is woken.
    pub tid_at: usize,
}

impl Waking {
    pub fn find() -> Option<Self> {
        (procfs::pid_namespace() == FIRST_PID_NAMESPACE).then_some(())?;
        let format = fs::read_to_string(format!("/sys/kernel/tracing/{FORMAT}"))
            .ok()
            .or_else(read_unmounted)?;
        let number_after =
            |line: &str, key| line.split_once(key)?.1.trim().split(';').next()?.parse::<u64>().ok();
        let id = format.lines().find_map(|line| number_after(line, "ID:"))?;
        let tid_at = format
            .lines()
            .filter(|line| line.contains(" pid;"))
            .find_map(|line| number_after(line, "offset:"))?;
        Some(Self { id, tid_at: tid_at as usize })
    }
}

/// Through a mount that is attached nowhere, and goes with its descriptor.
fn read_unmounted() -> Option<String> {
    let system = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&system).ok()?;
    let root =
        fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()?;
    fs::read_to_string(format!("/proc/self/fd/{}/{FORMAT}", root.as_raw_fd())).ok()
}
