//! The choice of processes to record.

use std::path::PathBuf;

use syscap_format::Pid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command, with all its threads and children.
    Command,
    /// Running processes, with the threads and children that they start during the recording.
    Processes(Vec<Pid>),
    /// Every process in the control group that has this folder, or in a group below it.
    Cgroup(PathBuf),
    System,
}
