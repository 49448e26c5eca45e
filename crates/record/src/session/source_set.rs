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
    self, AgentPreloader, ChildCaptureSource, CounterSource, PolledWaitSource, SwitchWaitSource,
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

        let mut sources: Vec<Box<dyn Source>> = Vec::new();
        if has_perf {
            let perf = PerfSource::open(&options.target, options.sampling, options.waits, info)?;
            let period = if info.is_cpu_time { info.period } else { 0 };
            sources.extend(with_waits(perf, options.waits.then(|| SwitchWaitSource::new(period))));
        }
        let mut listener_address = String::new();
        if !options.command.is_empty() {
            let listener = sources::listen_for_clients(options.heap_interval)?;
            listener_address = listener.address();
            sources.push(Box::new(listener));
            sources.push(Box::new(ChildCaptureSource::new(options.trace_variables.clone())));
        }
        if !has_perf {
            if let Some(period) = signal_period {
                sources.push(Box::new(AgentPreloader::install(period, listener_address, info)?));
                if let Some(refusal) = perf_refusal {
                    info.notes.push(format!("perf events are not allowed: {}", refusal.reason));
                }
            } else if perf_refusal.is_some() {
                info.notes
                    .push("perf events are not allowed, so children were not followed".into());
            } else {
                bail!(
                    "--sampler signal samples the CPU time of a command; -p, -a and --event need perf"
                );
            }
            if options.waits && is_command && PerfAccess::probe().is_ok() {
                let perf = PerfSource::open_beside_agent(info)?;
                sources.extend(with_waits(perf, Some(SwitchWaitSource::beside_agent())));
            } else if options.waits {
                ensure!(
                    options.segmentation.is_none(),
                    "--waits can be combined with --rotate or --last only where perf events are allowed"
                );
                sources.push(Box::new(PolledWaitSource::new()));
            }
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

/// The waits come after perf, so that they inspect threads only once perf has caught up.
fn with_waits(mut perf: PerfSource, waits: Option<SwitchWaitSource>) -> Vec<Box<dyn Source>> {
    let Some(waits) = waits else { return vec![Box::new(perf)] };
    perf.set_scheduler_observer(waits.observer());
    vec![Box::new(perf), Box::new(waits)]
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
