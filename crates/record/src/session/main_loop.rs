//! The loop that drains the sources for one run of the command.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use syscap_base::{clock, procfs};
use syscap_format::{FrameKind, Nanos};

use super::excerpts::ExcerptRequest;
use super::segments::Segments;
use super::source_set::SourceSet;
use super::status::{Progress, Status};
use super::supervisor::Supervisor;
use crate::options::Options;
use crate::output::OutputTarget;
use crate::poll::wait_readable;
use crate::source::Source;
use crate::target::Target;

const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// The interval while a reader waits for the last symbols of an excerpt.
const EXCERPT_FLUSH_INTERVAL: Duration = Duration::from_millis(130);
/// How often the recorder checks whether the attached processes have exited.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(50);
/// How often `/proc` is read while a new program's arguments are missing.
const ARGUMENTS_INTERVAL: Duration = Duration::from_millis(1);

pub struct MainLoop<'a> {
    pub options: &'a Options,
    pub supervisor: &'a mut Supervisor,
    pub sources: &'a mut SourceSet,
    pub segments: &'a mut Segments,
    pub output: &'a mut dyn OutputTarget,
    pub excerpt_requests: &'a Receiver<ExcerptRequest>,
}

impl MainLoop<'_> {
    /// Runs until the target exits, the time is up or a signal ends the recording.
    pub fn run(&mut self) -> Result<()> {
        let start = Instant::now();
        let deadline = self.options.duration.and_then(|duration| start.checked_add(duration));
        let mut next_flush = start + FLUSH_INTERVAL;
        let mut next_liveness_check = start;
        let mut command_end = None;
        loop {
            self.wait(deadline.map_or(next_flush, |deadline| deadline.min(next_flush)));
            let drain_time = clock::now();
            self.sources.drain(self.segments.context())?;
            self.segments.context().end_round()?;

            let was_signalled = self.supervisor.handle_signals_with(|| self.sources.suspend());
            let now = Instant::now();
            if self.supervisor.policy().is_interrupted()
                || deadline.is_some_and(|deadline| now >= deadline)
            {
                return Ok(());
            }
            if was_signalled && self.supervisor.command_exit().is_some() {
                if !self.options.waits_for_children {
                    return Ok(());
                }
                command_end.get_or_insert(now);
            }
            // A new child may take a moment to become known.
            if command_end.is_some_and(|end| now >= end + 2 * LIVENESS_INTERVAL)
                && !self
                    .segments
                    .context()
                    .processes()
                    .running()
                    .into_iter()
                    .any(procfs::is_running)
            {
                return Ok(());
            }
            if let Target::Processes(pids) = &self.options.target
                && now >= next_liveness_check
            {
                next_liveness_check = now + LIVENESS_INTERVAL;
                if !pids.iter().any(|&pid| procfs::is_running(pid)) {
                    return Ok(());
                }
            }

            let time_left = deadline.map_or(Duration::MAX, |deadline| deadline - now);
            self.rotate_if_due(drain_time, time_left)?;
            self.segments.start_excerpts(self.excerpt_requests, drain_time)?;
            if now >= next_flush {
                let is_awaited = self.segments.has_ending_excerpt();
                next_flush = now + if is_awaited { EXCERPT_FLUSH_INTERVAL } else { FLUSH_INTERVAL };
                self.flush()?;
                self.show_progress(start);
            }
        }
    }

    /// Blocks until a source or a signal needs attention, or at most until `limit`.
    fn wait(&mut self, limit: Instant) {
        let processes = self.segments.context().processes();
        let is_attached = matches!(self.options.target, Target::Processes(_));
        let timeouts = [
            self.sources.poll_timeout(),
            processes.awaits_arguments().then_some(ARGUMENTS_INTERVAL),
            (is_attached || self.options.waits_for_children).then_some(LIVENESS_INTERVAL),
            processes.release_timeout(),
        ];
        let remaining = limit.saturating_duration_since(Instant::now());
        let timeout = timeouts.into_iter().flatten().fold(remaining, Duration::min);
        let mut wakeups = self.sources.wakeups();
        wakeups.push(self.supervisor.signal_fd());
        wait_readable(&wakeups, timeout);
    }

    /// Starts the next segment if the output asks for it. The sources were drained after `time`.
    fn rotate_if_due(&mut self, time: Nanos, time_left: Duration) -> Result<()> {
        if self.supervisor.take_save_request() {
            self.output.request_save();
        }
        let longest_mark = self.segments.context().summary_mut().take_longest_mark();
        if self.output.should_end_segment(longest_mark, time_left) {
            self.sources.end_segment(self.segments.context())?;
            self.segments.rotate(self.output.next_segment()?, time)?;
            self.sources.begin_segment(self.segments.context())?;
            self.output.publish()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.sources.flush(self.segments.context())?;
        self.segments.flush()?;
        self.output.after_flush(self.segments.complete_ended()?)
    }

    fn show_progress(&mut self, start: Instant) {
        let loss = self.segments.context().total_loss();
        let progress = Progress {
            elapsed: start.elapsed(),
            samples: self.segments.count(FrameKind::Sample),
            marks: self.segments.count(FrameKind::Mark),
            lost: loss.samples.saturating_add(loss.dropped).saturating_add(loss.heap_events),
            bytes: self.output.size(),
            is_stop_requested: self.supervisor.policy().has_recent_request(Instant::now()),
        };
        self.supervisor.display().show(Status::Recording(progress));
    }
}
