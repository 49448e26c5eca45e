//! Checks that a process's stacks can be read, and says what would allow it.

use std::io::ErrorKind;

use anyhow::{Result, bail};
use syscap_base::procfs::{self, SyscallFile};
use syscap_format::Pid;

pub fn check(pid: Pid) -> Result<()> {
    // The main thread gives no access once it has exited.
    let tid = procfs::threads(pid).pop().unwrap_or(pid.into());
    let Err(error) = SyscallFile::open(pid, tid).and_then(|file| file.read()) else {
        return Ok(());
    };
    if error.kind() != ErrorKind::PermissionDenied {
        // Any other error belongs to a thread that has just exited.
        return Ok(());
    }
    let user = rustix::process::geteuid();
    let owner = procfs::user(pid).unwrap_or_default();
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let reason = match scope.trim() {
        "3" => "kernel.yama.ptrace_scope is 3, which forbids that for all users until the next boot".into(),
        _ if user.is_root() => {
            "this needs the capability CAP_SYS_PTRACE; start the container with --cap-add SYS_PTRACE".into()
        }
        _ if owner != user.as_raw() => format!("it belongs to user {owner}; run syscap as that user, or with sudo"),
        scope @ ("1" | "2") => format!(
            "kernel.yama.ptrace_scope is {scope}; run syscap with sudo, or allow it with \
             `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => "it has gained privileges, changed its user, or forbidden debugging; run syscap with sudo".into(),
    };
    bail!("cannot read the stacks of process {pid}: {reason}")
}
