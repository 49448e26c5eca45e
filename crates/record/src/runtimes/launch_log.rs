//! Remembers what adding options has left to do: files to remove, and notes to show.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::time::{ClockId, clock_gettime};
use syscap_base::procfs;
use syscap_format::Pid;

use super::list_files::ListFile;

/// A handle that the session shares with the thread that answers the launcher library.
#[derive(Clone, Default)]
pub struct LaunchLog(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<RequestedFile>,
    seen_notes: BTreeSet<String>,
    new_notes: Vec<String>,
}

/// A list of code that a runtime writes only because the recorder told it to.
struct RequestedFile {
    kind: ListFile,
    pid: Pid,
    /// When the runtime started, in seconds since 1970.
    start: i64,
}

impl LaunchLog {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add_file(&self, kind: ListFile, pid: Pid) {
        let start = clock_gettime(ClockId::Realtime).tv_sec;
        self.lock().files.push(RequestedFile { kind, pid, start });
    }

    pub(super) fn add_note(&self, note: String) {
        let mut state = self.lock();
        if state.seen_notes.insert(note.clone()) {
            state.new_notes.push(note);
        }
    }

    /// The messages since the last call that say why a runtime's functions will have no names.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().new_notes)
    }

    /// Removes the lists of the runtimes that have exited.
    pub fn remove_files_of_exited(&self) {
        self.remove_files(|pid| !procfs::is_running(pid));
    }

    /// Removes all lists. A runtime that is still running keeps writing to its file, which then has
    /// no name.
    pub fn remove_all_files(&self) {
        self.remove_files(|_| true);
    }

    fn remove_files(&self, is_due: impl Fn(Pid) -> bool) {
        let due: Vec<_> = self.lock().files.extract_if(.., |file| is_due(file.pid)).collect();
        for RequestedFile { kind, pid, start } in due {
            kind.remove(pid, start);
        }
    }
}
