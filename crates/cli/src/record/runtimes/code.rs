//! The generated code of one process, from the perf map or the jitdump that its runtime writes.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};
use syscap_format::{Nanos, Pid};

use super::names;
use crate::address_map::{AddressMap, Mapping};
use crate::record::{now, procfs};

/// How often the lists are looked at while generated code is sampled, and while there is none.
const READ_EVERY: i64 = 1_000_000;
const OPEN_EVERY: i64 = 50_000_000;
/// A longer line or record is no function's.
const LONGEST_LINE: usize = 64 << 10;
const LONGEST_RECORD: u32 = 64 << 20;

#[derive(Clone, PartialEq)]
pub struct Function {
    pub name: Arc<str>,
    /// Python gives each function a few instructions of its own, which only call the interpreter.
    pub is_trampoline: bool,
}

#[derive(Default)]
pub struct GeneratedCode {
    /// Shared with the parent until either learns of more.
    pub functions: Arc<AddressMap<Function>>,
    /// With the start of a line that is not whole yet.
    map: Option<(File, Vec<u8>)>,
    /// Its path until it has a header.
    dump: Option<Result<JitDumpReader<File>, Vec<u8>>>,
    next_read: Nanos,
    is_closed: bool,
}

/// Only a plain file, since the folder is shared.
fn open(paths: [String; 2]) -> Option<File> {
    let open = |path| {
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()
    };
    // The first is as the process sees it, and the second outlasts the process.
    paths.into_iter().find_map(open).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
}

/// One that an earlier process of that id left, or that another user wrote, does not count.
fn open_map(pid: Pid, not_before: i64) -> Option<File> {
    let inner = procfs::status(pid, "NSpid")
        .and_then(|ids| Some(ids.rsplit('\t').next()?.to_owned()))
        .unwrap_or(pid.to_string());
    let file =
        open([format!("/proc/{pid}/root/tmp/perf-{inner}.map"), format!("/tmp/perf-{pid}.map")])?;
    let (stat, user) =
        (file.metadata().ok()?, fs::metadata(format!("/proc/{pid}")).map(|it| it.uid()).ok());
    let is_theirs =
        [Some(0), Some(rustix::process::geteuid().as_raw()), user].contains(&Some(stat.uid()));
    (is_theirs && stat.mtime() >= procfs::started(pid).unwrap_or(not_before) - 1).then_some(file)
}

impl GeneratedCode {
    /// For the child of a `fork`.
    pub fn inherit(&self) -> Self {
        Self { functions: self.functions.clone(), ..Self::default() }
    }

    /// Closes the lists of a process that has ended, and keeps what was read from them.
    pub fn close(&mut self) {
        *self = Self { is_closed: true, ..self.inherit() };
    }

    /// A runtime maps its jitdump, so that a profiler hears of it.
    pub fn notice_map(&mut self, path: &[u8]) {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if name.starts_with(b"jit-") && name.ends_with(b".dump") {
            self.dump = Some(Err(path.to_vec()));
        }
    }

    /// Reads what is new, unless it has just done so. Returns whether a trampoline came.
    /// `not_before` is when the recording began, in seconds since 1970.
    pub fn catch_up(&mut self, pid: Pid, not_before: i64, is_last_chance: bool) -> bool {
        if self.is_closed || (now() < self.next_read && !is_last_chance) {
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
                + if self.map.is_some() || self.dump.is_some() { READ_EVERY } else { OPEN_EVERY },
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
                .filter(|line| line.len() < LONGEST_LINE)
            {
                let mut words = line.splitn(3, ' ');
                let mut number =
                    || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
                if let Some(((start, len), name)) = number().zip(number()).zip(words.next()) {
                    has_trampoline |= add(&mut self.functions, start, len, name);
                }
            }
            text.drain(..if text.len() - whole > LONGEST_LINE { text.len() } else { whole });
        }
        has_trampoline
    }

    fn read_dump(&mut self) {
        let Some(Ok(reader)) = &mut self.dump else { return };
        let is_sound = |header: &linux_perf_data::jitdump::JitDumpRecordHeader| {
            (16..LONGEST_RECORD).contains(&header.total_size)
        };
        while reader.next_record_header().is_ok_and(|header| header.as_ref().is_some_and(is_sound))
        {
            let Ok(Some(record)) = reader.next_record() else { break };
            // The other kinds say nothing of names, and are not trusted to be parsed.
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

/// Returns whether it is a trampoline.
fn add(functions: &mut Arc<AddressMap<Function>>, start: u64, len: u64, raw: &str) -> bool {
    let (name, is_trampoline) =
        (crate::text::at_most_bytes(names::tidy(raw), 2000).into(), names::is_python(raw));
    Arc::make_mut(functions).insert(Mapping {
        addresses: start..start.saturating_add(len),
        offset: 0,
        module: Function { name, is_trampoline },
    });
    is_trampoline
}
