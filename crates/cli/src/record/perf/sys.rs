//! The system calls of perf events.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use syscap_format::{Pid, Tid};

use crate::record::helper;

/// Whom an event watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Recorder,
    Thread(Tid),
    /// The descriptor of its folder.
    Cgroup(RawFd),
    All,
    /// As `All`, through Sysprof's helper.
    AllByHelper,
}

/// One open event.
pub struct Counter(File);

impl Counter {
    pub fn open(mut attr: perf_event_attr, task: Task, cpu: u32) -> io::Result<Self> {
        let pid = match task {
            Task::Recorder => 0,
            Task::Thread(tid) => tid.0,
            Task::Cgroup(folder) => folder,
            Task::All => -1,
            Task::AllByHelper => {
                let opened = helper::open_event(attr, cpu).map_err(io::Error::other)?;
                rustix::io::fcntl_setfd(&opened, rustix::io::FdFlags::CLOEXEC)?;
                return Ok(Self(opened.into()));
            }
        };
        let flags = PERF_FLAG_FD_CLOEXEC
            | if matches!(task, Task::Cgroup(_)) { PERF_FLAG_PID_CGROUP } else { 0 };
        attr.size = size_of::<perf_event_attr>() as u32;
        // SAFETY: `attr` is as long as it says and holds no pointer; the descriptor is new.
        unsafe {
            match perf_event_open(&mut attr, pid, cpu as i32, -1, flags.into()) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd))),
            }
        }
    }

    /// Switches it and all that children inherited from it.
    pub fn switch(&self, on: bool) -> io::Result<()> {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) })
    }

    /// Sends its records to the ring that is mapped from `ring`.
    pub fn redirect(&self, ring: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, not a pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_raw_fd()) })
    }

    /// Its count, and the records that it lost if it was opened to tell.
    pub fn read(&self) -> io::Result<(u64, u64)> {
        let mut words = [[0; 8]; 2];
        // The kernel answers in one piece: shorter without the losses, and empty if the event failed.
        if (&self.0).read(words.as_flattened_mut())? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((u64::from_ne_bytes(words[0]), u64::from_ne_bytes(words[1])))
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Appends up to `len` bytes of a process's memory to `bytes`: fewer where it ends or is protected.
pub fn read_memory(pid: Pid, address: u64, len: usize, bytes: &mut Vec<u8>) {
    let before = bytes.len();
    bytes.resize(before + len, 0);
    let here = libc::iovec { iov_base: bytes[before..].as_mut_ptr().cast(), iov_len: len };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: len };
    // SAFETY: `here` is `len` bytes of the vector, and `there` is never used in this process.
    let read = unsafe { libc::process_vm_readv(pid.0, &here, 1, &there, 1, 0) };
    bytes.truncate(before + usize::try_from(read).unwrap_or(0));
}

/// Threads that `start` starts get a short time slice. From Linux 6.12 on, such a thread runs sooner
/// when it wakes, and no more in all.
pub fn with_short_slices(start: impl FnOnce()) {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the structure is plain numbers, and is as long as the call is told.
    let (usual, is_known) = unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let result = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0);
        (attr, result == 0)
    };
    let set = |attr: libc::sched_attr| {
        if is_known && attr.sched_policy == libc::SCHED_OTHER as u32 {
            // SAFETY: the structure has the size that the kernel wrote into it.
            unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
        }
    };
    set(libc::sched_attr { sched_runtime: 100_000, ..usual });
    start();
    set(usual);
}

pub fn online_cpus() -> Vec<u32> {
    let listed = fs::read_to_string("/sys/devices/system/cpu/online").map(|list| cpu_list(&list));
    listed.ok().filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
        stat.lines().filter_map(number).collect()
    })
}

/// Reads a list such as `0-3,8`.
pub fn cpu_list(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The number in `/proc/sys/kernel/NAME`.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}
