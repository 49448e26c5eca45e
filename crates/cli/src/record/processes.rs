//! Follows processes through fork, exec, mmap and exit, and writes the frames that tell of them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use super::modules::{Discovery, MapRecord, Module, Modules};
use super::process::{Process, Thread};
use super::{now, procfs};
use crate::address_map::{Change, Mapping};
use crate::capture::extension;

/// The kernel cuts a thread's name to this many bytes.
const LONGEST_THREAD_NAME: usize = 15;
/// How long after `exec` a process may take to show its arguments.
const ARGUMENTS_PATIENCE: Nanos = Nanos(200_000_000);
/// A process is still sampled for a moment after its exit is reported.
const AFTERLIFE: Nanos = Nanos(2_000_000_000);

/// The bounds of the time between two searches for files to release.
const MIN_RELEASE_INTERVAL: Nanos = Nanos(5_000_000);
const MAX_RELEASE_INTERVAL: Nanos = Nanos(100_000_000);
/// Within those bounds, the searches take one part in this many of the recorder's time.
const RELEASE_TIME_DIVISOR: i64 = 100;

const ENDED_THREADS_KEPT: usize = 256;

#[derive(Default)]
pub struct Processes {
    all: HashMap<Pid, Process>,
    modules: Modules,
    last_version: u32,
    next_release: Nanos,
    /// Whether a file is likely to become free for release within the next few searches.
    is_release_pending: bool,
    /// The command and its name, until a preloaded agent speaks from inside it.
    unreached: Option<(Pid, String)>,
    /// The last program that was run under each id, and a time before it loaded any library.
    pub programs: HashMap<Pid, (String, Nanos)>,
    /// Every id that had a map.
    mapped: HashSet<Pid>,
    /// Execs whose arguments have not been read, with their times and the programs' short names.
    fresh_execs: HashMap<Pid, (Nanos, String)>,
    /// The arguments that the recorder itself is about to give a process.
    expected: Option<(Pid, Vec<Vec<u8>>)>,
}

impl Processes {
    /// The process, taken from `/proc` if nothing has told of it.
    pub fn get(&mut self, writer: &mut Writer, stamp: Stamp) -> Result<&mut Process> {
        if !self.all.contains_key(&stamp.pid) {
            self.adopt(writer, stamp)?;
        }
        Ok(self.all.entry(stamp.pid).or_default())
    }

    /// Takes in a process that is already running, or catches up with one after lost records.
    pub fn adopt(&mut self, writer: &mut Writer, stamp: Stamp) -> Result<()> {
        let pid = stamp.pid;
        let version = self.new_version();
        let process =
            self.all.entry(pid).or_insert_with(|| Process { version, ..Process::default() });
        let Some(name) = procfs::thread_name(pid, pid.into()) else {
            return self.exit(writer, stamp);
        };
        let named = |tid| Some((tid, Thread::new(procfs::thread_name(pid, tid)?)));
        process.threads = procfs::threads(pid).into_iter().filter_map(named).collect();
        let parent = procfs::parent(pid).map(|parent| parent.0);
        let program = extension::Program { name, exec: false, parent };
        describe(process, writer, stamp, program, &procfs::arguments(pid))?;
        for map in procfs::code_maps(pid) {
            let module = self.modules.get(pid, &map, Discovery::Adopted);
            self.add_map(writer, stamp, &map, module, false)?;
        }
        Ok(())
    }

    /// Only one that something trustworthy has told of.
    pub fn known(&mut self, pid: Pid) -> Option<&mut Process> {
        self.all.get_mut(&pid)
    }

    /// Whether the capture has the maps of a process with this id.
    pub fn was_followed(&self, pid: Pid) -> bool {
        self.mapped.contains(&pid)
    }

    pub fn is_running(&self, pid: Pid) -> bool {
        self.all.get(&pid).is_some_and(|process| process.exited.is_none())
    }

    pub fn has_thread(&self, pid: Pid, tid: Tid) -> bool {
        self.all.get(&pid).is_some_and(|process| process.threads.contains_key(&tid))
    }

    pub fn await_agent(&mut self, pid: Pid, name: String) {
        self.unreached = Some((pid, name));
    }

    pub fn reach(&mut self, pid: Pid) {
        self.unreached.take_if(|(command, _)| *command == pid);
        // The agent tells of an exec only when other libraries may have run already.
        self.programs.entry(pid).and_modify(|(_, time)| *time = Nanos(0));
    }

    pub fn unreached_command(&self) -> Option<&str> {
        self.unreached.as_ref().map(|(_, name)| &**name)
    }

    pub fn running(&self) -> Vec<Pid> {
        let running = self.all.iter().filter(|(_, process)| process.exited.is_none());
        running.map(|(&pid, _)| pid).collect()
    }

    pub fn catch_up(&mut self, writer: &mut Writer, time: Nanos) -> Result<()> {
        self.running().into_iter().try_for_each(|pid| self.adopt(writer, Stamp::new(time, pid)))
    }

    pub fn expect(&mut self, pid: Pid, arguments: Vec<Vec<u8>>) {
        self.expected = Some((pid, arguments));
    }

    /// The thread `by` of the stamp's process started `tid`, in the process `pid`.
    pub fn fork(
        &mut self,
        writer: &mut Writer,
        stamp: Stamp,
        by: Tid,
        pid: Pid,
        tid: Tid,
    ) -> Result<()> {
        let version = self.new_version();
        if pid != stamp.pid {
            // The child takes its name from the parent's, so that must be in the capture first.
            self.settle_exec(writer, stamp.pid, true)?;
        }
        let parent = self.get(writer, stamp)?;
        let thread =
            Thread::new(parent.threads.get(&by).map(|it| it.name.clone()).unwrap_or_default());
        if pid == stamp.pid {
            parent.threads.insert(tid, thread);
            return Ok(());
        }
        let child = Process {
            program: parent.program.clone(),
            parent: Some(stamp.pid),
            command_line: parent.command_line.clone(),
            unnamed_since: Some(stamp.time),
            threads: [(tid, thread)].into_iter().collect(),
            maps: parent.maps.clone(),
            has_generated: parent.has_generated,
            generated: parent.generated.inherit(),
            version,
            ..Process::default()
        };
        self.all.insert(pid, child);
        self.mapped.insert(pid);
        Ok(writer.fork(stamp, pid)?)
    }

    pub fn exec(&mut self, writer: &mut Writer, stamp: Stamp, name: String) -> Result<()> {
        self.write_exec(writer, stamp.pid, &[])?;
        let threads = [(stamp.pid.into(), Thread::new(name.clone()))].into_iter().collect();
        let version = self.new_version();
        let parent = self.all.get(&stamp.pid).and_then(|it| it.parent);
        self.all.insert(
            stamp.pid,
            Process { parent, threads, version, has_execed: true, ..Process::default() },
        );
        self.programs.insert(stamp.pid, (name.clone(), stamp.time));
        self.fresh_execs.insert(stamp.pid, (stamp.time, name));
        match self.expected.take_if(|(pid, _)| *pid == stamp.pid) {
            Some((pid, arguments)) => self.write_exec(writer, pid, &arguments),
            None => Ok(()),
        }
    }

    pub fn rename(
        &mut self,
        writer: &mut Writer,
        stamp: Stamp,
        tid: Tid,
        name: String,
    ) -> Result<()> {
        let thread =
            self.get(writer, stamp)?.threads.entry(tid).or_insert(Thread::new(String::new()));
        thread.name = name;
        // A thread that was sampled under its old name may never be sampled again.
        if thread.is_written {
            extension::Thread { tid: tid.0, name: thread.name.clone() }.write(writer, stamp)?;
        }
        Ok(())
    }

    pub fn module(&mut self, pid: Pid, map: &MapRecord) -> Arc<Module> {
        self.modules.get(pid, map, Discovery::Reported)
    }

    pub fn map(&mut self, writer: &mut Writer, stamp: Stamp, map: &MapRecord) -> Result<()> {
        let module = self.module(stamp.pid, map);
        self.add_map(writer, stamp, map, module, false)
    }

    /// For a source whose threads are read in no order, so that the same map may be needed earlier.
    pub fn map_for_thread(
        &mut self,
        writer: &mut Writer,
        stamp: Stamp,
        map: &MapRecord,
    ) -> Result<()> {
        let module = self.module(stamp.pid, map);
        self.add_map(writer, stamp, map, module, true)
    }

    fn add_map(
        &mut self,
        writer: &mut Writer,
        stamp: Stamp,
        map: &MapRecord,
        module: Arc<Module>,
        repeats: bool,
    ) -> Result<()> {
        self.mapped.insert(stamp.pid);
        // Offsets mean nothing without a file. This one lets neighbouring pieces agree.
        let is_anonymous = module.path == crate::symbols::ANONYMOUS;
        let offset = if is_anonymous { map.addresses.start } else { map.offset };
        let version = self.new_version();
        let process = self.get(writer, stamp)?;
        process.generated.notice_map(&map.path);
        process.has_generated |= module.is_generated();
        let mapping = Mapping { addresses: map.addresses.clone(), offset, module: module.clone() };
        match process.maps.insert(mapping) {
            Change::Nothing if !repeats => return Ok(()),
            Change::Nothing | Change::Added => {}
            Change::Replaced => {
                process.version = version;
                process.seen.clear();
            }
        }
        module.write_map(writer, stamp, map.addresses.clone(), offset)
    }

    pub fn thread_exit(&mut self, writer: &mut Writer, stamp: Stamp, tid: Tid) -> Result<()> {
        let Some(process) = self.all.get_mut(&stamp.pid) else { return Ok(()) };
        let thread = process.threads.remove(&tid);
        let name = thread.as_ref().map(|thread| thread.name.clone());
        process.ended_threads.extend(thread.map(|thread| (tid, thread)));
        process
            .ended_threads
            .drain(..process.ended_threads.len().saturating_sub(ENDED_THREADS_KEPT));
        // The kernel reports an exit when it stops following a process, before that maps anything.
        if let Some(name) = name.filter(|_| process.maps.is_empty() && process.has_execed) {
            let text = format!(
                "{name} and its children were not recorded: the kernel hides a program that is \
                 setuid or unreadable, unless root records it"
            );
            process.exited = Some(stamp.time);
            extension::Warning { text }.write(writer, stamp)?;
            return self.settle_exec(writer, stamp.pid, true);
        }
        self.exit_if_empty(writer, stamp)
    }

    /// For a command that nothing followed.
    pub fn exit(&mut self, writer: &mut Writer, stamp: Stamp) -> Result<()> {
        self.all.entry(stamp.pid).or_default().threads.clear();
        self.exit_if_empty(writer, stamp)
    }

    fn exit_if_empty(&mut self, writer: &mut Writer, stamp: Stamp) -> Result<()> {
        let Some(process) = self.all.get_mut(&stamp.pid) else { return Ok(()) };
        if process.threads.is_empty() && process.exited.is_none() {
            process.exited = Some(stamp.time);
            self.is_release_pending = true;
            self.settle_exec(writer, stamp.pid, true)?;
            writer.exit(stamp)?;
        }
        Ok(())
    }

    /// Whether [`settle_execs`](Self::settle_execs) should be called again very soon.
    pub fn awaits_arguments(&self) -> bool {
        !self.fresh_execs.is_empty()
    }

    /// The kernel reports an `exec` before the new program has its arguments, and never reports
    /// those. They have to be caught in `/proc` between then and the program's end.
    pub fn settle_execs(&mut self, writer: &mut Writer, is_last_chance: bool) -> Result<()> {
        let fresh: Vec<_> = self.fresh_execs.iter().map(|(&pid, &(time, _))| (pid, time)).collect();
        fresh.into_iter().try_for_each(|(pid, time)| {
            self.settle_exec(writer, pid, is_last_chance || now().0 - time.0 > ARGUMENTS_PATIENCE.0)
        })
    }

    fn settle_exec(&mut self, writer: &mut Writer, pid: Pid, is_last_chance: bool) -> Result<()> {
        let Some((_, at_exec)) = self.fresh_execs.get(&pid) else { return Ok(()) };
        let mut arguments = procfs::arguments(pid);
        // Under another name it may have gone on to the next program already.
        let known = self.all.get(&pid).and_then(|process| process.threads.get(&pid.into()));
        let name = known.map_or(at_exec, |thread| &thread.name);
        if !arguments.is_empty() && procfs::thread_name(pid, pid.into()).as_ref() != Some(name) {
            arguments.clear();
        }
        if arguments.is_empty() && !is_last_chance {
            return Ok(());
        }
        self.write_exec(writer, pid, &arguments)
    }

    fn write_exec(&mut self, writer: &mut Writer, pid: Pid, arguments: &[Vec<u8>]) -> Result<()> {
        let (Some((time, name)), Some(process)) =
            (self.fresh_execs.remove(&pid), self.all.get_mut(&pid))
        else {
            return Ok(());
        };
        let program = extension::Program { name, exec: true, parent: None };
        describe(process, writer, Stamp::new(time, pid), program, arguments)
    }

    /// Reads what the runtime of `pid` has listed since. `not_before` is when the recording began.
    pub fn read_generated(&mut self, pid: Pid, not_before: i64, is_last_chance: bool) {
        let version = self.new_version();
        let process = self.all.get_mut(&pid);
        // The unwinder may remember the place of a trampoline as unknown code.
        process.into_iter().for_each(|it| {
            it.version = if it.generated.catch_up(pid, not_before, is_last_chance) {
                version
            } else {
                it.version
            }
        });
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = (Pid, &mut Process)> {
        self.all.iter_mut().map(|(&pid, process)| (pid, process))
    }

    /// Every id that has been followed.
    pub fn all_ids(&self) -> impl Iterator<Item = Pid> {
        self.mapped.iter().copied()
    }

    /// Tells a new capture of those that run, and lets go of what only others needed.
    pub fn write_again(&mut self, writer: &mut Writer, time: Nanos) -> Result<()> {
        self.programs.retain(|pid, _| self.all.contains_key(pid));
        self.mapped.retain(|pid| self.all.contains_key(pid));
        self.modules.forget_unused();
        let mut running = self.all.iter_mut().filter(|(_, process)| process.exited.is_none());
        running.try_for_each(|(&pid, process)| process.write_again(writer, Stamp::new(time, pid)))
    }

    /// How soon [`release_files`](Self::release_files) should be called again, if that is urgent.
    pub fn release_timeout(&self) -> Option<Duration> {
        let remaining = Duration::from_nanos((self.next_release.0 - now().0).max(0) as u64);
        self.is_release_pending.then_some(remaining)
    }

    /// Lets go of the binaries that keep a mount busy or have been deleted, if no running process
    /// maps them and their addresses are resolved. Call this after each drain of the sources.
    /// Returns whether it let go of any. `not_before` is when the recording began.
    pub fn release_files(&mut self, not_before: i64) -> bool {
        let start = now();
        if start < self.next_release {
            return false;
        }
        // Many processes share a binary, and each check costs a system call.
        let mut checked = HashMap::default();
        let mut must_release = |module: &Module| {
            module.binary.as_ref().is_some_and(|binary| {
                *checked.entry(Arc::as_ptr(binary)).or_insert_with(|| binary.holds_resources())
            })
        };
        self.is_release_pending = false;
        for (&pid, process) in self.all.iter_mut().filter(|(_, it)| it.exited.is_some()) {
            process.release_rounds = process.release_rounds.saturating_add(1);
            // One source may report the exit before another has handed over the last stacks.
            if process.release_rounds == 1 {
                self.is_release_pending = true;
                continue;
            }
            if process.release_rounds == 2 && process.has_generated {
                process.generated.catch_up(pid, not_before, true);
                process.generated.close();
            }
            process.release_modules(|module| {
                // Addresses that are still waiting for their names may keep the module in use.
                let is_released = must_release(module);
                self.is_release_pending |= is_released;
                is_released
            });
        }
        let has_released = self.modules.release_unused(must_release);
        let end = now();
        let interval = ((end.0 - start.0) * RELEASE_TIME_DIVISOR)
            .clamp(MIN_RELEASE_INTERVAL.0, MAX_RELEASE_INTERVAL.0);
        self.next_release = Nanos(end.0 + interval);
        has_released
    }

    pub fn forget_exited(&mut self) {
        let long_ago = Nanos(now().0 - AFTERLIFE.0);
        self.all.retain(|_, process| process.exited.is_none_or(|time| time > long_ago));
    }

    fn new_version(&mut self) -> u32 {
        self.last_version = self.last_version.checked_add(1).unwrap_or(1);
        self.last_version
    }
}

/// Writes which program a process runs. `program` has the kernel's short name for it.
fn describe(
    process: &mut Process,
    writer: &mut Writer,
    stamp: Stamp,
    mut program: extension::Program,
    arguments: &[Vec<u8>],
) -> Result<()> {
    if program.name.len() == LONGEST_THREAD_NAME {
        // A script's name follows its interpreter's, and perhaps one option.
        let words = arguments.iter().take(3).map(|argument| String::from_utf8_lossy(argument));
        let mut names = words.map(|word| crate::symbols::library_name(&word).to_owned());
        program.name = names.find(|name| name.starts_with(&program.name)).unwrap_or(program.name);
        program.name = crate::text::at_most_bytes(program.name, 255);
    }
    process.command_line =
        if arguments.is_empty() { program.name.clone() } else { procfs::command_line(arguments) };
    process.unnamed_since = None;
    (process.program, process.parent) =
        (program.name.clone(), program.parent.map(Pid).or(process.parent));
    program.write(writer, stamp)?;
    Ok(writer.process(stamp, &process.command_line)?)
}
