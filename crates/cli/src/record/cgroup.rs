//! Control groups, by which services and containers are known.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syscap_format::Pid;

const MEMBERS: &str = "cgroup.procs";
/// Where the hierarchy with the perf controller is mounted: in version 1, beside version 1, and alone.
const ROOTS: [&str; 3] = ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

/// The folder of a group that is given by its folder, as `/proc/PID/cgroup` has it, or as a system service.
pub fn find(name: &Path) -> Result<PathBuf> {
    let inner = name.strip_prefix("/").unwrap_or(name);
    let below = ROOTS
        .iter()
        .map(Path::new)
        .flat_map(|root| [root.join(inner), root.join("system.slice").join(inner)]);
    let mut folders = std::iter::once(name.to_owned()).chain(below);
    folders.find(|folder| folder.join(MEMBERS).is_file()).with_context(|| {
        format!(
            "there is no control group {}; /proc/PID/cgroup has that of a process",
            name.display()
        )
    })
}

/// Those of the groups below it too.
pub(super) fn processes(folder: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(folder.join(MEMBERS)).unwrap_or_default();
    // One in another PID namespace is listed as 0.
    let own = own.lines().filter_map(|line| line.parse().ok().filter(|&pid| pid > 0).map(Pid));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let groups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.chain(groups.flat_map(|group| processes(&group.path()))).collect()
}
