//! Tracks processes, their threads and their mappings while a capture is replayed.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_base::text::file_name;
use syscap_capture::metadata::{Program, ThreadName};
use syscap_capture::{NodeId, UNKNOWN, instruction_address};
use syscap_format::{Context, Nanos, Pid, Stamp, Tid};
use syscap_symbols::ProcessTable;
use syscap_symbols::address_map::{AddressMap, Change, Mapping};

use super::module::Module;
use super::prefix_cache::PrefixCache;
use super::raw_stacks::StackScope;
use super::resolver::{Locations, Resolver, StackAddress};
use crate::model::{CodeTable, LocationId, Process, ProcessId, Stacks, Thread, ThreadId};

/// Something that happened to the process of `stamp`.
pub struct ProcessChange {
    pub stamp: Stamp,
    /// Whether syscap recorded the change. Only syscap reports the start of a program explicitly.
    pub is_from_syscap: bool,
    pub kind: ChangeKind,
}

pub enum ChangeKind {
    Map(Mapping<Arc<Module>>),
    CommandLine(Arc<str>),
    Program(Program),
    ThreadName(ThreadName),
    Fork { child: Pid },
    Exit,
}

type NamedThread = (ProcessId, Tid, Arc<str>, Arc<str>);

/// The state of the process that currently has a pid.
struct ProcessState {
    id: ProcessId,
    /// The threads of the current program.
    threads: HashMap<Tid, ThreadId>,
    /// The locations of the addresses that were resolved since the mappings last changed.
    location_cache: HashMap<AddressKey, Locations>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct AddressKey {
    context: Context,
    word: u64,
    is_leaf: bool,
}

/// Every process that has been seen, whether or not it still has its pid.
#[derive(Default)]
struct ProcessList {
    processes: Vec<Process>,
    first_with_pid: HashMap<Pid, ProcessId>,
}

impl ProcessList {
    fn add(&mut self, process: Process) -> ProcessState {
        let id = ProcessId(self.processes.len() as u32);
        self.first_with_pid.entry(process.pid).or_insert(id);
        self.processes.push(process);
        ProcessState { id, threads: HashMap::default(), location_cache: HashMap::default() }
    }

    fn get_mut(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.0 as usize]
    }
}

#[derive(Default)]
pub struct ProcessTracker {
    table: ProcessTable<Arc<Module>, ProcessState>,
    list: ProcessList,
    threads: Vec<Thread>,
    /// The entries that renamed threads had, by their program and name.
    earlier_names: HashMap<NamedThread, ThreadId>,
    /// Other recorders may stamp a mapping later than the samples inside it. For their processes, this
    /// has the earliest mapping of each address, as a fallback.
    earliest_maps: HashMap<Pid, AddressMap<Arc<Module>>>,
    /// The processes that started before the recording, with the pids of their parents. Such a parent
    /// may come later in the capture than its child.
    unlinked_children: Vec<(ProcessId, Pid)>,
    /// The locations of the stack that is being resolved, leaf first. The innermost location of each word has
    /// that word's index.
    stack_buffer: Vec<(LocationId, Option<usize>)>,
}

impl ProcessTracker {
    /// `changes` are all those that will be applied, in time order.
    pub fn new(changes: &[ProcessChange]) -> Self {
        let mut tracker = Self::default();
        for change in changes.iter().rev().filter(|change| !change.is_from_syscap) {
            if let ChangeKind::Map(mapping) = &change.kind {
                tracker.earliest_maps.entry(change.stamp.pid).or_default().insert(mapping.clone());
            }
        }
        tracker
    }

    pub fn finish(mut self) -> (Vec<Process>, Vec<Thread>) {
        for (child, parent) in self.unlinked_children {
            self.list.get_mut(child).parent = self.list.first_with_pid.get(&parent).copied();
        }
        (self.list.processes, self.threads)
    }

    pub fn apply(&mut self, change: &ProcessChange) {
        let Stamp { time, pid, .. } = change.stamp;
        let starts_program = match change.kind {
            ChangeKind::Program(_) => true,
            ChangeKind::CommandLine(_) => !change.is_from_syscap,
            _ => false,
        };
        // A program that starts after the exit belongs to a new process, which reuses the pid.
        if starts_program
            && self.current(pid).and_then(|process| process.end).is_some_and(|end| end < time)
        {
            self.table.remove(pid);
        }
        let is_new = self.table.get(pid).is_none();
        let (state, process) = self.confirm(pid);
        match &change.kind {
            ChangeKind::Map(mapping) => self.map(pid, mapping.clone()),
            ChangeKind::CommandLine(line) => {
                process.command_line = line.clone();
                if !change.is_from_syscap {
                    self.name_from_command_line(pid, line);
                }
            }
            ChangeKind::Program(program) => self.start_program(change.stamp, program, is_new),
            ChangeKind::ThreadName(named) => {
                if named.is_renamed {
                    self.resume_or_add_thread(pid, named);
                }
                let (thread, _) = self.thread_and_version(pid, Tid(named.tid));
                self.threads[thread.0 as usize].name = named.name.as_str().into();
            }
            ChangeKind::Fork { child } => self.fork(pid, *child, time),
            ChangeKind::Exit => {
                process.end = Some(time);
                state.location_cache = HashMap::default();
            }
        }
    }

    /// Gives a renamed thread another entry: the one that it had under that name before, or else a new one.
    fn resume_or_add_thread(&mut self, pid: Pid, named: &ThreadName) {
        let tid = Tid(named.tid);
        let (state, _) = self.confirm(pid);
        let process = state.id;
        if let Some(old) = state.threads.remove(&tid) {
            let Thread { name, program, .. } = &self.threads[old.0 as usize];
            let program = program.clone();
            self.earlier_names.insert((process, tid, program.clone(), name.clone()), old);
            if let Some(&earlier) =
                self.earlier_names.get(&(process, tid, program, named.name.as_str().into()))
            {
                self.confirm(pid).0.threads.insert(tid, earlier);
            }
        }
    }

    fn map(&mut self, pid: Pid, mapping: Mapping<Arc<Module>>) {
        // Even a mapping that replaces nothing changes the meaning of addresses that were unmapped.
        if self.table.map(pid, mapping) != Change::Nothing {
            self.table.invalidate(pid);
            let (state, _) = self.confirm(pid);
            state.location_cache = HashMap::default();
        }
    }

    /// With other recorders, a command line is the only sign that a program has started.
    fn name_from_command_line(&mut self, pid: Pid, line: &str) {
        let name: Arc<str> = file_name(line.split(' ').next().unwrap_or(line)).into();
        let (state, process) = self.confirm(pid);
        process.name = name.clone();
        for id in std::mem::take(&mut state.threads).into_values() {
            // A thread that was sampled before its process had a name gets this name.
            let thread = &mut self.threads[id.0 as usize];
            if &*thread.program == UNKNOWN {
                thread.program = name.clone();
                thread.name = name.clone();
            }
        }
    }

    /// `is_new` says that no earlier event has mentioned the process.
    fn start_program(&mut self, stamp: Stamp, program: &Program, is_new: bool) {
        let (state, process) = self.confirm(stamp.pid);
        let id = state.id;
        if program.exec || *process.name != program.name {
            state.threads.clear();
        }
        process.name = program.name.as_str().into();
        if program.exec {
            if is_new {
                process.start = Some(stamp.time);
            }
            state.location_cache = HashMap::default();
            self.table.exec(stamp.pid);
        }
        if is_new && let Some(parent) = program.parent {
            self.unlinked_children.push((id, Pid(parent)));
        }
    }

    fn fork(&mut self, parent: Pid, child: Pid, time: Nanos) {
        let is_duplicate = self.current(child).is_some_and(|process| process.start == Some(time));
        if child == parent || is_duplicate {
            return;
        }
        let (parent_state, parent_process) = self.confirm(parent);
        let process = Process {
            parent: Some(parent_state.id),
            name: parent_process.name.clone(),
            command_line: parent_process.command_line.clone(),
            start: Some(time),
            ..unknown_process(child)
        };
        self.table.fork(parent, child, self.list.add(process));
    }

    /// The process that currently has `pid`.
    fn current(&self, pid: Pid) -> Option<&Process> {
        Some(&self.list.processes[self.table.get(pid)?.data.id.0 as usize])
    }

    /// Returns the process that has `pid`, which an event has just shown to exist. It is added if new.
    fn confirm(&mut self, pid: Pid) -> (&mut ProcessState, &mut Process) {
        let entry = self.table.get_or_insert_with(pid, || self.list.add(unknown_process(pid)));
        let process = self.list.get_mut(entry.data.id);
        process.is_confirmed = true;
        (&mut entry.data, process)
    }

    /// Returns the thread, which is added if new, and the version of its process's mappings.
    #[inline]
    pub fn thread_and_version(&mut self, pid: Pid, tid: Tid) -> (ThreadId, u32) {
        if let Some(entry) = self.table.get(pid)
            && let Some(&thread) = entry.data.threads.get(&tid)
        {
            return (thread, entry.version());
        }
        self.add_thread(pid, tid)
    }

    #[cold]
    fn add_thread(&mut self, pid: Pid, tid: Tid) -> (ThreadId, u32) {
        let id = ThreadId(self.threads.len() as u32);
        let (state, process) = self.confirm(pid);
        state.threads.insert(tid, id);
        let name = process.name.clone();
        let thread = Thread { process: state.id, tid, program: name.clone(), name };
        self.threads.push(thread);
        (id, self.table.get(pid).expect("the process was just confirmed").version())
    }

    /// Resolves the words of a stack against the current mappings of its process.
    pub fn resolve_stack(
        &mut self,
        scope: StackScope,
        words: &[u64],
        resolver: &mut Resolver<'_>,
        stacks: &mut Stacks,
        prefixes: &mut PrefixCache,
    ) -> NodeId {
        let StackScope { pid, part, .. } = scope;
        let Some(entry) = self.table.get_mut(pid) else { return NodeId::ROOT };
        let version = entry.version();
        let (maps, state) = entry.maps_and_data();

        // The words after the last marker, except for the leaf, are return addresses.
        let last_marker = words.iter().rposition(|&word| Context::from_marker(word).is_some());
        let first_call = match last_marker {
            None => 1,
            Some(index) if words[index] == Context::User.marker() => index + 2,
            Some(_) => words.len(),
        };
        let word_count = words.len();
        let (known_len, mut node) = prefixes.find(&words[first_call.min(word_count)..], version);
        let words = &words[..word_count - known_len];

        let mut context = Context::User;
        let mut is_leaf = true;
        for (index, &word) in words.iter().enumerate() {
            if let Some(next) = Context::from_marker(word) {
                context = next;
                is_leaf = true;
                continue;
            }
            let key = AddressKey { context, word, is_leaf };
            let locations = state.location_cache.entry(key).or_insert_with(|| {
                let instruction = instruction_address(word, is_leaf);
                let find_mapping = || {
                    maps.find(instruction)
                        .or_else(|| self.earliest_maps.get(&pid)?.find(instruction))
                };
                resolver.resolve(
                    context,
                    StackAddress { part, pid, word, instruction },
                    find_mapping,
                )
            });
            for (depth, &location) in locations.iter().rev().enumerate() {
                self.stack_buffer.push((location, (depth == 0).then_some(index)));
            }
            is_leaf = false;
        }
        if self.stack_buffer.is_empty() {
            self.stack_buffer.push((CodeTable::NO_STACK, None));
        }
        for (location, ended_word) in self.stack_buffer.drain(..).rev() {
            node = stacks.child(node, location);
            if let Some(index) = ended_word.filter(|&index| index >= first_call) {
                prefixes.insert(word_count - index, node);
            }
        }
        node
    }
}

fn unknown_process(pid: Pid) -> Process {
    Process {
        pid,
        parent: None,
        name: UNKNOWN.into(),
        command_line: UNKNOWN.into(),
        start: None,
        end: None,
        is_confirmed: false,
    }
}
