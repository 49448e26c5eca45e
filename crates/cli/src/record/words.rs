//! What a recording says of itself, in the capture and to the user.

use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use syscap_format::Pid;

use super::{Options, Recording, Target, procfs};
use crate::capture::extension;
use crate::text;

pub fn command_words(options: &Options) -> Vec<Vec<u8>> {
    options.command.iter().map(|word| word.as_bytes().to_vec()).collect()
}

pub fn describe(options: &Options) -> extension::Recording {
    let target = match &options.target {
        Target::Command => procfs::command_line(&command_words(options)),
        Target::Processes(pids) => {
            let name = |&pid: &Pid| procfs::thread_name(pid, pid.into()).unwrap_or_default();
            let each: Vec<_> = pids.iter().map(|pid| format!("{} ({pid})", name(pid))).collect();
            each.join(", ")
        }
        Target::Cgroup(folder) => format!("the control group {}", folder.display()),
        Target::System => "the whole system".into(),
    };
    let system = rustix::system::uname();
    extension::Recording {
        recorder: env!("CARGO_PKG_VERSION").into(),
        sampler: "none".into(),
        waits: options.waits,
        heap_interval: options.heap_interval,
        target: text::at_most_bytes(target, 2000),
        host: system.nodename().to_string_lossy().into(),
        labels: options.labels.clone(),
        clock_offset_ns: Some(super::clock_offset()),
        kernel_release: system.release().to_string_lossy().into(),
        architecture: std::env::consts::ARCH.into(),
        boot_id: crate::symbols::boot_id().into(),
        pid_namespace: procfs::pid_namespace(),
        ..Default::default()
    }
}

pub fn announcement(how: &extension::Recording, options: &Options) -> String {
    let mut line = format!("recording {}", how.method());
    if options.command.is_empty() && options.duration.is_none() {
        line += "; Ctrl-C stops";
    }
    line
}

pub fn progress(started: Instant, recording: &Recording, size: u64, is_ending: bool) -> String {
    let (kept, marks, lost) = recording.progress();
    let marks =
        if marks > 0 { format!("{}, ", text::counted(marks, "mark")) } else { String::new() };
    let (seconds, size) = (started.elapsed().as_secs(), text::bytes(size));
    let (kept, lost) = (text::counted(kept, "sample"), text::count(lost));
    let hint = if is_ending { "; Ctrl-C again stops recording" } else { "" };
    format!(" syscap: {seconds} s, {kept}, {marks}{lost} lost, {size}{hint} ")
}
