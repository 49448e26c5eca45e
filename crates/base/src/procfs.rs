//! Reads what `/proc` says about running processes and threads.
//!
//! A process can exit at any moment, so a missing file is normal: most functions then return `None`
//! or an empty list. Names and arguments are arbitrary bytes, and need not be UTF-8.
//!
//! The `procfs` crate parses the files that it handles in all of those cases. Its `Process` type is
//! not used, because that opens the process's directory as well as the file, and the recorder calls
//! these functions for every thread.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use procfs::process::{Schedstat, Stat, StatFlags, StatM};
use procfs::{FromRead, LoadAverage};
use rustix::time::{ClockId, clock_gettime};
use syscap_format::{Pid, Tid};

/// The scheduler's totals for a thread, since the thread started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedStat {
    /// The nanoseconds that the thread has run on a CPU.
    pub running: i64,
    /// The nanoseconds that the thread has waited for a CPU.
    pub runnable: i64,
    /// The number of times that the thread was given a CPU.
    pub timeslices: i64,
}

/// The system call and the user-space registers of a blocked thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedSyscall {
    /// The system call's number, or -1 if the thread is blocked elsewhere, as in a page fault.
    pub number: i64,
    /// The system call's arguments. They are all zero if `number` is -1.
    pub arguments: [u64; 6],
    pub sp: u64,
    /// The program counter. It is zero for a thread that has exited, and for a kernel thread.
    pub pc: u64,
}

fn parse_file<T: FromRead>(path: &str) -> Option<T> {
    T::from_read(&fs::read(path).ok()?[..]).ok()
}

/// The inode number that identifies this process's PID namespace, or 0 if it is unknown.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

pub fn all_processes() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    numbered_entries(&format!("/proc/{pid}/task")).map(Tid).collect()
}

/// Lists the ids in a directory. The crate's iterators would also open each entry.
fn numbered_entries(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn thread_name(pid: Pid, tid: Tid) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The letter for a thread's state: `R` if it is runnable, `D` in uninterruptible sleep, and so on.
pub fn thread_state(pid: Pid, tid: Tid) -> Option<u8> {
    let stat: Stat = parse_file(&format!("/proc/{pid}/task/{tid}/stat"))?;
    stat.state.try_into().ok()
}

/// The scheduler's totals for a thread. Not every kernel is built to keep them.
pub fn schedstat(pid: Pid, tid: Tid) -> Option<SchedStat> {
    let totals: Schedstat = parse_file(&format!("/proc/{pid}/task/{tid}/schedstat"))?;
    Some(SchedStat {
        running: totals.sum_exec_runtime.try_into().ok()?,
        runnable: totals.run_delay.try_into().ok()?,
        timeslices: totals.pcount.try_into().ok()?,
    })
}

/// The file that says where a thread is blocked. Opening it takes several times as long as reading it.
pub struct SyscallFile(File);

impl SyscallFile {
    pub fn open(pid: Pid, tid: Tid) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/task/{tid}/syscall")).map(Self)
    }

    /// Returns `None` if the thread is running. This needs permission to trace the thread.
    pub fn read(&self) -> io::Result<Option<BlockedSyscall>> {
        let mut line = [0; 256];
        let len = self.0.read_at(&mut line, 0)?;
        Ok(parse_syscall(&String::from_utf8_lossy(&line[..len])))
    }
}

/// The path of an open file, or the kernel's name for another descriptor, such as `pipe:[123]`.
pub fn descriptor_name(pid: Pid, tid: Tid, fd: i32) -> Option<String> {
    let link = fs::read_link(format!("/proc/{pid}/task/{tid}/fd/{fd}")).ok()?;
    Some(link.to_string_lossy().into_owned())
}

/// The clock ticks for which a thread has run in the kernel.
pub fn system_ticks(pid: Pid, tid: Tid) -> Option<u64> {
    Some(parse_file::<Stat>(&format!("/proc/{pid}/task/{tid}/stat"))?.stime)
}

/// Parses `running`, `NUMBER ARGUMENTS... SP PC` or `-1 SP PC`. The crate rejects the last form.
fn parse_syscall(line: &str) -> Option<BlockedSyscall> {
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let registers: Vec<u64> =
        words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let (arguments, &[sp, pc]) = registers.split_last_chunk().unwrap_or((&[], &[0, 0]));
    Some(BlockedSyscall { number, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
}

/// The functions on a thread's kernel stack, innermost first. This needs `CAP_SYS_ADMIN`.
pub fn kernel_stack(pid: Pid, tid: Tid) -> io::Result<Vec<Arc<str>>> {
    let stack = fs::read_to_string(format!("/proc/{pid}/task/{tid}/stack"))?;
    Ok(stack.lines().filter_map(kernel_function).map(Arc::from).collect())
}

/// The function in a line such as `[<0>] function.isra.0+0x1/0x2`, without the compiler's suffix.
fn kernel_function(line: &str) -> Option<&str> {
    line.split_once(' ')?.1.split(['+', '.']).next()
}

/// One field of `/proc/TASK/status`, where `task` is a process id, a thread id or `self`.
///
/// The crate's `Status` fails as a whole if the task's name is not UTF-8, or if the kernel omits a
/// field that the crate expects, as gVisor does.
pub fn status(task: impl Display, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    field(&String::from_utf8_lossy(&status), key).map(str::to_owned)
}

/// The value of the line `KEY: VALUE` in `text`.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// The process that the thread or process `id` belongs to.
pub fn process_of(id: i32) -> Option<Pid> {
    status(id, "Tgid")?.parse().ok().map(Pid)
}

/// The id that a process has in its own PID namespace. Linux reports it from 4.1 on.
pub fn inner_pid(pid: Pid) -> Option<Pid> {
    status(pid, "NSpid")?.rsplit('\t').next()?.parse().ok().map(Pid)
}

/// Translates a thread id from the PID namespace of `pid` to that of this process. Returns `None`
/// if the two namespaces are the same, or if the thread has exited.
pub fn outer_tid(pid: Pid, inner: Tid) -> Option<Tid> {
    status(pid, "NSpid").filter(|ids| ids.contains('\t'))?;
    let suffix = format!("\t{inner}");
    threads(pid)
        .into_iter()
        .find(|tid| status(tid, "NSpid").is_some_and(|ids| ids.ends_with(&suffix)))
}

/// The effective user id of a process.
pub fn user(pid: Pid) -> Option<u32> {
    status(pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
}

pub fn parent(pid: Pid) -> Option<Pid> {
    status(pid, "PPid")?.parse().ok().filter(|&parent| parent > 0).map(Pid)
}

/// The parent of a process that has not executed a program since its fork, if that parent still
/// runs the same program.
pub fn forked_from(pid: Pid) -> Option<Pid> {
    let child: Stat = parse_file(&format!("/proc/{pid}/stat"))?;
    if child.flags & StatFlags::PF_FORKNOEXEC.bits() == 0 || child.startstack == 0 {
        return None;
    }
    let parent: Stat = parse_file(&format!("/proc/{}/stat", child.ppid))?;
    (parent.startstack == child.startstack).then_some(Pid(parent.pid))
}

/// When a process started, in clock ticks since boot.
pub fn start_ticks(pid: Pid) -> Option<u64> {
    Some(parse_file::<Stat>(&format!("/proc/{pid}/stat"))?.starttime)
}

/// The path of the program that a process runs, in the process's own mount namespace.
pub fn executable(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// When a process started, in seconds since 1970. Rounding makes this early, never late.
pub fn start_time(pid: Pid) -> Option<i64> {
    let boot_time =
        clock_gettime(ClockId::Realtime).tv_sec - clock_gettime(ClockId::Boottime).tv_sec;
    let seconds_after_boot = start_ticks(pid)? / rustix::param::clock_ticks_per_second();
    Some(boot_time + seconds_after_boot as i64 - 1)
}

pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let pages: StatM = parse_file(&format!("/proc/{pid}/statm"))?;
    Some(pages.resident * rustix::param::page_size() as u64)
}

/// Whether any thread of the process is alive. The main thread may be a zombie while others run.
pub fn is_running(pid: Pid) -> bool {
    let is_zombie = |state: String| state.starts_with(['Z', 'X']) && threads(pid).len() <= 1;
    status(pid, "State").is_some_and(|state| !is_zombie(state))
}

/// The command line of a process. It is empty for a kernel thread, a zombie and a process in the
/// middle of `exec`.
///
/// The crate's `cmdline` rejects arguments that are not UTF-8, and drops empty ones.
pub fn arguments(pid: Pid) -> Vec<Vec<u8>> {
    let raw = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // A program that sets its own title pads it with NULs.
    let Some(last) = raw.iter().rposition(|&byte| byte != 0) else { return Vec::new() };
    raw[..=last].split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// The id of the mount that `file` was opened through. `statx` gives it only from Linux 5.8 on, and
/// the crate does not read `fdinfo`.
pub fn mount_id(file: &File) -> Option<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    field(&info, "mnt_id")?.parse().ok()
}

/// How many of the machine's threads are running or waiting for a CPU.
pub fn runnable_threads() -> Option<usize> {
    parse_file::<LoadAverage>("/proc/loadavg")?.cur.try_into().ok()
}

/// The id of the process or thread that was created last.
pub fn last_pid() -> Option<Pid> {
    parse_file::<LoadAverage>("/proc/loadavg")?.latest_pid.try_into().ok().map(Pid)
}

/// Identifies this boot of this machine. Kernel addresses are valid within one boot only.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| procfs::sys::kernel::random::boot_id().unwrap_or_default());
    ID.trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_forms_of_the_syscall_file_are_parsed() {
        assert_eq!(parse_syscall("running\n"), None);
        assert_eq!(
            parse_syscall("202 0x1 0x2 0x3 0x4 0x5 0x6 0x70 0x80\n"),
            Some(BlockedSyscall { number: 202, arguments: [1, 2, 3, 4, 5, 6], sp: 0x70, pc: 0x80 })
        );
        assert_eq!(
            parse_syscall("-1 0x70 0x80\n"),
            Some(BlockedSyscall { number: -1, arguments: [0; 6], sp: 0x70, pc: 0x80 })
        );
    }

    #[test]
    fn kernel_functions_lose_their_offset_and_suffix() {
        assert_eq!(kernel_function("[<0>] futex_wait+0x1/0x2"), Some("futex_wait"));
        assert_eq!(kernel_function("[<0>] do_poll.constprop.0+0x1/0x2"), Some("do_poll"));
    }

    #[test]
    fn a_thread_name_may_hold_any_bytes() {
        let pid = Pid(std::process::id() as i32);
        let check = move || {
            fs::write("/proc/thread-self/comm", b"a) Z (\n\xff").unwrap();
            let link = fs::read_link("/proc/thread-self").unwrap();
            let tid = Tid(link.file_name().unwrap().to_str().unwrap().parse().unwrap());
            assert_eq!(thread_name(pid, tid).unwrap(), "a) Z (\n\u{FFFD}");
            assert_eq!(thread_state(pid, tid), Some(b'R'));
            assert_eq!(process_of(tid.0), Some(pid));
        };
        std::thread::spawn(check).join().unwrap();
    }

    #[test]
    fn a_missing_process_has_no_properties() {
        let pid = Pid(i32::MAX);
        assert_eq!(thread_state(pid, pid.into()), None);
        assert_eq!(schedstat(pid, pid.into()), None);
        assert!(SyscallFile::open(pid, pid.into()).is_err());
        assert!(arguments(pid).is_empty() && !is_running(pid));
    }
}
