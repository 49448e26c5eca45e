//! Chooses the best sources that the machine allows, and calls them as a group.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use syscap_base::interpreters::Language;
use syscap_base::text;
use syscap_capture::metadata::RecordingInfo;
use syscap_rt::script::NO_SCRIPTS_VARIABLE;
use syscap_symbols::{Binary, open_regular};

use crate::context::SourceContext;
use crate::options::{Options, Sampler};
use crate::preload;
use crate::runtimes::{CodeListRequester, Environment, program_of};
use crate::source::Source;
use crate::sources::perf::{PerfAccess, PerfSource, Sampling, Unwind};
use crate::sources::{
    self, AgentPreloader, AgentRole, ChildCaptureSource, CounterSource, PolledWaitSource,
    RunQueueSource, SignalSource, SwitchWaitSource,
};
use crate::target::Target;

pub struct SourceSet {
    /// The sources, in the order in which they are drained and finished.
    sources: Vec<Box<dyn Source>>,
    has_perf: bool,
    /// Whether the preloaded libraries may read script frames.
    reads_scripts: bool,
}

impl SourceSet {
    /// Opens the sources, and adds their settings to `info`.
    pub fn open(options: &Options, info: &mut RecordingInfo) -> Result<Self> {
        let is_command = options.target == Target::Command;
        let signal_period = options
            .sampling
            .filter(|sampling| is_command && sampling.event.is_cpu_time())
            .map(|sampling| sampling.period);
        let is_perf_optional = is_command
            && (options.sampling.is_none()
                || (options.sampler == Sampler::Auto && signal_period.is_some()));
        let perf_refusal = if is_perf_optional { PerfAccess::probe().err() } else { None };
        // Script frames are read best from inside, so an interpreter gets the signal sampler if it can.
        let interpreter_agent =
            (perf_refusal.is_none() && is_perf_optional && runs_interpreter(options))
                .then(|| preload::install(&preload::AGENT));
        let has_perf = perf_refusal.is_none()
            && options.sampler != Sampler::Signal
            && !matches!(interpreter_agent, Some(Ok(_)));

        let has_switches =
            options.waits && (has_perf || (is_command && PerfAccess::probe().is_ok()));
        let switches = has_switches.then(|| SwitchWaitSource::new(has_perf));
        let observed = |mut perf: PerfSource| {
            if let Some(switches) = &switches {
                perf.set_scheduler_observer(switches.observer());
            }
            Box::new(perf)
        };

        let mut sources: Vec<Box<dyn Source>> = Vec::new();
        if has_perf {
            sources.push(observed(PerfSource::open(
                &options.target,
                options.sampling,
                options.waits,
                info,
            )?));
        }
        let role = if has_perf { AgentRole::KernelOnly } else { AgentRole::Sampler };
        let mut listener_address = String::new();
        if !options.command.is_empty() {
            let samples =
                SignalSource::new(role, switches.as_ref().map(SwitchWaitSource::observer));
            let listener = sources::listen_for_clients(samples, options.heap_interval)?;
            listener_address = listener.address();
            sources.push(Box::new(listener));
            sources.push(Box::new(ChildCaptureSource::new(options.trace_variables.clone())));
        }
        let lacks_kernel_time = options.waits && options.sampler == Sampler::Auto && !info.kernel;
        match (signal_period, perf_refusal) {
            (Some(period), _) if has_perf && lacks_kernel_time => {
                match AgentPreloader::install(role, period, listener_address, info) {
                    Ok(preloader) => sources.push(Box::new(preloader)),
                    Err(error) => {
                        info.notes.push(format!("time in the kernel is not sampled: {error}"))
                    }
                }
            }
            _ if has_perf => {}
            (Some(period), refusal) => {
                sources.push(Box::new(AgentPreloader::install(
                    role,
                    period,
                    listener_address,
                    info,
                )?));
                info.notes.extend(
                    refusal
                        .map(|refusal| format!("perf events are not allowed: {}", refusal.reason)),
                );
            }
            (None, Some(_)) => {
                info.notes.push("perf events are not allowed, so children were not followed".into())
            }
            (None, None) => bail!(
                "--sampler signal samples the CPU time of a command; -p, -a and --event need perf"
            ),
        }
        if has_switches && !has_perf {
            sources.push(observed(PerfSource::open_beside_agent(info)?));
        }
        // The waits come after perf and the samplers, so that they inspect threads once those have caught up.
        if let Some(mut switches) = switches {
            switches.set_period(if info.is_cpu_time { info.period } else { 0 });
            sources.push(Box::new(switches));
        } else if options.waits {
            ensure!(
                options.segmentation.is_none(),
                "--waits can be combined with --rotate or --last only where perf events are allowed"
            );
            sources.push(Box::new(PolledWaitSource::new()));
        }
        if options.target != Target::System {
            sources.push(Box::new(RunQueueSource::new()));
        }
        sources.push(Box::new(CodeListRequester::new(options)));
        if options.counters {
            sources.push(Box::new(CounterSource::new(options.target != Target::System)));
        }
        let reads_scripts = options.sampling.is_none_or(|sampling| sampling.stop_period.is_some());
        Ok(Self { sources, has_perf, reads_scripts })
    }

    /// Whether perf events report each `exec` and `exit`.
    pub fn has_perf(&self) -> bool {
        self.has_perf
    }

    /// Calls a method on each source in turn, until one fails.
    fn for_each(&mut self, mut call: impl FnMut(&mut dyn Source) -> Result<()>) -> Result<()> {
        for source in &mut self.sources {
            call(&mut **source)?;
        }
        Ok(())
    }
}

/// Whether the command is an interpreter that can load the signal sampler, and its frames are wanted.
fn runs_interpreter(options: &Options) -> bool {
    let wants_frames =
        |sampling: Sampling| sampling.stop_period.is_some() && sampling.unwind != Unwind::Fp;
    let program = program_of(&options.command, Environment(&options.environment));
    let Some(program) = program.filter(|_| options.sampling.is_some_and(wants_frames)) else {
        return false;
    };
    // A version manager's shim has the interpreter's name, but is a script that starts it.
    let files = [
        Some(options.command[0].clone().into()),
        program.canonicalize().ok(),
        Some(program.clone()),
    ];
    let is_interpreter = |file: &PathBuf| {
        Language::of_executable(text::file_name(&file.to_string_lossy())).is_some()
    };
    let binary = || Binary::open(open_regular(&program)?, &program, None);
    files.iter().flatten().any(is_interpreter) && binary().is_none_or(|binary| binary.has_loader())
}

impl Source for SourceSet {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        self.for_each(|source| source.start(context))
    }

    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        if !self.reads_scripts {
            command.env(OsStr::from_bytes(NO_SCRIPTS_VARIABLE.to_bytes()), "1");
        }
        self.for_each(|source| source.prepare(command))
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.sources.iter().flat_map(|source| source.wakeups()).collect()
    }

    fn poll_timeout(&self) -> Option<Duration> {
        self.sources.iter().filter_map(|source| source.poll_timeout()).min()
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        self.for_each(|source| source.drain(context))
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        self.for_each(|source| source.flush(context))
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.for_each(|source| source.end_segment(context))
    }

    fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.for_each(|source| source.begin_segment(context))
    }

    fn suspend(&mut self) {
        for source in &mut self.sources {
            source.suspend();
        }
    }

    /// Drops each source as soon as it has finished.
    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        for mut source in self.sources.drain(..) {
            source.finish(context)?;
        }
        Ok(())
    }
}
