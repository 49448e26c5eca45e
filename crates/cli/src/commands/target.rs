//! The options that choose the running processes to profile.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use syscap_base::procfs;
use syscap_base::text::file_name;
use syscap_format::Pid;
use syscap_record::Target;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// Profile these running processes, and the threads and processes that they start. A name selects
    /// each of your processes that runs a program of that name
    #[arg(short, long, value_name = "PID|NAME", num_args = 1..)]
    pid: Vec<String>,

    /// With -p, also profile the descendants that are already running, such as a server's workers
    #[arg(long, requires = "pid")]
    children: bool,

    /// Profile the whole system
    #[arg(short, long, conflicts_with = "pid")]
    all: bool,

    /// Profile a control group and its descendants, such as nginx.service or /user.slice
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["pid", "all"])]
    cgroup: Option<PathBuf>,
}

impl TargetArgs {
    pub fn is_command(&self) -> bool {
        self.pid.is_empty() && !self.all && self.cgroup.is_none()
    }

    pub fn find(&self) -> Result<Target> {
        Ok(match &self.cgroup {
            Some(name) => Target::Cgroup(syscap_record::cgroup::find(name)?),
            None if self.all => Target::System,
            None if self.pid.is_empty() => Target::Command,
            None if self.children => {
                Target::Processes(with_descendants(find_processes(&self.pid)?))
            }
            None => Target::Processes(find_processes(&self.pid)?),
        })
    }
}

fn own_pid() -> Pid {
    Pid(std::process::id() as i32)
}

fn with_descendants(mut pids: Vec<Pid>) -> Vec<Pid> {
    let running = procfs::all_processes()
        .into_iter()
        .filter(|&pid| pid != own_pid() && procfs::is_running(pid));
    let mut others: Vec<_> =
        running.filter(|pid| !pids.contains(pid)).map(|pid| (pid, procfs::parent(pid))).collect();
    let mut index = 0;
    while let Some(&parent) = pids.get(index) {
        pids.extend(others.extract_if(.., |(_, it)| *it == Some(parent)).map(|(child, _)| child));
        index += 1;
    }
    pids
}

/// Each word is a list of process ids and names, separated by commas.
pub fn find_processes(words: &[String]) -> Result<Vec<Pid>> {
    let mut pids = BTreeSet::new();
    for word in words.iter().flat_map(|word| word.split(',')) {
        pids.extend(find_by_id_or_name(word)?);
    }
    Ok(pids.into_iter().collect())
}

/// The id of a thread selects the thread's process. For root, a name selects the processes of all users.
fn find_by_id_or_name(word: &str) -> Result<Vec<Pid>> {
    ensure!(!word.is_empty(), "-p needs the id or the name of a process, and got an empty word");
    if let Ok(id) = word.parse() {
        ensure!(id > 0, "a process id is a number above 0");
        return Ok(vec![
            procfs::process_of(id).with_context(|| format!("there is no process {id}"))?,
        ]);
    }
    let has_name = |&pid: &Pid| {
        let program = procfs::arguments(pid).into_iter().next();
        procfs::thread_name(pid, pid.into()).is_some_and(|name| name == word)
            || program.is_some_and(|program| file_name(&String::from_utf8_lossy(&program)) == word)
    };
    let mut pids: Vec<_> = procfs::all_processes().into_iter().filter(has_name).collect();
    pids.retain(|&pid| pid != own_pid() && procfs::is_running(pid));
    ensure!(!pids.is_empty(), "there is no process named {word}");
    let user = rustix::process::geteuid();
    pids.retain(|&pid| user.is_root() || procfs::user(pid) == Some(user.as_raw()));
    ensure!(
        !pids.is_empty(),
        "every process named {word} belongs to another user; run syscap as that user, or with sudo"
    );
    Ok(pids)
}
