//! Tracks the recorded processes: their programs, threads and mappings.
//!
//! The [`ProcessTracker`] holds the state and answers questions. The changes that emit events go
//! through a [`ProcessUpdater`], which pairs the tracker with a sink.

mod freed_code;
mod interpreter;
mod pending_execs;
mod process;
mod release;
#[cfg(test)]
mod tests;
mod updater;

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use pending_execs::PendingExecs;
use process::ProcessState;
pub use process::{StackAddress, TrackedProcess, code_of, library_at};
use release::FileReleaser;
use rustix::time::{ClockId, clock_gettime};
use syscap_base::clock::now;
use syscap_capture::Sink;
use syscap_format::{Nanos, Pid, Tid};
use syscap_symbols::maps::MapRecord;
use syscap_symbols::{BinaryStore, Discovery, Module, ProcessTable};
pub use updater::ProcessUpdater;

/// How long a process is kept after its exit. The kernel samples it for a moment after reporting
/// the exit.
const EXIT_GRACE: Nanos = Nanos(2_000_000_000);

/// The program that a process executed last.
pub struct LastExec {
    pub name: String,
    /// A time at which the program had not loaded any library yet.
    pub time: Nanos,
}

pub struct ProcessTracker {
    table: ProcessTable<Arc<Module>, ProcessState>,
    store: BinaryStore,
    pending_execs: PendingExecs,
    releaser: FileReleaser,
    /// The last `exec` under each process id.
    last_execs: HashMap<Pid, LastExec>,
    /// The ids of all processes whose mappings the segment has.
    mapped_pids: HashSet<Pid>,
    /// Whether those two keep the processes that have exited, until the segment ends.
    keeps_history: bool,
    /// The command and its name, until the preloaded sampler reports from inside it.
    command_without_agent: Option<(Pid, String)>,
    first_go_module: Option<String>,
    start_unix_time: i64,
}

impl ProcessTracker {
    pub fn new() -> Self {
        Self {
            table: ProcessTable::default(),
            store: BinaryStore::default(),
            pending_execs: PendingExecs::default(),
            releaser: FileReleaser::default(),
            last_execs: HashMap::default(),
            mapped_pids: HashSet::default(),
            keeps_history: false,
            command_without_agent: None,
            first_go_module: None,
            start_unix_time: clock_gettime(ClockId::Realtime).tv_sec,
        }
    }

    pub fn updater<'a, 's>(&'a mut self, sink: &'s mut dyn Sink) -> ProcessUpdater<'a, 's> {
        ProcessUpdater::new(self, sink)
    }

    /// When the recording started, in seconds since 1970.
    pub fn start_unix_time(&self) -> i64 {
        self.start_unix_time
    }

    /// Returns a process that is already tracked. This never reads `/proc`, so it is safe to call
    /// with an id that a profiled program supplied.
    pub fn get(&self, pid: Pid) -> Option<&TrackedProcess> {
        self.table.get(pid)
    }

    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut TrackedProcess> {
        self.table.get_mut(pid)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Pid, &mut TrackedProcess)> {
        self.table.iter_mut()
    }

    pub fn is_running(&self, pid: Pid) -> bool {
        self.get(pid).is_some_and(|process| process.data.exit_time.is_none())
    }

    pub fn running(&self) -> Vec<Pid> {
        let running = self.table.iter().filter(|(_, process)| process.data.exit_time.is_none());
        running.map(|(pid, _)| pid).collect()
    }

    /// The name of a thread that is alive.
    pub fn thread_name(&self, pid: Pid, tid: Tid) -> Option<&str> {
        self.get(pid)?.data.thread_name(tid)
    }

    /// Makes [`mapped_pids`](Self::mapped_pids) and [`last_execs`](Self::last_execs) include the
    /// segment's processes that have exited.
    pub fn keep_history(&mut self) {
        self.keeps_history = true;
    }

    /// The ids of all processes whose mappings the segment has.
    pub fn mapped_pids(&self) -> &HashSet<Pid> {
        &self.mapped_pids
    }

    pub fn last_execs(&self) -> &HashMap<Pid, LastExec> {
        &self.last_execs
    }

    /// Notes that the command is expected to load the signal sampler.
    pub fn expect_agent(&mut self, pid: Pid, name: String) {
        self.command_without_agent = Some((pid, name));
    }

    /// Notes that a process has loaded the signal sampler.
    pub fn note_agent_loaded(&mut self, pid: Pid) {
        self.command_without_agent.take_if(|(command, _)| *command == pid);
        // By the time that the sampler reports an `exec`, other libraries may have run already.
        if let Some(exec) = self.last_execs.get_mut(&pid) {
            exec.time = Nanos(0);
        }
    }

    /// The name of the command, if it was expected to load the signal sampler and has not.
    pub fn command_without_agent(&self) -> Option<&str> {
        self.command_without_agent.as_ref().map(|(_, name)| name.as_str())
    }

    /// Supplies the arguments of the next `exec` of `pid`, so that they need not be read from `/proc`.
    pub fn expect_arguments(&mut self, pid: Pid, arguments: Vec<Vec<u8>>) {
        self.pending_execs.expect(pid, arguments);
    }

    /// Whether [`ProcessUpdater::poll_arguments`] should be called again very soon.
    pub fn awaits_arguments(&self) -> bool {
        !self.pending_execs.is_empty()
    }

    /// Opens the module of a mapping that a process made during the recording.
    pub fn module_for(&mut self, pid: Pid, map: &MapRecord) -> Arc<Module> {
        let module = self.store.module_for(pid, map, Discovery::Reported);
        if self.first_go_module.is_none()
            && module.binary.as_ref().is_some_and(|binary| binary.is_go())
        {
            self.first_go_module = Some(module.library().into());
        }
        module
    }

    /// The name of the first executable or library that was built by Go.
    pub fn first_go_module(&self) -> Option<&str> {
        self.first_go_module.as_deref()
    }

    /// Reads the JIT code that a runtime has listed lately. Call this before unwinding its stack.
    pub fn refresh_jit_code(&mut self, pid: Pid) {
        if self.get(pid).is_some_and(|process| process.data.has_jit_code) {
            self.read_jit_code(pid, false);
        }
    }

    /// Whether the runtime of a process writes a perf map or a jitdump.
    pub fn lists_jit_code(&mut self, pid: Pid) -> bool {
        self.read_jit_code(pid, true);
        self.get(pid).is_some_and(|process| !process.data.jit.functions.is_empty())
    }

    fn read_jit_code(&mut self, pid: Pid, is_forced: bool) {
        let Some(process) = self.table.get_mut(pid) else { return };
        let has_new_trampoline = process.data.jit.catch_up(pid, self.start_unix_time, is_forced);
        if has_new_trampoline {
            // The unwinder may have cached the trampoline's address as unknown code.
            self.table.invalidate(pid);
        }
    }

    /// How soon [`release_files`](Self::release_files) should be called again, if that is urgent.
    pub fn release_timeout(&self) -> Option<Duration> {
        self.releaser.poll_timeout()
    }

    /// Closes the files that the recorder should not hold any longer. Call this after each drain of
    /// the sources. Returns whether any binary was released.
    pub fn release_files(&mut self) -> bool {
        self.releaser.release_if_due(&mut self.table, &mut self.store, self.start_unix_time)
    }

    pub fn forget_exited(&mut self) {
        let cutoff = Nanos(now().0 - EXIT_GRACE.0);
        self.table.retain(|state| state.exit_time.is_none_or(|time| time > cutoff));
        if !self.keeps_history {
            self.forget_history();
        }
    }

    fn forget_history(&mut self) {
        self.last_execs.retain(|&pid, _| self.table.get(pid).is_some());
        self.mapped_pids.retain(|&pid| self.table.get(pid).is_some());
    }

    /// Forgets the generated code that processes have unmapped, which the kernel does not report.
    pub fn forget_freed_code(&mut self) {
        for (pid, process) in self.table.iter_mut() {
            freed_code::forget_if_due(pid, process);
        }
    }
}
