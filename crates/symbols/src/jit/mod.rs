//! Reads the perf map or the jitdump in which a runtime lists its JIT code.

mod names;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::Frame;
use syscap_format::{Nanos, Pid};

use crate::address_map::{AddressMap, Mapping};

/// The nanoseconds between reads of an open list, and between attempts to open one.
const READ_INTERVAL: i64 = 1_000_000;
const OPEN_INTERVAL: i64 = 50_000_000;
/// A longer line or record cannot describe a function, and is skipped.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_RECORD_BYTES: u32 = 64 << 20;

#[derive(Clone, PartialEq)]
pub struct JitFunction {
    pub frame: Frame,
    /// Whether this is one of Python's trampolines: a few instructions for each function, which only
    /// call the interpreter.
    pub is_trampoline: bool,
}

#[derive(Default)]
pub struct JitCode {
    /// The known functions. A child shares them with its parent until either process adds one.
    pub functions: Arc<AddressMap<JitFunction>>,
    /// The perf map, and the start of a line that the runtime has not finished writing.
    map: Option<(File, Vec<u8>)>,
    /// The jitdump's reader, or its path for as long as the file has no header.
    dump: Option<Result<JitDumpReader<File>, Vec<u8>>>,
    next_read: Nanos,
    is_closed: bool,
}

/// Opens a regular file without following links, since other users can write to its folder.
fn open(paths: [String; 2]) -> Option<File> {
    let open = |path| {
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()
    };
    // The first path is the process's own view, and the second still works after it has exited.
    paths.into_iter().find_map(open).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
}

/// Opens the perf map of `pid`. A file from an earlier process with that id, or from another user, is
/// ignored.
fn open_map(pid: Pid, not_before: i64) -> Option<File> {
    let inner = procfs::inner_pid(pid).unwrap_or(pid);
    let file =
        open([format!("/proc/{pid}/root/tmp/perf-{inner}.map"), format!("/tmp/perf-{pid}.map")])?;
    let (stat, user) =
        (file.metadata().ok()?, fs::metadata(format!("/proc/{pid}")).map(|it| it.uid()).ok());
    let is_theirs =
        [Some(0), Some(rustix::process::geteuid().as_raw()), user].contains(&Some(stat.uid()));
    (is_theirs && stat.mtime() >= procfs::start_time(pid).unwrap_or(not_before) - 1).then_some(file)
}

impl JitCode {
    /// Returns the JIT code of a forked child.
    pub fn inherit(&self) -> Self {
        Self { functions: self.functions.clone(), ..Self::default() }
    }

    /// Closes the lists of a process that has ended, and keeps what was read from them.
    pub fn close(&mut self) {
        *self = Self { is_closed: true, ..self.inherit() };
    }

    /// Checks a new mapping. A runtime maps its jitdump so that profilers learn the path.
    pub fn notice_map(&mut self, path: &[u8]) {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if name.starts_with(b"jit-") && name.ends_with(b".dump") {
            self.dump = Some(Err(path.to_vec()));
        }
    }

    /// Reads new entries, unless it did so a moment ago and `force` is not set. Returns whether a
    /// trampoline was added. `not_before` is the start of the recording, in seconds since 1970.
    pub fn catch_up(&mut self, pid: Pid, not_before: i64, force: bool) -> bool {
        if self.is_closed || (now() < self.next_read && !force) {
            return false;
        }
        if self.map.is_none() {
            self.map = open_map(pid, not_before).map(|file| (file, Vec::new()));
        }
        if let Some(Err(path)) = &self.dump {
            let path = String::from_utf8_lossy(path);
            let reader = open([format!("/proc/{pid}/root{path}"), path.into()])
                .and_then(|file| JitDumpReader::new(file).ok());
            self.dump = reader.map(Ok).or(self.dump.take());
        }
        self.next_read = Nanos(
            now().0
                + if self.map.is_some() || self.dump.is_some() {
                    READ_INTERVAL
                } else {
                    OPEN_INTERVAL
                },
        );
        self.read_dump();
        self.read_map()
    }

    fn read_map(&mut self) -> bool {
        let (Some((file, text)), mut has_trampoline) = (&mut self.map, false) else { return false };
        while file.take(1 << 20).read_to_end(text).is_ok_and(|len| len > 0) {
            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            for line in String::from_utf8_lossy(&text[..whole])
                .lines()
                .filter(|line| line.len() < MAX_LINE_BYTES)
            {
                let mut words = line.splitn(3, ' ');
                let mut number =
                    || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
                if let Some(((start, len), name)) = number().zip(number()).zip(words.next()) {
                    has_trampoline |= add(&mut self.functions, start, len, name);
                }
            }
            text.drain(..if text.len() - whole > MAX_LINE_BYTES { text.len() } else { whole });
        }
        has_trampoline
    }

    fn read_dump(&mut self) {
        let Some(Ok(reader)) = &mut self.dump else { return };
        let is_valid = |header: &linux_perf_data::jitdump::JitDumpRecordHeader| {
            (16..MAX_RECORD_BYTES).contains(&header.total_size)
        };
        while reader.next_record_header().is_ok_and(|header| header.as_ref().is_some_and(is_valid))
        {
            let Ok(Some(record)) = reader.next_record() else { break };
            // Only load and move records have names. The parser is not trusted with other kinds.
            match Some(record).filter(|it| it.record_type.0 <= 1).map(|it| it.parse()) {
                Some(Ok(JitDumpRecord::CodeLoad(load))) => {
                    let name = load.function_name.as_slice();
                    add(
                        &mut self.functions,
                        load.code_addr,
                        load.code_bytes.len() as u64,
                        &String::from_utf8_lossy(&name),
                    );
                }
                Some(Ok(JitDumpRecord::CodeMove(moved))) => {
                    let Some(module) =
                        self.functions.find(moved.old_code_addr).map(|old| old.module.clone())
                    else {
                        continue;
                    };
                    let addresses =
                        moved.new_code_addr..moved.new_code_addr.saturating_add(moved.code_size);
                    Arc::make_mut(&mut self.functions).insert(Mapping {
                        addresses,
                        offset: 0,
                        module,
                    });
                }
                _ => {}
            }
        }
    }
}

/// Adds a function, and returns whether it is a trampoline.
fn add(functions: &mut Arc<AddressMap<JitFunction>>, start: u64, len: u64, raw: &str) -> bool {
    let is_trampoline = names::is_python(raw);
    Arc::make_mut(functions).insert(Mapping {
        addresses: start..start.saturating_add(len),
        offset: 0,
        module: JitFunction { frame: names::to_frame(raw), is_trampoline },
    });
    is_trampoline
}
