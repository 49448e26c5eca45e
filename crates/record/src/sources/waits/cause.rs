//! Works out why a thread is blocked, from the system call that it is in.
//!
//! The arguments of `futex` give only a first guess at the difference between a lock and a parked thread.
//! The reader of the capture corrects it by the names of the functions on the stack.

use std::os::unix::fs::FileTypeExt;

use syscap_base::procfs;
use syscap_capture::waits::Cause;
use syscap_format::{Pid, Tid};

use super::holders::Blocker;
use crate::syscall_table::{self, Operand};

/// The name that stands in for a system call if the thread is in none.
pub const PAGE_FAULT: &str = "page fault";

/// What a thread is blocked in.
pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: [u64; 6],
    /// The kernel's names for the files and descriptors that the call waits on.
    pub targets: &'a [String],
    pub blocker: Option<Blocker>,
}

pub fn classify(pid: Pid, tid: Tid, call: &Call<'_>) -> Cause {
    // A short wait may have ended by now, so the state decides only what the call leaves open.
    let state = procfs::thread_state(pid, tid);
    let is_in_disk_sleep = state == Some(b'D');
    let [first, second, third, ..] = call.arguments;
    let is_event = |target: &String| target == "anon_inode:[eventfd]";
    match call.name {
        _ if matches!(state, Some(b'T' | b't')) => Cause::Other,
        "futex" => match call.blocker {
            Some(Blocker::Joined(_)) => Cause::Child,
            Some(Blocker::Mutex(_) | Blocker::PriorityMutex(_)) => Cause::Lock,
            None => Cause::Parked,
        },
        "futex_waitv" | "futex_wait" => Cause::Parked,
        "flock" | "fcntl" | "semop" | "semtimedop" => Cause::Lock,
        "wait4" | "waitid" | "clone" | "clone3" | "vfork" => Cause::Child,
        "nanosleep" | "clock_nanosleep" | "rt_sigsuspend" | "rt_sigtimedwait" | "pause" => {
            Cause::Sleep
        }
        "poll" | "ppoll" if second == 0 => Cause::Sleep,
        "select" | "pselect6" if first as i32 == 0 => Cause::Sleep,
        // This is a sleep that another thread can cut short, as in Ruby.
        "ppoll" if third != 0 && matches!(call.targets, [target] if is_event(target)) => {
            Cause::Sleep
        }
        "poll" | "ppoll" | "select" | "pselect6" | "epoll_wait" | "epoll_pwait"
        | "epoll_pwait2" | "accept" | "accept4" | "connect" | "recvfrom" | "recvmsg"
        | "recvmmsg" | "sendto" | "sendmsg" | "sendmmsg" | "msgrcv" | "msgsnd"
        | "mq_timedreceive" | "mq_timedsend" => Cause::NetworkOrPipe,
        "fsync" | "fdatasync" | "sync" | "syncfs" | "sync_file_range" | "msync" | "fallocate"
        | "ftruncate" | "io_getevents" | "copy_file_range" | "getdents64" | PAGE_FAULT => {
            Cause::Disk
        }
        _ if is_in_disk_sleep => Cause::Disk,
        "ioctl" | "io_uring_enter" => Cause::Other,
        name => match (syscall_table::operand(name), call.targets.first()) {
            (Operand::Other, _) | (Operand::Descriptor, None) => Cause::Other,
            (_, Some(target)) => of_file(pid, target),
            (_, None) => Cause::Disk,
        },
    }
}

/// The thread must not be in disk sleep, because `stat` of a file on a stalled mount would stall too.
fn of_file(pid: Pid, name: &str) -> Cause {
    if ["anon_inode:[timerfd]", "anon_inode:[signalfd]"].contains(&name) {
        return Cause::Sleep;
    }
    let is_stream = || {
        let kind =
            std::fs::metadata(format!("/proc/{pid}/root{name}")).map(|file| file.file_type());
        kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device() || kind.is_socket())
    };
    if !name.starts_with('/') || is_stream() { Cause::NetworkOrPipe } else { Cause::Disk }
}
