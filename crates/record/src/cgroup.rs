//! Finds a control group, such as that of a service or a container, and lists its processes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syscap_format::Pid;

const PROCESS_LIST: &str = "cgroup.procs";
/// The mount points of the hierarchy that has the perf controller: with cgroup v1, with v1 and v2
/// side by side, and with v2 alone.
const MOUNT_POINTS: [&str; 3] =
    ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

/// Returns the folder of a control group. `name` is that folder, a path from `/proc/PID/cgroup`, or
/// the name of a system service.
pub fn find(name: &Path) -> Result<PathBuf> {
    let relative = name.strip_prefix("/").unwrap_or(name);
    let below = MOUNT_POINTS
        .iter()
        .map(Path::new)
        .flat_map(|root| [root.join(relative), root.join("system.slice").join(relative)]);
    let mut folders = std::iter::once(name.to_owned()).chain(below);
    let found = folders.find(|folder| folder.join(PROCESS_LIST).is_file());
    // With version 1, perf sees only the groups in its own hierarchy, in which systemd makes none.
    let own_hierarchy = Path::new(MOUNT_POINTS[0]);
    let is_hidden = match &found {
        Some(folder) => folder.starts_with("/sys/fs/cgroup") && !folder.starts_with(own_hierarchy),
        None => Path::new("/sys/fs/cgroup/systemd/system.slice").join(relative).is_dir(),
    };
    ensure!(
        !(is_hidden && own_hierarchy.join(PROCESS_LIST).is_file()),
        "perf events cannot follow {}: this system uses cgroup v1, and the group is not under {}; record its processes with -p",
        name.display(),
        own_hierarchy.display()
    );
    found.with_context(|| {
        format!(
            "there is no control group {}; /proc/PID/cgroup shows the control group of a process",
            name.display()
        )
    })
}

/// Lists the processes in the control group at `folder`, and in all the groups below it.
pub(super) fn processes(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join(PROCESS_LIST)).unwrap_or_default();
    // A process in another PID namespace is listed as 0.
    let mut pids: Vec<Pid> =
        list.lines().filter_map(|line| line.parse().ok().filter(|&pid| pid > 0).map(Pid)).collect();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pids.extend(processes(&entry.path()));
        }
    }
    pids
}
