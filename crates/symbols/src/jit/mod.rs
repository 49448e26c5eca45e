//! Reads the perf map or the jitdump in which a runtime lists its JIT code.

mod names;
mod perf_map;

use std::fs::File;
use std::sync::Arc;

use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};
use perf_map::{MapChange, PerfMap, open_first};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::Frame;
use syscap_format::{Nanos, Pid};

use crate::address_map::{AddressMap, Mapping};

/// The nanoseconds between reads of an open list, and between attempts to open one.
const READ_INTERVAL: i64 = 1_000_000;
const OPEN_INTERVAL: i64 = 50_000_000;
/// A longer record cannot describe a function, and ends the reading.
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
    map: Option<PerfMap>,
    /// How much of its parent's perf map a forked child has inherited.
    inherited_position: u64,
    has_read_ancestors: bool,
    /// The jitdump's reader, or its path for as long as the file has no header.
    dump: Option<Result<JitDumpReader<File>, Vec<u8>>>,
    next_read: Nanos,
    next_open: Nanos,
    is_closed: bool,
}

impl JitCode {
    /// Reads the perf map that a process has left behind.
    pub fn from_perf_map(pid: Pid) -> Self {
        let mut code = Self { map: PerfMap::open(pid, 0), ..Self::default() };
        code.read_map(true);
        code.close();
        code
    }

    /// Returns the JIT code of a forked child.
    pub fn inherit(&self) -> Self {
        Self {
            functions: self.functions.clone(),
            inherited_position: self.map.as_ref().map_or(0, PerfMap::position),
            ..Self::default()
        }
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
        let mut has_trampoline = false;
        if !std::mem::replace(&mut self.has_read_ancestors, true) {
            has_trampoline |= self.read_ancestors(pid, self.inherited_position, not_before);
        }
        if self.map.as_ref().is_none_or(PerfMap::is_deleted) && (force || now() >= self.next_open) {
            self.next_open = Nanos(now().0 + OPEN_INTERVAL);
            if let Some(map) = PerfMap::open(pid, not_before)
                && self.map.replace(map).is_some()
            {
                self.functions = Arc::default();
            }
        }
        if let Some(Err(path)) = &self.dump {
            let path = String::from_utf8_lossy(path);
            let reader = open_first([format!("/proc/{pid}/root{path}"), path.into()])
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
        self.read_map(force) || has_trampoline
    }

    /// Reads the perf maps of the processes that `pid` was forked from, oldest first, because its own
    /// map lacks the code from before the fork. The parent's map is known up to `position`. Where an
    /// ancestor has since put other code at an address, the child's own entries take its place.
    fn read_ancestors(&mut self, pid: Pid, position: u64, not_before: i64) -> bool {
        let Some(parent) = procfs::forked_from(pid) else { return false };
        let mut has_trampoline = position == 0 && self.read_ancestors(parent, 0, not_before);
        if let Some(mut map) = PerfMap::open(parent, not_before) {
            map.seek(position);
            has_trampoline |= add_new_entries(&mut self.functions, &mut map);
        }
        has_trampoline
    }

    fn read_map(&mut self, force: bool) -> bool {
        let Some(map) = &mut self.map else { return false };
        match map.change() {
            MapChange::None => return false,
            MapChange::Appended => {}
            // Code that the new map leaves out has been freed, and its addresses will be reused.
            MapChange::Rewritten => {
                self.functions = Arc::default();
                map.seek(0);
            }
            MapChange::Touched if force => map.seek(0),
            MapChange::Touched => return false,
        }
        add_new_entries(&mut self.functions, map)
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

/// Adds the unread entries of `map`, and returns whether any of them is a trampoline.
fn add_new_entries(functions: &mut Arc<AddressMap<JitFunction>>, map: &mut PerfMap) -> bool {
    let mut has_trampoline = false;
    map.read(|start, size, name| has_trampoline |= add(functions, start, size, name));
    has_trampoline
}

/// Adds a function, and returns whether it is a trampoline.
fn add(functions: &mut Arc<AddressMap<JitFunction>>, start: u64, len: u64, raw: &str) -> bool {
    let is_trampoline = names::is_python(raw);
    // New code in the place of a part of a function shows that all of that function has been freed.
    Arc::make_mut(functions).replace(Mapping {
        addresses: start..start.saturating_add(len),
        offset: 0,
        module: JitFunction { frame: names::to_frame(raw), is_trampoline },
    });
    is_trampoline
}
