//! Works out why a thread is blocked, from the system call that it is in.

use std::fs;
use std::os::unix::fs::FileTypeExt;

use libc::*;
use syscap_base::procfs::{self, BlockedSyscall};
use syscap_capture::waits::Cause;
use syscap_format::{Pid, Tid};

pub fn classify(pid: Pid, tid: Tid, syscall: &BlockedSyscall) -> Cause {
    match from_syscall(pid, tid, syscall) {
        Some(cause) => cause,
        None if is_in_disk_sleep(pid, tid) => Cause::Disk,
        None => Cause::Other,
    }
}

/// Returns `None` if the thread is in no system call, or in one that does not explain the wait.
fn from_syscall(pid: Pid, tid: Tid, syscall: &BlockedSyscall) -> Option<Cause> {
    if matches!(procfs::thread_state(pid, tid), Some(b'T' | b't')) {
        return Some(Cause::Other);
    }
    const FUTEX_WAITV_AND_WAIT: [i64; 2] = [449, 455];
    let [first, second, third, ..] = syscall.arguments;
    let call = syscall.number;
    let is_sibling = |other| fs::exists(format!("/proc/{pid}/task/{other}")).unwrap_or(false);
    #[cfg(target_arch = "x86_64")]
    #[allow(non_upper_case_globals, reason = "these are the C library's names")]
    // Other architectures have only the newer forms of these calls.
    let call = match call {
        SYS_open => SYS_openat,
        SYS_vfork => SYS_clone,
        SYS_pause => SYS_rt_sigsuspend,
        SYS_poll => SYS_ppoll,
        SYS_select => SYS_pselect6,
        SYS_epoll_wait => SYS_epoll_pwait,
        _ => call,
    };
    #[allow(non_upper_case_globals, reason = "these are the C library's names")]
    Some(match call {
        SYS_openat if !is_in_disk_sleep(pid, tid) => Cause::NetworkOrPipe,
        // Joining a thread waits for the kernel to clear the word that holds its id.
        SYS_futex if second as i32 & FUTEX_PRIVATE_FLAG == 0 && is_sibling(third as i32) => {
            Cause::Child
        }
        SYS_futex | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => Cause::Lock,
        _ if FUTEX_WAITV_AND_WAIT.contains(&call) => Cause::Lock,
        SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => Cause::Child,
        SYS_nanosleep | SYS_clock_nanosleep | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {
            Cause::Sleep
        }
        SYS_ppoll if second == 0 => Cause::Sleep,
        SYS_pselect6 if first as i32 == 0 => Cause::Sleep,
        SYS_ppoll | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_accept
        | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto
        | SYS_sendmsg | SYS_sendmmsg | SYS_msgrcv | SYS_msgsnd | SYS_mq_timedreceive
        | SYS_mq_timedsend => Cause::NetworkOrPipe,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev
        | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_sendfile | SYS_splice => {
            from_descriptor(pid, tid, first as i32)?
        }
        SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_msync | SYS_fallocate
        | SYS_io_getevents | SYS_copy_file_range => Cause::Disk,
        _ => return None,
    })
}

fn from_descriptor(pid: Pid, tid: Tid, fd: i32) -> Option<Cause> {
    // The link is read first, because `stat` of a file on a stalled mount would stall too.
    let path = format!("/proc/{pid}/task/{tid}/fd/{fd}");
    let target = fs::read_link(&path).ok()?;
    Some(match target.as_os_str().as_encoded_bytes() {
        b"anon_inode:[timerfd]" | b"anon_inode:[signalfd]" => Cause::Sleep,
        [b'/', ..] if is_in_disk_sleep(pid, tid) => Cause::Disk,
        [b'/', ..] => {
            let kind = fs::metadata(&path).ok()?.file_type();
            if kind.is_file() || kind.is_block_device() {
                Cause::Disk
            } else {
                Cause::NetworkOrPipe
            }
        }
        _ => Cause::NetworkOrPipe,
    })
}

/// Whether the thread is in uninterruptible sleep.
fn is_in_disk_sleep(pid: Pid, tid: Tid) -> bool {
    procfs::thread_state(pid, tid) == Some(b'D')
}
