//! Runs one recording, from opening its output to the exit of its command.

mod describe;
mod excerpts;
mod launcher;
mod main_loop;
mod segments;
mod signal_policy;
mod source_set;
mod status;
mod supervisor;

use std::ffi::c_int;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};
pub use excerpts::ExcerptRequest;
use launcher::Launcher;
use main_loop::MainLoop;
use segments::Segments;
use source_set::SourceSet;
pub use status::{Progress, Status, StatusDisplay};
use supervisor::Supervisor;
use syscap_capture::Output;

use crate::options::Options;
use crate::options::Segmentation;
use crate::output::{self, OutputTarget};
use crate::signals;
use crate::source::Source;

pub struct Session<'a> {
    options: &'a Options,
    supervisor: Supervisor,
    launcher: Launcher<'a>,
    excerpt_requests: (Sender<ExcerptRequest>, Receiver<ExcerptRequest>),
    /// The signal by which [`close`](Self::close) terminates the recorder.
    fatal_signal: Option<c_int>,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options, display: Box<dyn StatusDisplay>) -> Result<Self> {
        let is_flight_recorder =
            matches!(options.segmentation, Some(Segmentation::FlightRecorder { .. }));
        Ok(Self {
            options,
            supervisor: Supervisor::new(display, is_flight_recorder)?,
            launcher: Launcher::new(options),
            excerpt_requests: mpsc::channel(),
            fatal_signal: None,
        })
    }

    /// The channel through which any thread can ask for excerpts, until the recording ends.
    pub fn excerpt_requests(&self) -> Sender<ExcerptRequest> {
        self.excerpt_requests.0.clone()
    }

    /// Records until the target exits, the time is up or a signal ends the recording. The command
    /// may still be running afterwards, also after an error.
    pub fn record(&mut self) -> Result<Option<Output>> {
        let result = self.start_and_record();
        // This tells those who wait for an excerpt that none will come.
        self.excerpt_requests = mpsc::channel();
        self.supervisor.display().clear();
        result
    }

    /// Waits for the command, and returns the status to exit with.
    pub fn wait(&mut self) -> u8 {
        let mut has_announced_wait = false;
        loop {
            self.supervisor.handle_signals();
            let Some(pid) = self.supervisor.command_pid() else { return 0 };
            if let Some(exit) = self.supervisor.command_exit() {
                self.launcher.remove_perf_maps();
                let policy = self.supervisor.policy();
                self.fatal_signal = exit.signal.filter(|&signal| policy.should_reraise(signal));
                return exit.status;
            }
            if let Some(signal) = self.supervisor.policy().abandoning_signal() {
                log::warn!("the command is left running, as process {pid}");
                self.fatal_signal = Some(signal);
                return 128 + signal as u8;
            }
            if !has_announced_wait {
                has_announced_wait = true;
                log::info!("the recording is over; waiting for the command to end");
            }
            self.supervisor.wait_for_signal();
        }
    }

    /// Terminates the recorder by the signal that it received, if that signal ended the command. A
    /// shell stops its loop or script after Ctrl-C only if its child was killed by SIGINT, and not
    /// if the child exited with status 130.
    pub fn close(self) {
        let fatal_signal = self.fatal_signal;
        drop(self);
        if let Some(signal) = fatal_signal {
            signals::terminate_by(signal);
        }
    }

    /// Runs another program to its end, and forwards signals to it as to the command.
    pub fn run_foreground(&mut self, command: Command) -> Result<()> {
        self.supervisor.run_to_end(command)
    }

    fn start_and_record(&mut self) -> Result<Option<Output>> {
        let options = self.options;
        let (mut output, writer) = output::create(options, self.supervisor.inherited())?;
        let mut info = describe::recording_info(options);
        let existing_children = describe::existing_children(options);
        let mut sources = SourceSet::open(options, &mut info)?;
        let mut segments = Segments::start(writer, &info)?;
        if options.segmentation.is_none() {
            segments.context().summary_mut().keep_short_lived_exits();
        }
        sources.start(segments.context())?;
        segments.flush().with_context(|| options.output.display().to_string())?;
        describe::announce(&info, options);
        if let Some(warning) = existing_children {
            log::info!("{warning}");
            segments.context().warn(warning)?;
        }
        describe::advise_on_runtimes(options, segments.context())?;
        let start_time = segments.context().start_time();
        segments.start_excerpts(&self.excerpt_requests.1, start_time)?;
        self.launcher.launch(&mut self.supervisor, &mut sources, &mut segments)?;
        output.publish()?;
        self.supervisor.raise_priority();

        self.record_runs(sources, segments, &mut *output).with_context(|| {
            format!("the recording stopped early; {}", output.describe_saved_data())
        })?;
        output.finish()
    }

    /// Records the run that has been launched and all its repeats, and completes the capture.
    fn record_runs(
        &mut self,
        mut sources: SourceSet,
        mut segments: Segments,
        output: &mut dyn OutputTarget,
    ) -> Result<()> {
        let Self { options, supervisor, launcher, excerpt_requests, .. } = self;
        loop {
            MainLoop {
                options,
                supervisor,
                sources: &mut sources,
                segments: &mut segments,
                output,
                excerpt_requests: &excerpt_requests.1,
            }
            .run()?;
            if !launcher.should_repeat(supervisor) {
                break;
            }
            sources.drain(segments.context())?;
            launcher.end_run(supervisor, &sources, segments.context(), false)?;
            launcher.launch(supervisor, &mut sources, &mut segments)?;
        }
        sources.finish(segments.context())?;
        launcher.end_run(supervisor, &sources, segments.context(), true)?;
        segments.finish(|| {
            supervisor.display().show(Status::ResolvingSymbols);
            let earlier_requests = supervisor.policy().request_count();
            supervisor.handle_signals();
            supervisor.policy().request_count() == earlier_requests
        })
    }
}
