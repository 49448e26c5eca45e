//! Why a thread is blocked, from the system call that it is in.

use std::fs;
use std::os::unix::fs::FileTypeExt;

use libc::*;

use crate::capture::waits::Cause;

/// `task` is the thread's folder in `/proc`. `is_sibling` tells the other threads of its process.
pub fn of_call(
    task: &str,
    call: i64,
    arguments: [u64; 6],
    is_sibling: impl Fn(i32) -> bool,
) -> Option<Cause> {
    const FUTEX_WAITV_AND_WAIT: [i64; 2] = [449, 455];
    let [first, second, third, ..] = arguments;
    #[cfg(target_arch = "x86_64")]
    #[allow(non_upper_case_globals, reason = "these are the C library's names")]
    // Other architectures have only the newer forms.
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
        _ if matches!(state(task), Some(b'T' | b't')) => Cause::Other,
        SYS_openat if !is_in_disk_sleep(task) => Cause::NetworkOrPipe,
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
            of_descriptor(task, first as i32)?
        }
        SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_msync | SYS_fallocate
        | SYS_io_getevents | SYS_copy_file_range => Cause::Disk,
        _ => return None,
    })
}

fn of_descriptor(task: &str, fd: i32) -> Option<Cause> {
    // The link's own text is asked first, since looking at a file on a stalled mount would stall too.
    let path = format!("{task}/fd/{fd}");
    let target = fs::read_link(&path).ok()?;
    Some(match target.as_os_str().as_encoded_bytes() {
        b"anon_inode:[timerfd]" | b"anon_inode:[signalfd]" => Cause::Sleep,
        [b'/', ..] if is_in_disk_sleep(task) => Cause::Disk,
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

/// The letter for a thread's state: `R` if it can run, `D` if no signal would wake it, and so on.
pub fn state(task: &str) -> Option<u8> {
    let stat = fs::read(format!("{task}/stat")).ok()?;
    stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

fn is_in_disk_sleep(task: &str) -> bool {
    state(task) == Some(b'D')
}

/// For a wait that its system call, if it has one, does not explain.
pub fn of_state(task: &str) -> Cause {
    if is_in_disk_sleep(task) { Cause::Disk } else { Cause::Other }
}
