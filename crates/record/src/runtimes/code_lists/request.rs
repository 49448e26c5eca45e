//! Finds out which runtime a process has, and asks it for its code. This may block for long.

use std::fs;
use std::path::PathBuf;

use syscap_base::procfs;
use syscap_format::Pid;

use super::dotnet::{self, PerfMapSession};
use super::hotspot::{Jvm, WrittenMap};
use crate::runtimes::java::DUMP_MAP;

pub(super) enum Answer {
    /// The process has no runtime that can be asked. It may have mapped a jitdump, with this path.
    NoRuntime {
        jitdump: Option<Vec<u8>>,
    },
    /// It is not safe to ask yet.
    Starting,
    /// The runtime lists its code already, or has exited.
    AlreadyListing,
    ListsAtExit,
    Snapshot(WrittenMap),
    Listing(PerfMapSession),
    /// The warning that says why there will be no names.
    Refused(String),
}

/// With `can_wait_for_exit`, a JVM that lists its code at exit is left alone.
pub(super) fn ask(pid: Pid, can_wait_for_exit: bool) -> Answer {
    let files = mapped_files(pid);
    let find = |is_wanted: fn(&str) -> bool| files.iter().find(|path| is_wanted(path));
    let threads: Vec<_> =
        procfs::threads(pid).into_iter().filter_map(|tid| procfs::thread_name(pid, tid)).collect();

    let answer = if let Some(library) = find(|path| path.ends_with("/libjvm.so")) {
        // A JVM that monitors others maps their files too.
        let own_name = format!("/{}", procfs::inner_pid(pid).unwrap_or(pid));
        let is_own = |path: &&String| path.contains("/hsperfdata_") && path.ends_with(&own_name);
        let jvm = Jvm {
            pid,
            library: library.into(),
            perf_data: files.iter().find(is_own).map(PathBuf::from),
            threads,
        };
        ask_java(&jvm, can_wait_for_exit)
    } else if let Some(library) = find(|path| path.ends_with("/libcoreclr.so")) {
        if !dotnet::has_started(&threads) || find(|path| path.ends_with("/libclrjit.so")).is_none()
        {
            return Answer::Starting;
        }
        ask_dotnet(pid, format!("/proc/{pid}/root{library}").into())
    } else if dotnet::has_started(&threads) {
        // An application that is published as one file contains the runtime.
        ask_dotnet(pid, format!("/proc/{pid}/exe").into())
    } else {
        let jitdump = find(|path| path.contains("/jit-") && path.ends_with(".dump"));
        Answer::NoRuntime { jitdump: jitdump.map(|path| path.clone().into_bytes()) }
    };
    match answer {
        Answer::Refused(_) if procfs::executable(pid).is_none() => Answer::AlreadyListing,
        answer => answer,
    }
}

fn ask_java(jvm: &Jvm, can_wait_for_exit: bool) -> Answer {
    let option = format!("-XX:+{DUMP_MAP}").into_bytes();
    if can_wait_for_exit && procfs::arguments(jvm.pid).contains(&option) {
        return Answer::ListsAtExit;
    }
    if let Err(warning) = jvm.check_command() {
        return Answer::Refused(warning.into());
    }
    match jvm.write_perf_map() {
        Ok(Some(map)) => Answer::Snapshot(map),
        Ok(None) => Answer::Starting,
        Err(reason) => Answer::Refused(format!(
            "java will not name its methods while it runs, because {reason:#}"
        )),
    }
}

fn ask_dotnet(pid: Pid, library: PathBuf) -> Answer {
    match PerfMapSession::start(pid, &library) {
        Ok(Some(session)) => Answer::Listing(session),
        Ok(None) => Answer::AlreadyListing,
        Err(reason) => {
            Answer::Refused(format!("dotnet will not name its methods, because {reason:#}"))
        }
    }
}

/// The paths of all files that a process has mapped, as data too.
fn mapped_files(pid: Pid) -> Vec<String> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let path_of = |line: &str| Some(line[line.find('/')?..].trim_end_matches(" (deleted)").into());
    String::from_utf8_lossy(&maps).lines().filter_map(path_of).collect()
}
