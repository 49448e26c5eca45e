//! Launches the command, passes signals to it, and collects its exit status.

use std::ffi::{OsString, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fmt, io};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use syscap_format::Pid;

use crate::inherited::InheritedState;

/// The command could not be started.
#[derive(Debug)]
pub struct LaunchError {
    program: OsString,
    cause: io::Error,
}

impl LaunchError {
    /// The status that `env` would exit with: 127 if the program was not found, and otherwise 126.
    pub fn exit_status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for LaunchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.program.display();
        write!(f, "cannot run {program}: {}", self.cause)?;
        let has_no_folder = !self.program.as_encoded_bytes().contains(&b'/');
        if self.exit_status() == 127
            && has_no_folder
            && std::path::Path::new(&self.program).is_file()
        {
            write!(f, "; for the file in this folder, write ./{program}")?;
        }
        Ok(())
    }
}

impl std::error::Error for LaunchError {}

/// How the command ended.
#[derive(Clone, Copy)]
pub struct Exit {
    /// The status as a shell reports it. After a fatal signal, it is 128 plus the signal's number.
    pub status: u8,
    /// The signal that ended the command, if one did.
    pub signal: Option<c_int>,
    /// The CPU time of the command, and of the children that it waited for.
    pub user_ns: u64,
    pub system_ns: u64,
}

pub struct Child {
    pub pid: Pid,
    exit: Option<Exit>,
}

impl Child {
    pub fn launch(mut command: Command, inherited: InheritedState) -> Result<Self, LaunchError> {
        inherited.restore_in(&mut command);
        match command.spawn() {
            Ok(child) => Ok(Self { pid: Pid(child.id() as i32), exit: None }),
            Err(cause) => Err(LaunchError { program: command.get_program().to_owned(), cause }),
        }
    }

    /// Returns how the command ended, or `None` while it is running. This does not block.
    pub fn try_wait(&mut self) -> Option<Exit> {
        if self.exit.is_none() && self.has_exited() {
            let mut status = 0;
            // SAFETY: `rusage` is plain integers, and both pointers are valid for the call.
            let (reaped, usage) = unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                (libc::wait4(self.pid.0, &mut status, libc::WNOHANG, &mut usage), usage)
            };
            let nanos =
                |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
            let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
            let status = signal.map_or(libc::WEXITSTATUS(status), |signal| 128 + signal);
            self.exit = (reaped == self.pid.0).then(|| Exit {
                status: status as u8,
                signal,
                user_ns: nanos(usage.ru_utime),
                system_ns: nanos(usage.ru_stime),
            });
        }
        self.exit
    }

    /// While the recorder traces the command, a wait also reports each stop, which is not to be consumed.
    fn has_exited(&self) -> bool {
        let flags = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let change =
            rustix::process::Pid::from_raw(self.pid.0).map(|pid| waitid(WaitId::Pid(pid), flags));
        matches!(change, Some(Ok(Some(change))) if change.exited() || change.killed() || change.dumped())
    }

    pub fn signal(&self, signal: c_int) {
        // Once the command is reaped, its process id may be reused.
        if self.exit.is_none() {
            // SAFETY: `kill` touches no memory.
            unsafe { libc::kill(self.pid.0, signal) };
        }
    }
}

/// Lets the command inherit a duplicate of `fd`, and returns the duplicate's number. The number is
/// high if possible, to avoid those that shell scripts choose. The recorder's own copy of the
/// duplicate is closed when `command` is dropped.
pub fn pass_descriptor(command: &mut Command, fd: BorrowedFd<'_>) -> io::Result<RawFd> {
    let copy = fcntl_dupfd_cloexec(fd, 40).or_else(|_| fcntl_dupfd_cloexec(fd, 3))?;
    let number = copy.as_raw_fd();
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&copy, FdFlags::empty())?)) };
    Ok(number)
}
