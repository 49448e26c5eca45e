//! Describes a recording, both in the capture and to the user.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use syscap_base::{clock, procfs, text};
use syscap_capture::metadata::RecordingInfo;
use syscap_format::Pid;
use syscap_symbols::runtime::Runtime;

use crate::context::SourceContext;
use crate::options::Options;
use crate::target::Target;

const MAX_TARGET_BYTES: usize = 2000;

pub fn command_arguments(options: &Options) -> Vec<Vec<u8>> {
    options.command.iter().map(|argument| argument.as_bytes().to_vec()).collect()
}

/// Describes the target and the machine. The sampler adds its own settings later.
pub fn recording_info(options: &Options) -> RecordingInfo {
    let target = match &options.target {
        Target::Command => text::command_line(&command_arguments(options)),
        Target::Processes(pids) => {
            let name = |&pid: &Pid| procfs::thread_name(pid, pid.into()).unwrap_or_default();
            let labels: Vec<_> = pids.iter().map(|pid| format!("{} ({pid})", name(pid))).collect();
            labels.join(", ")
        }
        Target::Cgroup(folder) => format!("the control group {}", folder.display()),
        Target::System => "the whole system".into(),
    };
    let system = rustix::system::uname();
    RecordingInfo {
        recorder: env!("CARGO_PKG_VERSION").into(),
        sampler: "none".into(),
        waits: options.waits,
        heap_interval: options.heap_interval,
        gjs: options.trace_variables.contains(&"GJS_TRACE_FD"),
        target: text::truncate_bytes(target, MAX_TARGET_BYTES),
        host: system.nodename().to_string_lossy().into(),
        labels: options.labels.clone(),
        clock_offset_ns: Some(clock::unix_offset()),
        kernel_release: system.release().to_string_lossy().into(),
        architecture: std::env::consts::ARCH.into(),
        boot_id: procfs::boot_id().into(),
        pid_namespace: procfs::pid_namespace(),
        ..Default::default()
    }
}

/// Logs how the target is being recorded.
pub fn announce(info: &RecordingInfo, options: &Options) {
    let is_open_ended = options.command.is_empty() && options.duration.is_none();
    let hint = if is_open_ended { "; Ctrl-C stops" } else { "" };
    log::info!("recording {}{hint}", syscap_capture::describe_method(info));
    for note in &info.notes {
        log::info!("{note}");
    }
}

/// Warns about each attached process whose runtime does not list its JIT code.
pub fn advise_on_runtimes(options: &Options, context: &mut SourceContext) -> Result<()> {
    let Target::Processes(pids) = &options.target else { return Ok(()) };
    for &pid in pids {
        let program = procfs::executable(pid).unwrap_or_default();
        if let Some(runtime) = Runtime::named(text::file_name(&program.to_string_lossy()))
            && !(runtime.answers_requests() && options.enables_perf_maps)
            && !context.processes_mut().lists_jit_code(pid)
        {
            let advice = runtime.advice();
            log::info!("{advice}");
            context.warn(advice)?;
        }
    }
    Ok(())
}

/// Returns a warning if an attached process has children, since only later ones are recorded with it. Call this
/// before attaching.
pub fn existing_children(options: &Options) -> Option<String> {
    let Target::Processes(pids) = &options.target else { return None };
    let is_left_out = |pid: &Pid| {
        pid.0 as u32 != std::process::id()
            && !pids.contains(pid)
            && procfs::parent(*pid).is_some_and(|parent| pids.contains(&parent))
            && procfs::is_running(*pid)
    };
    let children: Vec<_> = procfs::all_processes().into_iter().filter(is_left_out).collect();
    (!children.is_empty()).then(|| {
        format!(
            "the recording leaves out {} that had already started; add --children",
            text::pluralize(children.len() as u64, "child process"),
        )
    })
}
