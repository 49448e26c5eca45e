//! The recorder's current knowledge of one process.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_base::{procfs, text};
use syscap_capture::metadata::ThreadName;
use syscap_capture::{Event, Sink, UNKNOWN, emit_metadata, instruction_address};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_symbols::jit::JitCode;
use syscap_symbols::{Module, Process, ProcessCode};

use super::interpreter::InterpreterState;

const MAX_EXITED_THREADS: usize = 256;
const MAX_EARLY_THREADS: usize = 256;
const MAX_TITLE_BYTES: usize = 1024;

pub type TrackedProcess = Process<Arc<Module>, ProcessState>;

/// An address as a stack holds it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackAddress {
    pub address: u64,
    /// Whether the address is the first of its stack. All the others are return addresses.
    pub is_leaf: bool,
}

impl StackAddress {
    /// An address inside the instruction that the frame was executing.
    pub fn instruction(self) -> u64 {
        instruction_address(self.address, self.is_leaf)
    }
}

/// Everything about a process except its mappings.
#[derive(Default)]
pub struct ProcessState {
    pub program: String,
    pub exit_time: Option<Nanos>,
    /// Whether the process has ever mapped JIT code.
    pub has_jit_code: bool,
    pub jit: JitCode,
    pub interpreter: InterpreterState,
    /// Addresses in JIT code that the runtime had not listed when they were sampled.
    pub unresolved_jit: HashSet<StackAddress>,
    /// The addresses whose symbols have been requested since mapped code was last replaced.
    pub requested: HashSet<StackAddress>,
    pub(super) parent: Option<Pid>,
    pub(super) command_line: String,
    /// The time of the fork, until the command line is emitted. That is put off because most
    /// children call `exec` before they are sampled.
    pub(super) unannounced_fork: Option<Nanos>,
    /// The latest stamp of a mapping. Mappings from `/proc` are stamped when they are read.
    pub(super) last_map_time: Nanos,
    /// The threads that are alive.
    pub(super) threads: HashMap<Tid, TrackedThread>,
    /// The threads that exited last, whose rings may not have been read yet.
    pub(super) exited_threads: VecDeque<(Tid, TrackedThread)>,
    /// The latest threads that sent an event before the record of their creation was read.
    pub(super) early_threads: VecDeque<Tid>,
    pub(super) has_execed: bool,
    pub(super) freed_code: FreedCode,
    /// How many searches for files to release have run since the process exited.
    pub(super) release_rounds: u8,
}

/// The state of the search for generated code that the process has freed.
#[derive(Default)]
pub(super) struct FreedCode {
    /// The number of mappings and JIT functions that remained after the last check.
    pub remaining: usize,
    /// The first addresses of those that were not mapped at a check which is yet to be repeated.
    pub missing: Option<HashSet<u64>>,
}

#[derive(Default)]
pub(super) struct TrackedThread {
    pub name: String,
    /// Whether the segment has the name. A thread is announced only once an event refers to it.
    pub is_announced: bool,
    /// The time on the last announcement of a name.
    announce_time: Nanos,
    /// How many stacks the thread has had under its name.
    stacks: u32,
    /// Whether the name follows one that keeps its time, and has not been announced yet.
    is_renamed: bool,
}

impl TrackedThread {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Returns false if the name is the same. A name with few stacks, such as one that the thread only
    /// inherited, is simply replaced.
    pub fn rename(&mut self, name: String) -> bool {
        const MIN_STACKS_PER_NAME: u32 = 10;
        if self.name == name {
            return false;
        }
        self.is_renamed |=
            std::mem::take(&mut self.stacks) >= MIN_STACKS_PER_NAME && !self.name.is_empty();
        self.name = name;
        true
    }

    /// Emits the name. A mark can announce the old name after a rename that the kernel has yet to report.
    /// Readers order names by time, so the new name must not get an earlier one.
    pub fn announce(&mut self, sink: &mut dyn Sink, mut stamp: Stamp, tid: Tid) -> Result<()> {
        self.announce_time = self.announce_time.max(stamp.time);
        stamp.time = self.announce_time;
        let is_renamed = std::mem::take(&mut self.is_renamed);
        emit_metadata(sink, stamp, ThreadName { tid: tid.0, name: self.name.clone(), is_renamed })?;
        self.is_announced = true;
        Ok(())
    }
}

impl ProcessState {
    /// The name of a thread that is alive.
    pub fn thread_name(&self, tid: Tid) -> Option<&str> {
        Some(&self.threads.get(&tid)?.name)
    }

    /// Forgets a thread, without treating the loss of the last thread as the process's exit.
    pub fn forget_thread(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// When the process was forked, if it has had no stack since then.
    pub fn recent_fork_time(&self) -> Option<Nanos> {
        self.unannounced_fork
    }

    /// Emits the command line and the name of the thread `tid`, unless the segment has them.
    pub fn announce_thread(&mut self, sink: &mut dyn Sink, stamp: Stamp, tid: Tid) -> Result<()> {
        if let Some(fork_time) = self.unannounced_fork.take() {
            self.update_title(stamp.pid);
            let event = Event::CommandLine(self.command_line.as_bytes());
            sink.emit(Stamp::new(fork_time, stamp.pid), event)?;
        }
        let mut exited = self.exited_threads.iter_mut();
        let thread = self.threads.get_mut(&tid).or_else(|| {
            exited.rfind(|(exited_tid, _)| *exited_tid == tid).map(|(_, thread)| thread)
        });
        let Some(thread) = thread else {
            if self.early_threads.back() != Some(&tid) {
                self.early_threads.push_back(tid);
            }
            if self.early_threads.len() > MAX_EARLY_THREADS {
                self.early_threads.pop_front();
            }
            return Ok(());
        };
        thread.stacks = thread.stacks.saturating_add(1);
        if thread.is_announced { Ok(()) } else { thread.announce(sink, stamp, tid) }
    }

    /// Reads the command line again, since servers overwrite it with a title for each worker. Returns whether
    /// it has changed.
    pub(super) fn update_title(&mut self, pid: Pid) -> bool {
        let mut arguments = procfs::arguments(pid);
        while arguments.pop_if(|argument| argument.is_empty()).is_some() {}
        let [title] = &arguments[..] else { return false };
        let title = String::from_utf8_lossy(title).trim_end().to_owned();
        let is_new = title.contains(' ') && title != self.command_line;
        if is_new {
            self.command_line = text::truncate_bytes(title, MAX_TITLE_BYTES);
        }
        is_new
    }

    /// Moves a thread to the exited threads. Returns its name if it was alive.
    pub(super) fn exit_thread(&mut self, tid: Tid) -> Option<String> {
        let thread = self.threads.remove(&tid)?;
        let name = thread.name.clone();
        self.keep_exited(tid, thread);
        Some(name)
    }

    /// Sets the threads that are alive. The others may still have samples in a ring, so their names are kept
    /// unless the capture has them already.
    pub(super) fn replace_threads(&mut self, alive: HashMap<Tid, TrackedThread>) {
        for (tid, thread) in std::mem::replace(&mut self.threads, alive) {
            if !thread.is_announced && !self.threads.contains_key(&tid) {
                self.keep_exited(tid, thread);
            }
        }
    }

    fn keep_exited(&mut self, tid: Tid, thread: TrackedThread) {
        self.exited_threads.push_back((tid, thread));
        if self.exited_threads.len() > MAX_EXITED_THREADS {
            self.exited_threads.pop_front();
        }
    }
}

/// The code of a process, as the unwinder needs it.
pub fn code_of(process: &TrackedProcess) -> ProcessCode<'_, Arc<Module>> {
    ProcessCode::new(process, Some(&process.data.jit))
}

/// The name of the library that is mapped at `address`.
pub fn library_at(process: &TrackedProcess, address: u64) -> &str {
    process.maps().find(address).map_or(UNKNOWN, |mapping| mapping.module.library())
}
