//! `syscap record`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use syscap_format::Pid;

use super::{DEFAULT_CAPTURE, values};
use crate::capture::Output;
use crate::profile::{Filter, Metric, Profile, Selection};
use crate::record::perf::{Access, Event, Sampling, Unwind};
use crate::record::{self, LaunchError, Options, Sampler, Series, Session, Target};
use crate::report::{self, Screen};
use crate::text::{self, say};

/// The exit status after a failure of the recorder's own, as `env` and `timeout` have it.
pub const FAILED: u8 = 125;

const MOST_LABELS: usize = 32;

/// Record a command, running processes or the whole system
#[derive(clap::Args)]
#[command(after_help = "Exits with the command's status; with 125 if the recorder fails, 126 if \
                        the command cannot run, and 127 if it is not found.")]
pub struct Record {
    /// The capture to write; one that is there is kept as FILE.old. A name in .zst or .gz
    /// compresses it
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CAPTURE)]
    output: PathBuf,

    /// Record these running processes, and what they start from now on
    #[arg(short, long, value_parser = values::pid, value_delimiter = ',', num_args = 1..)]
    pid: Vec<Pid>,

    /// Record the whole system
    #[arg(short, long, conflicts_with = "pid")]
    all: bool,

    /// Record a control group with those below it, such as nginx.service or /user.slice
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["pid", "all", "waits", "heap", "memprof", "repeat"])]
    cgroup: Option<PathBuf>,

    /// Samples for each second of CPU time. It is moved by up to 3%, to stay out of step with periodic work
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    rate: u64,

    /// Stop recording after this long, such as 10s. A command runs on, and is waited for
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,

    /// Also record where threads wait, and why
    #[arg(long)]
    waits: bool,

    /// Also record where the command allocates memory
    #[arg(long, value_enum, value_name = "WHICH", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "sampled", conflicts_with_all = ["pid", "all"])]
    heap: Option<Heap>,

    /// Run the command this many times, so that `syscap diff` can tell a change from noise
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    #[arg(conflicts_with_all = ["pid", "all", "duration", "use_trace_fd", "gjs", "gtk"])]
    repeat: u32,

    /// Show the capture in a browser afterwards, as `syscap view` does
    #[arg(long)]
    open: bool,

    /// What to sample on
    #[arg(long, value_enum, default_value_t = Event::CpuClock)]
    event: Event,

    /// For an event other than cpu-clock, how many of it pass between samples [default: to suit -F]
    #[arg(long, value_name = "COUNT", conflicts_with = "rate")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    period: Option<u64>,

    /// How to take samples
    #[arg(long, value_enum, default_value_t = Sampler::Auto)]
    sampler: Sampler,

    /// How to find the callers
    #[arg(long, value_enum, default_value_t = Unwind::Auto)]
    unwind: Unwind,

    /// Cut stacks that go deeper than the kernel copies, rather than infer their outer callers
    #[arg(long, visible_alias = "no-watchpoints")]
    no_inferred_callers: bool,

    /// Launch node, java and python as they are, without the options that name their functions
    #[arg(long)]
    no_runtime_options: bool,

    /// Do not keep a file that has the output's name
    #[arg(short, long)]
    force: bool,

    /// Set a variable in the command's environment
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(OsString, OsString)>,

    /// Record no counters about the machine
    #[arg(long)]
    no_counters: bool,

    /// Begin a new capture this often, such as 60s, in the folder that -o names
    #[arg(long, value_name = "TIME", value_parser = values::span, help_heading = "Always on")]
    #[arg(requires = "output", conflicts_with_all = ["heap", "memprof", "repeat"])]
    rotate: Option<Duration>,

    /// Remove the oldest of those captures to stay below this size, such as 2GB
    #[arg(long, value_name = "SIZE", value_parser = values::size, requires = "rotate", help_heading = "Always on")]
    keep: Option<u64>,

    /// Keep only this much of the past, such as 30s, and save it at the end and on SIGUSR1
    #[arg(long, value_name = "TIME", value_parser = values::span, help_heading = "Always on")]
    #[arg(conflicts_with_all = ["rotate", "heap", "memprof", "repeat"])]
    last: Option<Duration>,

    /// Also save it when a mark is longer than this, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "last", help_heading = "Always on")]
    save_slower_than: Option<Duration>,

    /// Tag the capture, such as release=1.2
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label, help_heading = "Always on")]
    label: Vec<(String, String)>,

    /// The same as --sampler none
    #[arg(long, conflicts_with = "sampler", help_heading = "As in sysprof-cli")]
    no_perf: bool,

    /// The same as --heap=all
    #[arg(long, conflicts_with_all = ["heap", "pid", "all"], help_heading = "As in sysprof-cli")]
    memprof: bool,

    /// Add the capture that the command writes to SYSPROF_TRACE_FD
    #[arg(long, help_heading = "As in sysprof-cli")]
    use_trace_fd: bool,

    /// Switch on the profiler of GJS, and add its capture
    #[arg(long, help_heading = "As in sysprof-cli")]
    gjs: bool,

    /// Add the capture that GTK 3 writes to GTK_TRACE_FD. GTK 4 needs no flag
    #[arg(long, help_heading = "As in sysprof-cli")]
    gtk: bool,

    /// Accepted as perf's habit; stacks are always recorded
    #[arg(short = 'g', hide = true)]
    _call_graph: bool,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    /// The command and its arguments. With -p, -a or --cgroup, recording lasts while it runs
    #[arg(trailing_var_arg = true, required_unless_present_any = ["pid", "all", "cgroup"])]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Heap {
    /// One allocation for each 128 KiB on average, which is cheap enough to leave on
    Sampled,
    /// Every allocation. The command waits for the recorder rather than lose one
    All,
}

impl Heap {
    fn interval(self) -> u64 {
        match self {
            Self::Sampled => 128 << 10,
            Self::All => 0,
        }
    }
}

impl Record {
    /// Returns the exit status.
    pub fn run(self) -> u8 {
        let opens = self.open;
        self.options()
            .and_then(|options| record(&options, opens))
            .unwrap_or_else(|error| report_failure(&error))
    }

    fn options(self) -> Result<Options> {
        let Self { output, duration, event, sampler, unwind, quiet, command, .. } = self;
        let process = |id: &Pid| {
            record::process_of(id.0).with_context(|| format!("there is no process {id}"))
        };
        let mut pids = self.pid.iter().map(process).collect::<Result<Vec<_>>>()?;
        pids.sort_unstable();
        pids.dedup();
        let target = match self.cgroup {
            Some(name) => Target::Cgroup(record::cgroup::find(&name)?),
            None if self.all => Target::System,
            None if pids.is_empty() => Target::Command,
            None => Target::Processes(pids),
        };
        let rotate = self.rotate.map(|every| Series::Rotate { every, keep: self.keep });
        let last = self.last.map(|span| Series::Last { span, slower_than: self.save_slower_than });
        ensure!(
            self.save_slower_than.is_none() || !command.is_empty(),
            "--save-slower-than needs a command to run, since only that can send marks"
        );
        ensure!(self.label.len() <= MOST_LABELS, "a capture takes at most {MOST_LABELS} labels");

        ensure!(
            !(event.is_cpu_time() && self.period.is_some()),
            "--period is for other events; CPU time takes -F"
        );
        let rate = self.rate.min(Access::highest_rate());
        if rate < self.rate && !quiet {
            say!("sampling at {rate} Hz, the most that the kernel allows");
        }
        let period = self.period.unwrap_or(event.period_for(rate));
        let sampling = (self.sampler != Sampler::None && !self.no_perf).then_some(Sampling {
            event,
            period,
            unwind,
            infers_callers: !self.no_inferred_callers,
        });
        let traces = [
            (self.use_trace_fd, "SYSPROF_TRACE_FD"),
            (self.gjs, "GJS_TRACE_FD"),
            (self.gtk, "GTK_TRACE_FD"),
        ];
        let trace_variables: Vec<_> =
            traces.into_iter().filter_map(|(is_on, name)| is_on.then_some(name)).collect();
        let gjs = self.gjs.then(|| ("GJS_ENABLE_PROFILER".into(), "1".into()));
        let environment: Vec<_> = gjs.into_iter().chain(self.env).collect();
        let needs_command = !(trace_variables.is_empty() && environment.is_empty());
        ensure!(
            !(needs_command && command.is_empty()),
            "-e, --use-trace-fd, --gjs and --gtk need a command to run"
        );
        let (keeps_old, counters) = (!self.force, !self.no_counters);
        Ok(Options {
            target,
            command,
            environment,
            trace_variables,
            output,
            series: rotate.or(last),
            labels: self.label.into_iter().collect(),
            keeps_old,
            counters,
            duration,
            sampling,
            sampler,
            runs: self.repeat,
            names_scripts: !self.no_runtime_options,
            waits: self.waits,
            heap_interval: self.heap.or(self.memprof.then_some(Heap::All)).map(Heap::interval),
            quiet,
        })
    }
}

fn record(options: &Options, opens: bool) -> Result<u8> {
    let mut session = Session::new(options)?;
    let recorded = session
        .record()
        .and_then(|output| if options.quiet { Ok(()) } else { summarise(output, options) });
    // Said at once, though the command is left to finish.
    let failure = recorded.err().map(|error| report_failure(&error));
    let status = session.wait();
    if opens && failure.is_none() {
        let mut view = std::process::Command::new(std::env::current_exe()?);
        view.args(["view", "--"]).arg(&options.output).stdout(std::io::stderr());
        session.hand_over(view)?;
    }
    if failure.is_none() {
        session.close();
    }
    Ok(failure.unwrap_or(status))
}

fn report_failure(error: &anyhow::Error) -> u8 {
    say!("{error:#}");
    error.downcast_ref().map_or(FAILED, LaunchError::exit_status)
}

/// The top of a report, and the command for the rest.
fn summarise(output: Option<Output>, options: &Options) -> Result<()> {
    let Some(output) = output else {
        say!("next, run: syscap report {}", text::shell_word(&options.output.to_string_lossy()));
        return Ok(());
    };
    let (path, size) = (output.path.clone(), output.size());
    let Some(capture) = output.read_back() else { return Ok(()) };
    let (profile, filter) = (Profile::load_sums(&capture, &Default::default())?, Filter::default());
    let asked =
        options.heap_interval.map(|_| Metric::Peak).or(options.waits.then_some(Metric::Wait));
    let selection = Selection::new(&profile, asked, &filter)?;
    let mut summary = b"\n".to_vec();
    report::summarise(&mut summary, &selection, Screen::of(std::io::stderr()).width)?;
    // The command's status matters more than a summary that no one reads.
    let _ = anstream::stderr().write_all(&summary);
    let name = path.to_string_lossy();
    let argument = if path == Path::new(DEFAULT_CAPTURE) {
        String::new()
    } else {
        format!(" {}", text::shell_word(&name))
    };
    let has_only_marks = selection.samples == 0 && !profile.events.marks.is_empty();
    let view = match asked {
        Some(metric) => format!(" --metric {}", metric.name()),
        None => if has_only_marks { " --view marks" } else { "" }.into(),
    };
    say!("wrote {name} ({}); next, run: syscap report{argument}{view}", text::bytes(size));
    std::mem::forget(profile);
    Ok(())
}
