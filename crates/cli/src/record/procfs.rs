//! What `/proc` says about running processes. Any of them may be gone by the time it is asked.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rustix::time::{ClockId, clock_gettime};
use syscap_format::{Pid, Tid};

use super::modules::{FileId, MapRecord};

/// Leaves room in a frame, whatever the arguments are.
const LONGEST_COMMAND_LINE: usize = 60_000;

pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

pub fn all_processes() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    numbered_entries(&format!("/proc/{pid}/task")).map(Tid).collect()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn thread_name(pid: Pid, tid: Tid) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The value after `key` in the status of a process or a thread.
pub fn status(task: impl std::fmt::Display, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// The process that the thread or process `id` belongs to.
pub fn process_of(id: i32) -> Option<Pid> {
    status(id, "Tgid")?.parse().ok().map(Pid)
}

/// The id here of the thread that its own process, perhaps in another PID namespace, calls `inner`.
pub fn outer_tid(pid: Pid, inner: Tid) -> Option<Tid> {
    status(pid, "NSpid").filter(|ids| ids.contains('\t'))?;
    let ending = format!("\t{inner}");
    threads(pid)
        .into_iter()
        .find(|tid| status(tid, "NSpid").is_some_and(|ids| ids.ends_with(&ending)))
}

pub fn parent(pid: Pid) -> Option<Pid> {
    status(pid, "PPid")?.parse().ok().filter(|&parent| parent > 0).map(Pid)
}

/// When it started, in seconds since 1970.
pub fn started(pid: Pid) -> Option<i64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name =
        String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next()?).into_owned();
    let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
    let [wall, since_boot] =
        [ClockId::Realtime, ClockId::Boottime].map(|clock| clock_gettime(clock).tv_sec);
    Some(wall - since_boot + (ticks / rustix::param::clock_ticks_per_second()) as i64 - 1)
}

pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let pages: u64 =
        fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Whether any thread of the process has not ended.
pub fn is_running(pid: Pid) -> bool {
    let is_zombie = |state: String| state.starts_with(['Z', 'X']) && threads(pid).len() <= 1;
    status(pid, "State").is_some_and(|state| !is_zombie(state))
}

/// Empty for a kernel thread, a zombie and a process in the middle of `exec`.
pub fn arguments(pid: Pid) -> Vec<Vec<u8>> {
    let raw = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // A program that sets its own title pads it with NULs.
    let len = raw.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let arguments = raw[..len].split(|&byte| byte == 0).map(<[u8]>::to_vec);
    if len == 0 { Vec::new() } else { arguments.collect() }
}

/// Joins arguments by spaces, and quotes those that a shell would split.
pub fn command_line(arguments: &[Vec<u8>]) -> String {
    let words: Vec<_> =
        arguments.iter().map(|argument| String::from_utf8_lossy(argument)).collect();
    let line = match &words[..] {
        // A title that a program gave itself is not an argument.
        [title] => title.to_string(),
        _ => words.iter().map(|word| crate::text::shell_word(word)).collect::<Vec<_>>().join(" "),
    };
    crate::text::at_most_bytes(line, LONGEST_COMMAND_LINE)
}

/// The mappings that hold code.
pub fn code_maps(pid: Pid) -> Vec<MapRecord> {
    // The main thread's are empty once it has ended before the others.
    let mut maps = std::iter::once(Tid::from(pid))
        .chain(std::iter::once_with(|| threads(pid)).flatten().take(3))
        .filter_map(|tid| {
            let path = format!("/proc/{pid}/task/{tid}/maps");
            fs::read(&path).ok().or_else(|| super::helper::read(&path))
        });
    let maps = maps.find(|maps| !maps.is_empty()).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(code_map).collect()
}

/// How many of the machine's threads are running or waiting for a CPU.
pub fn ready_threads() -> Option<usize> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}

/// The id of the process or thread that was created last.
pub fn last_pid() -> Option<Pid> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().nth(4)?.parse().ok().map(Pid)
}

fn code_map(line: &[u8]) -> Option<MapRecord> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let pair = |field: &str, by| field.split_once(by).and_then(|(a, b)| hex(a).zip(hex(b)));
    let (start, end) = pair(next()?, '-')?;
    next().filter(|permissions| permissions.contains('x'))?;
    let offset = hex(next()?)?;
    let (major, minor) = pair(next()?, ':')?;
    let file = FileId::Inode { device: (major as u32, minor as u32), inode: next()?.parse().ok()? };
    let path = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
    Some(MapRecord { addresses: Range { start, end }, offset, file, path, mapped_at: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_maps_are_kept_and_paths_keep_their_spaces() {
        let map = code_map(b"1000-3000 r-xp 00002000 fe:01 77     /opt/my app (deleted)").unwrap();
        assert_eq!((map.addresses, map.offset), (0x1000..0x3000, 0x2000));
        assert_eq!(map.file, FileId::Inode { device: (254, 1), inode: 77 });
        assert_eq!(map.path, b"/opt/my app (deleted)");
        assert!(code_map(b"1000-3000 rw-p 00000000 00:00 0 ").is_none());
    }

    #[test]
    fn arguments_with_spaces_are_quoted() {
        let arguments = ["sh", "-c", "echo 'hi'", ""].map(|word| word.as_bytes().to_vec());
        assert_eq!(command_line(&arguments), r"sh -c 'echo '\''hi'\''' ''");
    }
}
