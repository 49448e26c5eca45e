//! The names of system calls, and the meaning of their first arguments.

use std::borrow::Cow;

/// What the first arguments of a system call say about the file that it works on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Descriptor,
    Path,
    /// The descriptor of a folder, and a path that is relative to it.
    PathAt,
    /// An array of `pollfd`, and its length.
    PollList,
    /// The number of descriptors, and the set of those to read.
    SelectSet,
    Other,
}

pub fn name(number: u64) -> Cow<'static, str> {
    match syscalls::Sysno::new(number as usize) {
        Some(call) => call.name().into(),
        None => format!("system call {number}").into(),
    }
}

pub fn operand(call: &str) -> Operand {
    match call {
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64"
        | "pwritev" | "pwritev2" | "sendfile" | "splice" | "tee" | "vmsplice"
        | "copy_file_range" | "fsync" | "fdatasync" | "syncfs" | "sync_file_range"
        | "fallocate" | "ftruncate" | "readahead" | "fadvise64" | "getdents" | "getdents64"
        | "fstat" | "fstatfs" | "fchmod" | "fchown" | "lseek" | "flock" | "fcntl" | "ioctl"
        | "accept" | "accept4" | "connect" | "shutdown" | "recvfrom" | "recvmsg" | "recvmmsg"
        | "sendto" | "sendmsg" | "sendmmsg" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
        | "epoll_ctl" | "io_uring_enter" | "mq_timedsend" | "mq_timedreceive" => {
            Operand::Descriptor
        }
        "open" | "creat" | "stat" | "lstat" | "statfs" | "access" | "readlink" | "unlink"
        | "rename" | "link" | "mkdir" | "rmdir" | "truncate" | "chmod" | "chown" | "chdir"
        | "execve" | "getxattr" | "lgetxattr" => Operand::Path,
        "openat" | "openat2" | "newfstatat" | "fstatat" | "statx" | "faccessat" | "faccessat2"
        | "readlinkat" | "unlinkat" | "renameat" | "renameat2" | "linkat" | "mkdirat"
        | "fchmodat" | "fchownat" | "utimensat" => Operand::PathAt,
        "poll" | "ppoll" => Operand::PollList,
        "select" | "pselect6" => Operand::SelectSet,
        _ => Operand::Other,
    }
}
