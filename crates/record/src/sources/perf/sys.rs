//! Safe wrappers for the system calls and kernel files that the perf sampler uses.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use syscap_format::Tid;

use crate::sysprofd;

/// The threads that an event monitors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Recorder,
    Thread(Tid),
    /// A control group, given by the descriptor of its folder.
    Cgroup(RawFd),
    System,
    /// The whole system, with an event that sysprofd opens.
    SystemViaSysprofd,
}

/// The result of reading an event.
#[derive(Default)]
pub struct EventCounts {
    pub value: u64,
    /// The number of lost records. It is 0 unless the event was opened with `PERF_FORMAT_LOST`.
    pub lost: u64,
}

/// An open perf event.
pub struct PerfEvent(File);

impl PerfEvent {
    /// Opens an event that follows its thread from CPU to CPU.
    pub fn open_on_any_cpu(attr: perf_event_attr, scope: Scope) -> io::Result<Self> {
        Self::open(attr, scope, -1i32 as u32)
    }

    pub fn open(mut attr: perf_event_attr, scope: Scope, cpu: u32) -> io::Result<Self> {
        let pid = match scope {
            Scope::Recorder => 0,
            Scope::Thread(tid) => tid.0,
            Scope::Cgroup(folder) => folder,
            Scope::System => -1,
            Scope::SystemViaSysprofd => {
                let opened = sysprofd::open_event(attr, cpu).map_err(io::Error::other)?;
                rustix::io::fcntl_setfd(&opened, rustix::io::FdFlags::CLOEXEC)?;
                return Ok(Self(opened.into()));
            }
        };
        let flags = PERF_FLAG_FD_CLOEXEC
            | if matches!(scope, Scope::Cgroup(_)) { PERF_FLAG_PID_CGROUP } else { 0 };
        attr.size = size_of::<perf_event_attr>() as u32;
        // SAFETY: `attr.size` is the size of `attr`, which holds no pointer. The new descriptor has
        // no other owner.
        unsafe {
            match perf_event_open(&mut attr, pid, cpu as i32, -1, flags.into()) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd))),
            }
        }
    }

    /// Enables or disables the event, and all the copies of it that children have inherited.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) })
    }

    pub fn set_period(&self, mut period: u64) -> io::Result<()> {
        let request = perf_event_open_sys::bindings::PERIOD;
        // SAFETY: the request takes a pointer to a 64-bit period.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, &raw mut period) })
    }

    /// Makes the event send `signal` to the thread `tid` at the end of each period.
    pub fn signal_thread(&self, tid: Tid, signal: i32) -> io::Result<()> {
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let owner = [F_OWNER_TID, tid.0];
        let fd = self.0.as_raw_fd();
        // SAFETY: `owner` is a `struct f_owner_ex`, and the other requests take integers.
        unsafe {
            check(libc::fcntl(fd, F_SETOWN_EX, &raw const owner))?;
            check(libc::fcntl(fd, F_SETSIG, signal))?;
            check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))
        }
    }

    /// Sends the event's records to the ring that is mapped from `ring`.
    pub fn set_output(&self, ring: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, not a pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_raw_fd()) })
    }

    pub fn read(&self) -> io::Result<EventCounts> {
        let mut words = [[0; 8]; 2];
        // One read returns everything: one word, or two with the losses, or none if the event
        // failed.
        if (&self.0).read(words.as_flattened_mut())? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(EventCounts { value: u64::from_ne_bytes(words[0]), lost: u64::from_ne_bytes(words[1]) })
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Runs `start` with a short time slice, which the threads that it spawns inherit. From Linux 6.12
/// on, such a thread runs sooner after it wakes, but gets no more CPU time in total.
pub fn with_short_time_slice<T>(start: impl FnOnce() -> T) -> T {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the structure holds only integers, and `SIZE` is its size.
    let (original, has_original) = unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let result = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0);
        (attr, result == 0)
    };
    let set = |attr: libc::sched_attr| {
        if has_original && attr.sched_policy == libc::SCHED_OTHER as u32 {
            // SAFETY: the structure has the size that the kernel wrote into it.
            unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
        }
    };
    set(libc::sched_attr { sched_runtime: 100_000, ..original });
    let result = start();
    set(original);
    result
}

pub fn online_cpus() -> Vec<u32> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let cpus = parse_cpu_list(&list);
    if !cpus.is_empty() {
        return cpus;
    }
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    stat.lines().filter_map(number).collect()
}

/// A CPU on which to open a trial event.
pub fn first_online_cpu() -> u32 {
    online_cpus().first().copied().unwrap_or(0)
}

/// Parses a list of CPUs such as `0-3,8`.
pub fn parse_cpu_list(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The highest sampling rate that the kernel allows, in samples per second. Its timer never fires
/// more than 100,000 times per second, whatever the sysctl says.
pub fn max_sample_rate() -> u64 {
    kernel_sysctl("perf_event_max_sample_rate")
        .map_or(100_000, |rate| rate.clamp(1, 100_000) as u64)
}

/// Reads the number in `/proc/sys/kernel/NAME`.
pub fn kernel_sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}
