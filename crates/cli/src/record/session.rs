//! One recording, from its first event to its command's end.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use syscap_format::{Pid, Stamp};

use super::child::Child;
use super::inherited::Inherited;
use super::runtimes::launch::Launch;
use super::runtimes::perf_map;
use super::signals::{self, Signal, Signals};
use super::sink::{self, Sink};
use super::sources::{self, Sources};
use super::status::StatusLine;
use super::words::{announcement, command_words, describe, progress};
use super::{Options, Recording, Series, Source, Target, now, procfs, wait_for};
use crate::capture::{Output, extension};
use crate::symbols::runtime::Runtime;
use crate::text::say;

const FLUSH_EVERY: Duration = Duration::from_millis(500);
/// How soon the recorder sees that attached processes have ended.
const WATCH_EVERY: Duration = Duration::from_millis(50);
/// A request to end counts as repeated if it comes within this range of the last. Sooner, it is the
/// same one, sent to the recorder and to its group.
const REPEAT: std::ops::Range<Duration> = Duration::from_millis(30)..Duration::from_secs(10);

pub struct Session<'a> {
    options: &'a Options,
    inherited: Inherited,
    signals: Signals,
    status: StatusLine,
    child: Option<Child>,
    /// When a signal last asked the command to end.
    asked_to_end: Option<Instant>,
    /// Whether a signal has ended the recording.
    is_interrupted: bool,
    /// The signal that made the recorder give up on the command.
    given_up: Option<i32>,
    /// The signals that have asked the recorder to end.
    received: BTreeSet<c_int>,
    /// How many signals have asked for the recording to end.
    end_requests: u64,
    /// The signal that the recorder will die of.
    fatal_signal: Option<c_int>,
    /// Whether SIGUSR1 has come, and was kept from the command.
    is_asked_to_save: bool,
    /// For a command that outlasts the recording.
    removes_map_since: Option<i64>,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        Ok(Self {
            options,
            inherited: Inherited::take_over(),
            signals: Signals::block().context("cannot take signals")?,
            status: StatusLine::new(!options.quiet),
            child: None,
            asked_to_end: None,
            is_interrupted: false,
            given_up: None,
            received: BTreeSet::new(),
            end_requests: 0,
            fatal_signal: None,
            is_asked_to_save: false,
            removes_map_since: None,
        })
    }

    /// Records until the target ends, the time is up or the user says so. The command may still be
    /// running afterwards, also after an error.
    pub fn record(&mut self) -> Result<Option<Output>> {
        let recorded = self.record_all();
        self.status.clear();
        recorded
    }

    /// Waits for the command, and returns the status to exit with.
    pub fn wait(&mut self) -> u8 {
        let mut has_said = self.options.quiet;
        loop {
            self.take_signals();
            let Some(child) = &mut self.child else { return 0 };
            match (child.exit(), self.given_up) {
                (Some(exit), _) => {
                    self.removes_map_since.inspect(|&it| perf_map::remove([child.pid], it));
                    // Dying of SIGQUIT would dump the recorder's core over the command's.
                    self.fatal_signal =
                        exit.signal.filter(|it| self.received.contains(it) && *it != libc::SIGQUIT);
                    return exit.status;
                }
                (None, Some(signal)) => {
                    say!("the command is left running, as process {}", child.pid);
                    self.fatal_signal = Some(signal);
                    return 128 + signal as u8;
                }
                (None, None) if !std::mem::replace(&mut has_said, true) => {
                    say!("the recording is over; waiting for the command to end");
                }
                (None, None) => _ = wait_for(&[self.signals.as_fd()], FLUSH_EVERY),
            }
        }
    }

    /// Dies of the signal that the recorder received, if that ended the command. A shell stops its
    /// loop or script after Ctrl-C only if its child died of SIGINT, and not if that exited with 130.
    pub fn close(self) {
        let fatal_signal = self.fatal_signal;
        drop(self);
        if let Some(signal) = fatal_signal {
            signals::die_of(signal);
        }
    }

    /// Runs another program to its end, and passes signals on to it as to the command.
    pub fn hand_over(&mut self, command: Command) -> Result<()> {
        let child = self.child.insert(Child::launch(command, self.inherited)?);
        while child.exit().is_none() {
            wait_for(&[self.signals.as_fd()], FLUSH_EVERY);
            let signals = std::iter::from_fn(|| self.signals.take());
            signals
                .filter(|signal| signal.is_meant_for(child.pid))
                .for_each(|signal| child.signal(signal.number));
        }
        Ok(())
    }

    fn record_all(&mut self) -> Result<Option<Output>> {
        let options = self.options;
        let (mut sink, writer) = sink::create(options)?;
        let mut how = describe(options);
        let Sources { all: mut sources, has_perf: is_followed } =
            sources::choose(options, &mut how)?;
        let mut recording = Recording::start(writer, &how)?;
        recording.brief_processes = options.series.is_none().then(Vec::new);
        sources.iter_mut().try_for_each(|source| source.start(&mut recording))?;
        recording.flush().with_context(|| options.output.display().to_string())?;
        if !options.quiet {
            say!("{}", announcement(&how, options));
            how.notes.iter().for_each(|note| say!("{note}"));
        }
        self.advise(&mut recording)?;
        self.launch(&mut sources, &mut recording, is_followed)?;
        sink.publish()?;
        self.inherited.raise_priority();

        let rest = || {
            self.follow(&mut sources, &mut recording, &mut *sink)?;
            let mut earlier = [0; 2];
            for _ in 1..options.runs {
                let exit = self.child.as_mut().and_then(Child::exit);
                let Some(exit) =
                    exit.filter(|exit| exit.status == 0 && self.asked_to_end.is_none())
                else {
                    break;
                };
                earlier = [earlier[0] + exit.user_ns, earlier[1] + exit.system_ns];
                sources.iter_mut().try_for_each(|source| source.drain(&mut recording))?;
                self.note_exit(&mut recording, is_followed, None)?;
                self.launch(&mut sources, &mut recording, is_followed)?;
                self.follow(&mut sources, &mut recording, &mut *sink)?;
            }
            sources.into_iter().try_for_each(|mut source| source.finish(&mut recording))?;
            self.note_exit(&mut recording, is_followed, Some(earlier))?;
            recording.finish(|| {
                self.status.show(|| " syscap: finding names; Ctrl-C goes on without them ".into());
                let before = self.end_requests;
                self.take_signals();
                self.end_requests == before
            })
        };
        rest().with_context(|| format!("the recording stopped early; {}", sink.what_is_saved()))?;
        sink.finish()
    }

    /// Says what runtimes that are attached to would need.
    fn advise(&self, recording: &mut Recording) -> Result<()> {
        let Target::Processes(pids) = &self.options.target else { return Ok(()) };
        for &pid in pids {
            let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            let runtime = Runtime::named(crate::symbols::library_name(&program.to_string_lossy()));
            if let Some(advice) =
                runtime.filter(|_| !recording.lists_its_code(pid)).map(Runtime::advice)
            {
                if !self.options.quiet {
                    say!("{advice}");
                }
                recording.warn(advice)?;
            }
        }
        Ok(())
    }

    fn launch(
        &mut self,
        sources: &mut [Box<dyn Source>],
        recording: &mut Recording,
        is_followed: bool,
    ) -> Result<()> {
        let Some(program) = self.options.command.first() else { return Ok(()) };
        // The unwinder inside a program cannot pass generated code, so there it would only cut stacks.
        let switches_on = self.options.names_scripts
            && self.options.sampling.is_some()
            && is_followed
            && self.options.heap_interval.is_none();
        let build = if switches_on { Launch::with_runtime_options } else { Launch::plain };
        let Launch { mut command, writes_map, note } =
            build(&self.options.command, &self.options.environment);
        if let Some(note) = note {
            if !self.options.quiet && self.child.is_none() {
                say!("{note}");
            }
            recording.warn(note)?;
        }
        recording.removes_maps |= writes_map;
        self.removes_map_since = writes_map.then_some(recording.wall_start);
        sources.iter_mut().try_for_each(|source| source.prepare(&mut command))?;
        let before = now();
        if self.options.runs > 1 {
            extension::Run {}.write(&mut recording.writer, Stamp::new(before, Pid::NONE))?;
        }
        let pid = self.child.insert(Child::launch(command, self.inherited)?).pid;
        recording.processes.expect(pid, command_words(self.options));
        if !is_followed {
            let name = crate::symbols::library_name(&program.to_string_lossy()).to_owned();
            recording.processes.await_agent(pid, name.clone());
            recording.processes.exec(&mut recording.writer, Stamp::new(before, pid), name)?;
        }
        Ok(())
    }

    fn follow(
        &mut self,
        sources: &mut [Box<dyn Source>],
        recording: &mut Recording,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let started = Instant::now();
        let deadline = self.options.duration.and_then(|duration| started.checked_add(duration));
        let (mut next_flush, mut next_watch) = (started + FLUSH_EVERY, started);
        loop {
            let until = deadline.map_or(next_flush, |deadline| deadline.min(next_flush));
            let patience = until.saturating_duration_since(Instant::now());
            let mut patience =
                sources.iter().filter_map(|source| source.patience()).fold(patience, Duration::min);
            if recording.processes.awaits_arguments() {
                patience = patience.min(Duration::from_millis(1));
            } else if matches!(self.options.target, Target::Processes(_)) {
                patience = patience.min(WATCH_EVERY);
            }
            patience = patience.min(recording.processes.release_timeout().unwrap_or(patience));
            let mut wakeups: Vec<_> = sources.iter().flat_map(|source| source.wakeups()).collect();
            wakeups.push(self.signals.as_fd());
            wait_for(&wakeups, patience);

            let before_drain = now();
            sources.iter_mut().try_for_each(|source| source.drain(recording))?;
            recording.settle()?;
            let was_signalled = self.take_signals();
            let now = Instant::now();
            let mut is_over = self.is_interrupted
                || deadline.is_some_and(|deadline| now >= deadline)
                || (was_signalled
                    && self.child.as_mut().is_some_and(|child| child.exit().is_some()));
            if let Target::Processes(pids) = &self.options.target
                && now >= next_watch
            {
                next_watch = now + WATCH_EVERY;
                is_over |= !pids.iter().any(|&pid| procfs::is_running(pid));
            }
            if is_over {
                return Ok(());
            }
            if std::mem::take(&mut self.is_asked_to_save) {
                sink.ask_to_save();
            }
            if sink.is_due(std::mem::take(&mut recording.longest_mark)) {
                sources.iter_mut().try_for_each(|source| source.end_piece(recording))?;
                recording.next_piece(sink.next_piece()?, before_drain)?;
                sources.iter_mut().try_for_each(|source| source.begin_piece(recording))?;
                sink.publish()?;
            }
            if now >= next_flush {
                next_flush = now + FLUSH_EVERY;
                sources.iter_mut().try_for_each(|source| source.flush(recording))?;
                recording.flush()?;
                sink.flushed(recording.complete_pieces()?)?;
                let is_ending = self.asked_to_end.is_some_and(|at| at.elapsed() < REPEAT.end);
                self.status.show(|| progress(started, recording, sink.size(), is_ending));
            }
        }
    }

    /// Passes signals on to the command, and notes when to stop without it. Returns whether any came.
    fn take_signals(&mut self) -> bool {
        let mut any = false;
        while let Some(signal) = self.signals.take() {
            any = true;
            if signal.number == libc::SIGUSR1
                && matches!(self.options.series, Some(Series::Last { .. }))
            {
                self.is_asked_to_save = true;
                continue;
            }
            if let Some(child) = self.child.as_ref().filter(|child| signal.is_meant_for(child.pid))
            {
                child.signal(signal.number);
            }
            if signal.number == libc::SIGTSTP {
                self.status.clear();
                self.signals.suspend();
            } else if signal.asks_to_end() {
                self.note_end_request(signal);
            }
        }
        any
    }

    fn note_end_request(&mut self, signal: Signal) {
        self.received.insert(signal.number);
        let has_command = self.child.as_mut().is_some_and(|child| child.exit().is_none());
        if has_command && signal.is_routine() {
            return;
        }
        self.end_requests += 1;
        let earlier = self.asked_to_end.replace(Instant::now());
        if self.child.is_none() || earlier.is_some_and(|at| REPEAT.contains(&at.elapsed())) {
            self.is_interrupted = true;
            // A command that outlives typed keys, as a REPL does, still needs the terminal.
            self.given_up = (!signal.was_typed).then_some(signal.number);
        }
    }

    /// `earlier` is the user and system time of earlier runs, and is given after the last.
    fn note_exit(
        &mut self,
        recording: &mut Recording,
        is_followed: bool,
        earlier: Option<[u64; 2]>,
    ) -> Result<()> {
        let child = self.child.as_mut().filter(|_| self.options.target == Target::Command);
        let Some((pid, Some(exit))) = child.map(|child| (child.pid, child.exit())) else {
            return Ok(());
        };
        // Each count misses something: perf's the end of each exit, this one children left unwaited.
        if let Some([user, system]) = earlier.filter(|_| self.options.series.is_none()) {
            let (by_perf, all) =
                (recording.end.cpu_ns, user + system + exit.user_ns + exit.system_ns);
            recording.share_exits(all.saturating_sub(by_perf.unwrap_or(all)))?;
            recording.end.cpu_ns = by_perf.max(Some(all));
            recording.end.system_ns = Some(system + exit.system_ns);
        }
        recording.end.exit_status = Some(exit.status);
        if !is_followed {
            let stamp = Stamp::new(now(), pid);
            recording.processes.exit(&mut recording.writer, stamp)?;
        }
        Ok(())
    }
}
