//! Applies `fork`, `exec`, `mmap` and `exit` to the tracked processes, and emits their events.

use std::sync::Arc;

use anyhow::Result;
use syscap_base::{procfs, text};
use syscap_capture::metadata::{Program, Warning};
use syscap_capture::{ANONYMOUS, Event, Sink, emit_metadata};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_symbols::address_map::{Change, Mapping};
use syscap_symbols::maps::{FileId, MapRecord, code_maps};
use syscap_symbols::{Discovery, Module};

use super::pending_execs::Exec;
use super::process::{ProcessState, TrackedProcess, TrackedThread};
use super::{LastExec, ProcessTracker};
use crate::sysprofd;

/// The kernel truncates a thread's name to this many bytes.
const MAX_THREAD_NAME_BYTES: usize = 15;
const MAX_PROGRAM_NAME_BYTES: usize = 255;

pub struct ProcessUpdater<'a, 's> {
    tracker: &'a mut ProcessTracker,
    sink: &'s mut dyn Sink,
}

impl<'a, 's> ProcessUpdater<'a, 's> {
    pub(super) fn new(tracker: &'a mut ProcessTracker, sink: &'s mut dyn Sink) -> Self {
        Self { tracker, sink }
    }

    /// Returns the stamp's process, after adopting it if it is not tracked yet.
    pub fn into_process(mut self, stamp: Stamp) -> Result<&'a mut TrackedProcess> {
        self.adopt_if_unknown(stamp)?;
        Ok(self.tracker.table.get_or_insert_with(stamp.pid, ProcessState::default))
    }

    fn process(&mut self, stamp: Stamp) -> Result<&mut TrackedProcess> {
        self.tracker.updater(self.sink).into_process(stamp)
    }

    fn adopt_if_unknown(&mut self, stamp: Stamp) -> Result<()> {
        if self.tracker.get(stamp.pid).is_none() {
            self.adopt(stamp)?;
        }
        Ok(())
    }

    /// Reads a process that is already running from `/proc`, in place of what was known of it.
    pub fn adopt(&mut self, stamp: Stamp) -> Result<()> {
        let pid = stamp.pid;
        let Some(name) = procfs::thread_name(pid, pid.into()) else { return self.exit(stamp) };
        let state = &mut self.tracker.table.get_or_insert_with(pid, ProcessState::default).data;
        let read_thread = |tid| Some((tid, TrackedThread::new(procfs::thread_name(pid, tid)?)));
        state.replace_threads(procfs::threads(pid).into_iter().filter_map(read_thread).collect());
        let parent = procfs::parent(pid).map(|parent| parent.0);
        let program = Program { name, exec: false, parent };
        set_program(state, self.sink, stamp, program, &procfs::arguments(pid))?;
        for map in code_maps(pid, sysprofd::read_proc_file) {
            let module = self.tracker.store.module_for(pid, &map, Discovery::Adopted);
            self.add_mapping(stamp, &map, &module, false)?;
        }
        Ok(())
    }

    /// Reads all running processes from `/proc` again, after records about them were lost.
    pub fn resynchronize(&mut self, time: Nanos) -> Result<()> {
        for pid in self.tracker.running() {
            self.adopt(Stamp::new(time, pid))?;
        }
        Ok(())
    }

    /// Notes that `parent_tid`, of the stamp's process, started the thread `tid` in the process
    /// `pid`. That is either the same process or a new one.
    pub fn fork(&mut self, stamp: Stamp, parent_tid: Tid, pid: Pid, tid: Tid) -> Result<()> {
        let is_new_process = pid != stamp.pid;
        if is_new_process {
            // The child inherits its parent's name, so the parent's `exec` must be emitted first.
            self.poll_exec(stamp.pid, true)?;
        }
        let parent = &mut self.tracker.updater(self.sink).into_process(stamp)?.data;
        let mut thread =
            TrackedThread::new(parent.thread_name(parent_tid).unwrap_or_default().into());
        if !is_new_process {
            if parent.early_threads.contains(&tid) {
                thread.announce(self.sink, stamp, tid)?;
            }
            parent.threads.insert(tid, thread);
            return Ok(());
        }
        let has_later_maps = parent.last_map_time > stamp.time;
        let child = ProcessState {
            program: parent.program.clone(),
            parent: Some(stamp.pid),
            command_line: parent.command_line.clone(),
            unannounced_fork: Some(stamp.time),
            threads: [(tid, thread)].into_iter().collect(),
            has_jit_code: parent.has_jit_code,
            jit: parent.jit.inherit(),
            interpreter: parent.interpreter,
            ..ProcessState::default()
        };
        self.tracker.table.fork(stamp.pid, pid, child);
        self.tracker.mapped_pids.insert(pid);
        self.sink.emit(stamp, Event::Fork { child: pid })?;
        // A reader gives the child only the mappings whose stamps precede the fork.
        match self.tracker.get(pid).filter(|_| has_later_maps) {
            Some(child) => emit_maps(child, self.sink, Stamp::new(stamp.time, pid)),
            None => Ok(()),
        }
    }

    /// Notes that the stamp's process executed the program `name`. The event is emitted once the
    /// program's arguments are known.
    pub fn exec(&mut self, stamp: Stamp, name: String) -> Result<()> {
        let pid = stamp.pid;
        if let Some(previous) = self.tracker.pending_execs.give_up(pid) {
            self.emit_exec(previous)?;
        }
        let state = ProcessState {
            parent: self.tracker.get(pid).and_then(|process| process.data.parent),
            threads: [(pid.into(), TrackedThread::new(name.clone()))].into_iter().collect(),
            has_execed: true,
            ..ProcessState::default()
        };
        self.tracker.table.insert(pid, state);
        self.tracker.last_execs.insert(pid, LastExec { name: name.clone(), time: stamp.time });
        match self.tracker.pending_execs.add(stamp, name) {
            Some(exec) => self.emit_exec(exec),
            None => Ok(()),
        }
    }

    /// Emits each pending `exec` whose arguments can be read, or has been waited for long enough.
    pub fn poll_arguments(&mut self, is_last_chance: bool) -> Result<()> {
        for pid in self.tracker.pending_execs.pids() {
            self.poll_exec(pid, is_last_chance)?;
        }
        Ok(())
    }

    fn poll_exec(&mut self, pid: Pid, is_last_chance: bool) -> Result<()> {
        let process = self.tracker.table.get(pid);
        let name = process.and_then(|process| process.data.thread_name(pid.into()));
        match self.tracker.pending_execs.poll(pid, name, is_last_chance) {
            Some(exec) => self.emit_exec(exec),
            None => Ok(()),
        }
    }

    fn emit_exec(&mut self, Exec { stamp, name, arguments }: Exec) -> Result<()> {
        let Some(process) = self.tracker.table.get_mut(stamp.pid) else { return Ok(()) };
        let program = Program { name, exec: true, parent: None };
        let stamp = Stamp::new(stamp.time, stamp.pid);
        set_program(&mut process.data, self.sink, stamp, program, &arguments)
    }

    pub fn rename_thread(&mut self, stamp: Stamp, tid: Tid, name: String) -> Result<()> {
        let process = self.tracker.updater(self.sink).into_process(stamp)?;
        let thread = process.data.threads.entry(tid).or_default();
        if !thread.rename(name) {
            return Ok(());
        }
        // A thread that was sampled under its old name may never be sampled again.
        if thread.is_announced {
            thread.announce(self.sink, stamp, tid)?;
        }
        if tid == stamp.pid.into()
            && process.data.unannounced_fork.is_none()
            && process.data.update_title(stamp.pid)
        {
            self.sink.emit(stamp, Event::CommandLine(process.data.command_line.as_bytes()))?;
        }
        Ok(())
    }

    /// Adds a mapping, and emits it unless the process already has it.
    pub fn map(&mut self, stamp: Stamp, map: &MapRecord) -> Result<()> {
        if self.is_copy_of_mapped_code(stamp.pid, map) {
            return Ok(());
        }
        let module = self.tracker.module_for(stamp.pid, map);
        self.add_mapping(stamp, map, &module, false)
    }

    /// Whether an anonymous mapping holds the same code as the file that it replaces.
    fn is_copy_of_mapped_code(&self, pid: Pid, map: &MapRecord) -> bool {
        let replaced =
            self.tracker.get(pid).and_then(|process| process.maps().find(map.addresses.start));
        map.is_anonymous()
            && replaced.is_some_and(|mapping| {
                mapping.module.binary.is_some() && mapping.module.path.starts_with('/')
            })
            && code_maps(pid, |_| None)
                .iter()
                .any(|now| now.addresses.contains(&map.addresses.start) && !now.is_anonymous())
    }

    /// Adds a mapping, and always emits it. This is for a source that reads threads in no
    /// particular order, so that a known mapping may be needed at an earlier time.
    pub fn map_out_of_order(&mut self, stamp: Stamp, map: &MapRecord) -> Result<()> {
        let module = self.tracker.module_for(stamp.pid, map);
        self.add_mapping(stamp, map, &module, true)
    }

    /// Maps the page of `address` as JIT code, unless it is mapped. This is for an address that an
    /// unwinder inside the process found, since that reports only the mappings of files.
    pub fn map_jit_code(&mut self, stamp: Stamp, address: u64) -> Result<()> {
        const PAGE: u64 = 4096;
        if self.process(stamp)?.maps().find(address).is_some() {
            return Ok(());
        }
        let start = address & !(PAGE - 1);
        let addresses = start..start.saturating_add(PAGE);
        let map = MapRecord {
            addresses,
            offset: 0,
            file: FileId::Unknown,
            path: Vec::new(),
            mapped_at: None,
        };
        self.map(stamp, &map)
    }

    fn add_mapping(
        &mut self,
        stamp: Stamp,
        map: &MapRecord,
        module: &Arc<Module>,
        emits_duplicate: bool,
    ) -> Result<()> {
        self.tracker.mapped_pids.insert(stamp.pid);
        if module.binary.is_none() && !map.is_anonymous() && is_out_of_descriptors() {
            let text = "some functions have no names, because syscap ran out of file descriptors; raise `ulimit -Hn`".into();
            emit_metadata(self.sink, stamp, Warning { text })?;
        }
        let state = &mut self.process(stamp)?.data;
        state.last_map_time = state.last_map_time.max(stamp.time);
        state.jit.notice_map(&map.path);
        state.interpreter.note_mapping(module);
        state.has_jit_code |= module.is_generated();

        // An offset means nothing without a file. Using the address makes adjacent mappings agree.
        let offset = if module.path == ANONYMOUS { map.addresses.start } else { map.offset };
        let mapping = Mapping { addresses: map.addresses.clone(), offset, module: module.clone() };
        match self.tracker.table.map(stamp.pid, mapping) {
            Change::Nothing if !emits_duplicate => return Ok(()),
            Change::Nothing | Change::Added => {}
            Change::Replaced => self.process(stamp)?.data.requested.clear(),
        }
        self.sink.emit(stamp, Event::Map(module.mapped_at(map.addresses.clone(), offset)))
    }

    /// Notes the exit of a thread. The exit of the last thread is the exit of the process.
    pub fn exit_thread(&mut self, stamp: Stamp, tid: Tid) -> Result<()> {
        let Some(process) = self.tracker.table.get_mut(stamp.pid) else { return Ok(()) };
        // The kernel also reports an exit when it stops following a process at `exec`. The new
        // program has mapped nothing by then.
        if let Some(name) = process.data.exit_thread(tid)
            && process.data.has_execed
            && process.maps().is_empty()
        {
            let text = format!(
                "{name} and its children were not recorded: the kernel hides a program that is \
                 setuid or unreadable, unless root records it"
            );
            process.data.exit_time = Some(stamp.time);
            emit_metadata(self.sink, stamp, Warning { text })?;
            return self.poll_exec(stamp.pid, true);
        }
        self.exit_if_no_threads(stamp)
    }

    /// Notes the exit of a thread, for a caller that leaves the exit of its process to another source.
    pub fn retire_thread(&mut self, pid: Pid, tid: Tid) {
        if let Some(process) = self.tracker.table.get_mut(pid) {
            process.data.exit_thread(tid);
        }
    }

    /// Notes the exit of a process, for a caller that does not know when each thread exited.
    pub fn exit(&mut self, stamp: Stamp) -> Result<()> {
        let process = self.tracker.table.get_or_insert_with(stamp.pid, ProcessState::default);
        process.data.replace_threads(Default::default());
        self.exit_if_no_threads(stamp)
    }

    fn exit_if_no_threads(&mut self, stamp: Stamp) -> Result<()> {
        let Some(process) = self.tracker.table.get_mut(stamp.pid) else { return Ok(()) };
        if process.data.threads.is_empty() && process.data.exit_time.is_none() {
            process.data.exit_time = Some(stamp.time);
            self.tracker.releaser.note_exit();
            self.poll_exec(stamp.pid, true)?;
            self.sink.emit(stamp, Event::Exit)?;
        }
        Ok(())
    }

    /// Describes the running processes to a new segment, and forgets what only earlier segments
    /// needed.
    pub fn announce_all(&mut self, time: Nanos) -> Result<()> {
        self.tracker.forget_history();
        let ProcessTracker { table, store, .. } = self.tracker;
        store.forget_unused();
        for (_, process) in table.iter_mut().filter(|(_, it)| it.data.exit_time.is_none()) {
            process.data.unannounced_fork = None;
            process.data.unresolved_jit = Default::default();
        }
        self.describe_all(time)
    }

    /// Describes the running processes, like those that were running before the recording.
    pub fn describe_all(&mut self, time: Nanos) -> Result<()> {
        for (pid, process) in self.tracker.table.iter_mut() {
            if process.data.exit_time.is_none() {
                announce_process(process, self.sink, Stamp::new(time, pid))?;
            }
        }
        Ok(())
    }
}

fn is_out_of_descriptors() -> bool {
    std::fs::File::open("/")
        .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
}

fn announce_process(process: &mut TrackedProcess, sink: &mut dyn Sink, stamp: Stamp) -> Result<()> {
    let state = &mut process.data;
    let parent = state.parent.map(|parent| parent.0);
    emit_metadata(sink, stamp, Program { name: state.program.clone(), exec: false, parent })?;
    sink.emit(stamp, Event::CommandLine(state.command_line.as_bytes()))?;
    state.requested = Default::default();
    for thread in state.threads.values_mut() {
        thread.is_announced = false;
    }
    emit_maps(process, sink, stamp)
}

fn emit_maps(process: &TrackedProcess, sink: &mut dyn Sink, stamp: Stamp) -> Result<()> {
    for Mapping { addresses, offset, module } in process.maps().iter() {
        sink.emit(stamp, Event::Map(module.mapped_at(addresses.clone(), *offset)))?;
    }
    Ok(())
}

/// Sets and emits the program that a process runs. `program` has the kernel's short name for it.
fn set_program(
    state: &mut ProcessState,
    sink: &mut dyn Sink,
    stamp: Stamp,
    mut program: Program,
    arguments: &[Vec<u8>],
) -> Result<()> {
    if let Some(name) = untruncated_name(&program.name, arguments) {
        program.name = name;
    }
    state.command_line =
        if arguments.is_empty() { program.name.clone() } else { text::command_line(arguments) };
    state.unannounced_fork = None;
    state.program = program.name.clone();
    state.parent = program.parent.map(Pid).or(state.parent);
    emit_metadata(sink, stamp, program)?;
    sink.emit(stamp, Event::CommandLine(state.command_line.as_bytes()))
}

/// Finds the whole name of a program in its arguments, if the kernel may have truncated the name.
fn untruncated_name(short_name: &str, arguments: &[Vec<u8>]) -> Option<String> {
    if short_name.len() != MAX_THREAD_NAME_BYTES {
        return None;
    }
    // A script's name follows its interpreter's, and perhaps one option.
    let words = arguments.iter().take(3).map(|argument| String::from_utf8_lossy(argument));
    let mut names = words.map(|word| text::file_name(&word).to_owned());
    let name = names.find(|name| name.starts_with(short_name))?;
    Some(text::truncate_bytes(name, MAX_PROGRAM_NAME_BYTES))
}
