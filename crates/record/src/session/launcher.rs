//! Launches each run of the command, and records how the runs ended.

use anyhow::Result;
use syscap_base::clock::now;
use syscap_base::text;
use syscap_capture::metadata::{RunStart, Unsampled};
use syscap_format::{Pid, Stamp};

use super::describe::command_arguments;
use super::segments::Segments;
use super::source_set::SourceSet;
use super::supervisor::Supervisor;
use crate::context::SourceContext;
use crate::options::Options;
use crate::runtimes::RuntimeLauncher;
use crate::source::Source;
use crate::target::Target;

/// The limit on the CPU time that is attributed to one exit. A small process takes about this long.
const MAX_EXIT_NANOS: u64 = 500_000;

pub struct Launcher<'a> {
    options: &'a Options,
    launched_runs: u32,
    /// The user and the system CPU time of the runs that have ended.
    user_ns: u64,
    system_ns: u64,
    runtimes: RuntimeLauncher<'a>,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            launched_runs: 0,
            user_ns: 0,
            system_ns: 0,
            runtimes: RuntimeLauncher::new(options),
        }
    }

    /// Starts a run of the command, if there is a command.
    pub fn launch(
        &mut self,
        supervisor: &mut Supervisor,
        sources: &mut SourceSet,
        segments: &mut Segments,
    ) -> Result<()> {
        let options = self.options;
        let Some(program) = options.command.first() else { return Ok(()) };
        let mut command = self.runtimes.command();
        let [input, output, error] = &options.redirections;
        if let Some(file) = input {
            command.stdin(file.try_clone()?);
        }
        if let Some(file) = output {
            command.stdout(file.try_clone()?);
        }
        if let Some(file) = error {
            command.stderr(file.try_clone()?);
        }
        sources.prepare(&mut command)?;
        self.runtimes.reach_later_runtimes(&mut command);
        segments.set_launch_log(self.runtimes.log().clone());
        let context = segments.context();
        for note in self.runtimes.log().take_notes() {
            log::info!("{note}");
            context.warn(note)?;
        }

        let launch_time = now();
        if options.runs > 1 {
            context.emit_metadata(Stamp::new(launch_time, Pid::NONE), RunStart {})?;
        }
        let pid = supervisor.launch(command)?;
        self.launched_runs += 1;
        self.runtimes.note_launched(pid);
        context.processes_mut().expect_arguments(pid, command_arguments(options));
        if !sources.has_perf() {
            let name = text::file_name(&program.to_string_lossy()).to_owned();
            context.processes_mut().expect_agent(pid, name.clone());
            context.update_processes().exec(Stamp::new(launch_time, pid), name)?;
        }
        Ok(())
    }

    /// Whether another run is due: the last one succeeded, and no signal has asked to stop.
    pub fn should_repeat(&self, supervisor: &mut Supervisor) -> bool {
        self.launched_runs < self.options.runs
            && supervisor.command_exit().is_some_and(|exit| exit.status == 0)
            && supervisor.policy().request_count() == 0
    }

    /// Records the end of a run, if the command is the target and has exited. After the last run,
    /// this also completes the recording's CPU time.
    pub fn end_run(
        &mut self,
        supervisor: &mut Supervisor,
        sources: &SourceSet,
        context: &mut SourceContext,
        is_last: bool,
    ) -> Result<()> {
        if is_last {
            self.runtimes.stop();
        }
        if self.options.target != Target::Command {
            return Ok(());
        }
        let Some((pid, exit)) = supervisor.command_pid().zip(supervisor.command_exit()) else {
            return Ok(());
        };
        self.user_ns += exit.user_ns;
        self.system_ns += exit.system_ns;
        if is_last && self.options.segmentation.is_none() {
            self.complete_cpu_time(context)?;
        }
        context.summary_mut().end.exit_status = Some(exit.status);
        if !sources.has_perf() {
            context.update_processes().exit(Stamp::new(now(), pid))?;
        }
        if is_last && !self.options.waits_for_children {
            note_survivors(context)?;
        }
        Ok(())
    }

    /// Deletes the perf maps of runtimes that may have outlasted the recording.
    pub fn remove_perf_maps(&self) {
        self.runtimes.log().remove_all_files();
    }

    /// Takes the larger of two counts of CPU time, since each misses something. The count from perf
    /// misses the end of each exit, and the one from `wait4` misses children that nobody waited for.
    fn complete_cpu_time(&self, context: &mut SourceContext) -> Result<()> {
        let end = &mut context.summary_mut().end;
        let perf_ns = end.cpu_ns;
        let total_ns = self.user_ns + self.system_ns;
        end.cpu_ns = perf_ns.max(Some(total_ns));
        end.system_ns = Some(self.system_ns);
        attribute_exit_time(total_ns.saturating_sub(perf_ns.unwrap_or(total_ns)), context)
    }
}

/// Tells the reader of the capture if a process has outlived the command. A wrapper often leaves a helper
/// behind on purpose, so nothing is printed now.
fn note_survivors(context: &mut SourceContext) -> Result<()> {
    let running = context
        .processes()
        .running()
        .into_iter()
        .filter(|&pid| syscap_base::procfs::is_running(pid));
    let Some(name) =
        running.min().and_then(|pid| Some(context.processes().get(pid)?.data.program.clone()))
    else {
        return Ok(());
    };
    let text = format!(
        "a process of {name} outlived the command, and was not recorded further; --wait-for-children goes on until it exits"
    );
    context.emit_metadata(
        Stamp::new(now(), syscap_format::Pid::NONE),
        syscap_capture::metadata::Warning { text },
    )
}

/// Divides `nanos` evenly among the short-lived processes. perf stops counting a process before the
/// kernel tears it down, so the time of all exits is known only as a difference.
fn attribute_exit_time(nanos: u64, context: &mut SourceContext) -> Result<()> {
    let exits = context.summary_mut().take_short_lived_exits();
    let share = nanos.checked_div(exits.len() as u64).unwrap_or(0).min(MAX_EXIT_NANOS);
    let micros = (share / 1_000) as u32;
    if micros > 0 {
        for stamp in exits {
            context.emit_metadata(stamp, Unsampled { tid: stamp.pid.0, micros, is_exit: true })?;
        }
    }
    Ok(())
}
