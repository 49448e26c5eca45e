//! The temporary folder of another process, which holds its runtime's socket and perf map.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use syscap_format::Pid;

/// An open folder, which stays reachable after its process has exited.
pub(super) struct TempFolder {
    pid: Pid,
    folder: OwnedFd,
}

impl TempFolder {
    /// Opens `path` as the process `pid` sees it.
    pub fn open(pid: Pid, path: &Path) -> io::Result<Self> {
        let root = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(format!("/proc/{pid}/root"))?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        // A symbolic link must not lead out of a container. Before Linux 5.6 none is followed.
        let folder =
            match rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                Err(Errno::NOSYS | Errno::PERM) => {
                    let mut folder = OwnedFd::from(root);
                    for name in path.iter().filter(|&name| name != "/" && name != "..") {
                        let flags = flags | OFlags::NOFOLLOW;
                        folder = rustix::fs::openat(folder, name, flags, Mode::empty())?;
                    }
                    folder
                }
                opened => opened?,
            };
        Ok(Self { pid, folder })
    }

    /// A path to the entry `name`, which is short enough for a socket's address.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    pub fn metadata(&self, name: &str) -> Option<fs::Metadata> {
        fs::symlink_metadata(self.path(name)).ok()
    }

    pub fn remove(&self, name: &str) {
        // The file is gone already, or belongs to another user.
        let _ = fs::remove_file(self.path(name));
    }

    /// Connects to the socket `name`, on which the folder's own process must be listening.
    pub fn connect(&self, name: &str, timeout: Duration) -> io::Result<UnixStream> {
        if fs::symlink_metadata(self.path(name))?.is_symlink() {
            return Err(io::Error::other("it is a symbolic link"));
        }
        let stream = UnixStream::connect(self.path(name))?;
        if rustix::net::sockopt::socket_peercred(&stream)?.pid.as_raw_nonzero().get() != self.pid.0
        {
            return Err(io::Error::other("another process listens on it"));
        }
        stream.set_read_timeout(Some(timeout))?;
        Ok(stream)
    }
}

/// Whether the process has a file open that is called `name`.
pub(super) fn has_open(pid: Pid, name: &str) -> bool {
    let mut descriptors =
        std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|fd| std::fs::read_link(fd.path()).is_ok_and(|path| path.ends_with(name)))
}
