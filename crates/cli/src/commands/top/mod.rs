//! `syscap top`, which shows a profile of the last few seconds while it records.
//!
//! The session runs on the main thread and writes no file. A second thread receives an excerpt of each
//! second, and shows it.

mod keys;
mod terminal;
mod view;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use syscap_profile::{Filter, Frames};
use syscap_record::sources::perf::SampledEvent;
use syscap_record::{ExcerptRequest, Options, Sampler, Segmentation, Session};
use syscap_views::live::Window;
use terminal::SharedTerminal;

use super::record::{report_failure, sampling_at};
use super::target::TargetArgs;
use super::values;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Show the hottest functions of a command, running processes or the whole system, live
#[derive(clap::Args)]
#[command(
    override_usage = "syscap top [OPTIONS] -- COMMAND...\n       syscap top [OPTIONS] -p PID|NAME... | --cgroup GROUP | -a",
    after_help = "Without a terminal, it prints the hottest functions every second. It exits with \
                        the same statuses as `syscap record`."
)]
pub struct TopArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// How far back the figures reach, from 1s to 60s
    #[arg(long, value_name = "TIME", value_parser = window_length, default_value = "5s")]
    window: Duration,

    /// The number of samples per second of CPU time [default: as for `syscap record`]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// Stop after this long, such as 10s. A launched command keeps running, and syscap waits for it to exit
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,

    /// The kinds of frames to show
    #[arg(long, value_name = "KIND", value_parser = crate::choice::choice::<Frames>())]
    #[arg(default_value_t = Frames::Default)]
    frames: Frames,

    /// The command to launch, and its arguments. What it writes to the terminal is shown when the view closes
    #[arg(trailing_var_arg = true, required_unless_present_any = ["pid", "all", "cgroup"])]
    command: Vec<OsString>,
}

fn window_length(text: &str) -> Result<Duration, String> {
    let allowed = REFRESH_INTERVAL..=60 * REFRESH_INTERVAL;
    Some(values::duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("expected a duration from 1s to 60s".into())
}

/// Runs the view, and returns the exit status.
pub fn run(args: TopArgs) -> u8 {
    run_session(args).unwrap_or_else(|error| report_failure(&error))
}

fn run_session(args: TopArgs) -> Result<u8> {
    let terminal = SharedTerminal::open();
    let mut output = terminal.is_open().then(CommandOutput::new).transpose()?;
    let options = Options {
        target: args.target.find()?,
        command: args.command,
        environment: Vec::new(),
        trace_variables: Vec::new(),
        redirections: output
            .as_ref()
            .map(CommandOutput::redirections)
            .transpose()?
            .unwrap_or_default(),
        output: Default::default(),
        segmentation: Some(Segmentation::Discard),
        on_rotate: None,
        labels: Default::default(),
        keeps_old: false,
        counters: false,
        waits_for_children: false,
        duration: args.duration,
        sampling: Some(sampling_at(SampledEvent::CpuClock, args.rate)),
        sampler: Sampler::Auto,
        runs: 1,
        enables_perf_maps: true,
        waits: false,
        heap_interval: None,
    };
    let mut session = Session::new(&options, Box::new(terminal.clone()))?;
    let (reply, excerpts) = mpsc::channel();
    let request = ExcerptRequest { length: REFRESH_INTERVAL, repeats: true, reply };
    session.excerpt_requests().send(request).expect("the session has the receiver");
    let has_command = !options.command.is_empty();
    let show = move || {
        let filter = Filter { frames: args.frames, ..Filter::default() };
        view::run(terminal, &excerpts, &filter, Window::new(args.window), has_command)
    };
    let view = std::thread::Builder::new()
        .name("syscap-top".into())
        .spawn(show)
        .context("cannot start a thread")?;

    let recorded = session.record();
    let shown = view.join().expect("the view catches its panics");
    let failure_status = recorded.and(shown).err().map(|error| report_failure(&error));
    let mut print_output = || output.as_mut().map_or(Ok(()), CommandOutput::print_new);
    // The terminal may have gone, which must not replace the command's exit status.
    let _ = print_output();
    let command_status = session.wait();
    let _ = print_output();
    session.close();
    Ok(failure_status.unwrap_or(command_status))
}

/// Holds what the command would write over the view. Unlike a pipe, a file never blocks the command, and
/// still works if syscap is killed.
struct CommandOutput {
    file: File,
    printed_bytes: u64,
}

impl CommandOutput {
    fn new() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        // The command may truncate the file by opening `/dev/stdout`.
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        Ok(Self { file, printed_bytes: 0 })
    }

    /// Only the streams that are the terminal are redirected.
    fn redirections(&self) -> io::Result<[Option<File>; 3]> {
        Ok([
            io::stdin().is_terminal().then(|| File::open("/dev/null")).transpose()?,
            Some(self.file.try_clone()?),
            io::stderr().is_terminal().then(|| self.file.try_clone()).transpose()?,
        ])
    }

    fn print_new(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        let end = self.file.metadata()?.len();
        while self.printed_bytes < end
            && let len @ 1.. = self.file.read_at(&mut buffer, self.printed_bytes)?
        {
            io::Write::write_all(&mut io::stdout(), &buffer[..len])?;
            self.printed_bytes += len as u64;
        }
        io::Write::flush(&mut io::stdout())
    }
}
