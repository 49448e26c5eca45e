//! Captures the arguments of a program after its `exec`.
//!
//! The kernel reports an `exec` before the new program has its arguments, and never reports the
//! arguments. They have to be read from `/proc` between then and the end of the program.

use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_format::{Nanos, Pid, Stamp};

/// How long after `exec` a process may take to show its arguments.
const ARGUMENTS_TIMEOUT: Nanos = Nanos(200_000_000);

pub struct Exec {
    pub stamp: Stamp,
    /// The kernel's short name for the program.
    pub name: String,
    /// The arguments, or none if they were missed.
    pub arguments: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct PendingExecs {
    pending: HashMap<Pid, Exec>,
    /// Arguments that are known before the `exec` is reported.
    expected: Option<(Pid, Vec<Vec<u8>>)>,
}

impl PendingExecs {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.pending.keys().copied().collect()
    }

    pub fn expect(&mut self, pid: Pid, arguments: Vec<Vec<u8>>) {
        self.expected = Some((pid, arguments));
    }

    /// Starts to wait for the arguments of an `exec`, or returns it if they are already known.
    pub fn add(&mut self, stamp: Stamp, name: String) -> Option<Exec> {
        if let Some((_, arguments)) = self.expected.take_if(|(pid, _)| *pid == stamp.pid) {
            return Some(Exec { stamp, name, arguments });
        }
        self.pending.insert(stamp.pid, Exec { stamp, name, arguments: Vec::new() });
        None
    }

    /// Returns the pending `exec` of a process without its arguments.
    pub fn give_up(&mut self, pid: Pid) -> Option<Exec> {
        self.pending.remove(&pid)
    }

    /// Tries to read the arguments of a pending `exec`. Returns the `exec` if that worked, or if
    /// there will be no other try. `main_thread_name` is the latest name that the kernel reported.
    pub fn poll(
        &mut self,
        pid: Pid,
        main_thread_name: Option<&str>,
        is_last_chance: bool,
    ) -> Option<Exec> {
        let exec = self.pending.get_mut(&pid)?;
        let has_timed_out = now().0 - exec.stamp.time.0 > ARGUMENTS_TIMEOUT.0;
        let arguments = procfs::arguments(pid);
        // If `/proc` shows another name, the process may have executed its next program already.
        let name = main_thread_name.unwrap_or(&exec.name);
        if !arguments.is_empty() && procfs::thread_name(pid, pid.into()).as_deref() == Some(name) {
            exec.arguments = arguments;
        } else if !is_last_chance && !has_timed_out {
            return None;
        }
        self.pending.remove(&pid)
    }
}
