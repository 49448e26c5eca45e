//! Follows a perf map, `/tmp/perf-PID.map`, which has a line `START SIZE NAME` for each function.
//!
//! Most runtimes only append to their map. HotSpot writes the whole map again each time that it is
//! asked, so the reader checks that the file still starts with what it has read.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use syscap_base::procfs;
use syscap_format::Pid;

/// A longer line cannot describe a function, and is skipped.
const MAX_LINE_BYTES: usize = 64 << 10;
const CHUNK_BYTES: u64 = 1 << 20;
/// How many of the last bytes that were read are kept, to recognize the file by.
const TAIL_BYTES: usize = 256;

pub struct PerfMap {
    file: File,
    /// How many bytes have been read, and the last of them.
    offset: u64,
    tail: Vec<u8>,
    /// The file's modification time at the last read.
    modified: (i64, i64),
    /// The start of a line that the runtime has not finished writing.
    unfinished_line: Vec<u8>,
}

/// What has happened to a map since it was last read.
#[derive(Debug, PartialEq, Eq)]
pub enum MapChange {
    None,
    Appended,
    Rewritten,
    /// Only the file's time has changed. It may have been rewritten with the same length and ending,
    /// or the runtime may be about to append to it.
    Touched,
}

/// Opens a regular file without following links, since other users can write to its folder.
pub fn open_first(paths: [String; 2]) -> Option<File> {
    let open = |path| {
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()
    };
    // The first path is the process's own view, and the second still works after it has exited.
    paths.into_iter().find_map(open).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
}

fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

impl PerfMap {
    /// Opens the map of `pid`. A file from an earlier process with that id, or from another user, is
    /// ignored. `not_before` stands in for the start time of a process that has exited.
    pub fn open(pid: Pid, not_before: i64) -> Option<Self> {
        let inner = procfs::inner_pid(pid).unwrap_or(pid);
        let file = open_first([
            format!("/proc/{pid}/root/tmp/perf-{inner}.map"),
            format!("/tmp/perf-{pid}.map"),
        ])?;
        let metadata = file.metadata().ok()?;
        let user = fs::metadata(format!("/proc/{pid}")).map(|it| it.uid()).ok();
        let owners = [Some(0), Some(rustix::process::geteuid().as_raw()), user];
        let is_current = metadata.mtime() >= procfs::start_time(pid).unwrap_or(not_before) - 1;
        (owners.contains(&Some(metadata.uid())) && is_current).then(|| Self::new(file))
    }

    fn new(file: File) -> Self {
        Self { file, offset: 0, tail: Vec::new(), modified: (0, 0), unfinished_line: Vec::new() }
    }

    /// The length of the whole lines that have been read.
    pub fn position(&self) -> u64 {
        self.offset - self.unfinished_line.len() as u64
    }

    /// Makes the next read start at `position`, where a line starts.
    pub fn seek(&mut self, position: u64) {
        self.offset = position;
        self.tail.clear();
        self.unfinished_line.clear();
    }

    /// Whether the file has lost its name, so that a newer map may have taken its place.
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    pub fn change(&self) -> MapChange {
        let Ok(metadata) = self.file.metadata() else { return MapChange::None };
        if metadata.len() == self.offset && modified(&metadata) == self.modified {
            return MapChange::None;
        }
        let mut found = vec![0; self.tail.len()];
        let start = self.offset - self.tail.len() as u64;
        let has_same_tail =
            self.file.read_exact_at(&mut found, start).is_ok() && found == self.tail;
        if !has_same_tail {
            MapChange::Rewritten
        } else if metadata.len() > self.offset {
            MapChange::Appended
        } else {
            MapChange::Touched
        }
    }

    /// Calls `on_function` with the start, the size and the name of each new entry.
    pub fn read(&mut self, mut on_function: impl FnMut(u64, u64, &str)) {
        if self.file.seek(SeekFrom::Start(self.offset)).is_err() {
            return;
        }
        let text = &mut self.unfinished_line;
        while let Ok(len @ 1..) = (&self.file).take(CHUNK_BYTES).read_to_end(text) {
            self.offset += len as u64;
            self.tail.extend(&text[text.len() - len.min(TAIL_BYTES)..]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));

            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            for line in String::from_utf8_lossy(&text[..whole]).lines() {
                if let Some((start, size, name)) = parse_line(line) {
                    on_function(start, size, name);
                }
            }
            text.drain(..if text.len() - whole > MAX_LINE_BYTES { text.len() } else { whole });
        }
        if let Ok(metadata) = self.file.metadata() {
            self.modified = modified(&metadata);
        }
    }
}

fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let mut words = Some(line).filter(|line| line.len() < MAX_LINE_BYTES)?.splitn(3, ' ');
    let mut number = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
    Some((number()?, number()?, words.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_is_told_from_rewriting() {
        let file =
            File::from(rustix::fs::memfd_create("map", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        let mut map = PerfMap::new(file.try_clone().unwrap());
        let mut check = |text: &str, change, expected: &[&str]| {
            file.set_len(0).unwrap();
            file.write_all_at(text.as_bytes(), 0).unwrap();
            assert_eq!(map.change(), change, "{text}");
            if change == MapChange::Rewritten {
                map.seek(0);
            }
            let mut names = Vec::new();
            map.read(|_, _, name| names.push(name.to_owned()));
            assert_eq!(names, expected);
            assert_eq!(map.change(), MapChange::None);
        };
        check("10 1 a\n20 1", MapChange::Appended, &["a"]);
        check("10 1 a\n20 1 b\n", MapChange::Appended, &["b"]);
        check("10 1 c\n20 1 b\n30 1 d\n", MapChange::Rewritten, &["c", "b", "d"]);
        check("10 1 e\n", MapChange::Rewritten, &["e"]);
    }
}
