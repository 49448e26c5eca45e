//! The options of `syscap record`, and their translation into the recorder's [`Options`].

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use syscap_record::sources::perf::{PerfAccess, SampledEvent, Sampling, Unwind};
use syscap_record::{Options, Sampler, Segmentation};

use crate::commands::target::TargetArgs;
use crate::commands::{DEFAULT_CAPTURE, values};

const MAX_LABELS: usize = 32;
const DEFAULT_RATE: u64 = 1000;
/// A stop costs an interpreter several times as much as a sample.
const DEFAULT_STOP_RATE: u64 = 100;
const MAX_STOP_RATE: u64 = 1000;

const CONTINUOUS_HEADING: &str = "Continuous recording";
const SYSPROF_HEADING: &str = "Compatibility with sysprof-cli";

/// Profile a command, running processes or the whole system, and write a capture file
#[derive(clap::Args)]
#[command(after_help = "Exits with the command's status; with 125 if the recorder fails, 126 if \
                        the command cannot run, and 127 if it is not found.")]
pub struct RecordArgs {
    /// The capture file to write. An existing file is kept as FILE.old. A name that ends in .zst or
    /// .gz turns on compression
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CAPTURE)]
    output: PathBuf,

    #[command(flatten)]
    target: TargetArgs,

    /// The number of samples per second of CPU time. The rate is shifted by up to 3%, so that
    /// sampling does not run in lockstep with periodic work [default: 1000, and 100 for the stops of an
    /// interpreter that is attached or started by another program]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// Stop recording after this long, such as 10s. A launched command keeps running, and syscap
    /// waits for it to exit
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,

    /// Go on recording after the command exits, until its descendants have exited too, as for a daemon
    #[arg(long, conflicts_with_all = ["pid", "all", "cgroup", "repeat"])]
    wait_for_children: bool,

    /// Also record where threads wait, and why
    #[arg(long, conflicts_with = "cgroup")]
    waits: bool,

    /// Also record where the command allocates memory
    #[arg(long, value_enum, value_name = "WHICH", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "sampled")]
    heap: Option<HeapMode>,

    /// Run the command this many times, so that `syscap diff` can tell a change from noise
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    #[arg(conflicts_with_all = ["pid", "all", "cgroup", "duration", "use_trace_fd", "gjs", "gtk"])]
    repeat: u32,

    /// Open the capture in a browser afterwards, as `syscap view` does
    #[arg(long)]
    pub open: bool,

    /// The event that triggers samples
    #[arg(long, value_parser = crate::choice::choice::<SampledEvent>(), default_value_t = SampledEvent::CpuClock)]
    event: SampledEvent,

    /// Take one sample per COUNT events. Not for cpu-clock [default: derived from -F]
    #[arg(long, value_name = "COUNT", conflicts_with = "rate")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    period: Option<u64>,

    /// How to take samples
    #[arg(long, value_parser = crate::choice::choice::<Sampler>(), default_value_t = Sampler::Auto)]
    sampler: Sampler,

    /// How to unwind call stacks
    #[arg(long, value_parser = crate::choice::choice::<Unwind>(), default_value_t = Unwind::Auto)]
    unwind: Unwind,

    /// Truncate stacks that are deeper than the part that the kernel copies. By default, syscap
    /// infers their outer callers from the running program
    #[arg(long, visible_alias = "no-watchpoints")]
    no_inferred_callers: bool,

    /// Record Python, Ruby, PHP and Lua like any other program. By default, syscap preloads a library
    /// into such an interpreter, or stops it briefly, to read its script frames
    #[arg(long)]
    no_script_sampling: bool,

    /// Leave node, Deno, Bun, the JVM and .NET alone. By default, syscap adds options or sends
    /// requests that make them report their function names
    #[arg(long)]
    no_runtime_options: bool,

    /// Overwrite an existing output file, instead of keeping it as FILE.old
    #[arg(short, long)]
    force: bool,

    /// Set a variable in the command's environment
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::environment_variable)]
    env: Vec<(OsString, OsString)>,

    /// Do not record system counters, such as CPU and memory use
    #[arg(long)]
    no_counters: bool,

    /// Start a new capture file this often, such as 60s. The files go in the folder that -o names
    #[arg(long, value_name = "TIME", value_parser = values::series_duration)]
    #[arg(help_heading = CONTINUOUS_HEADING)]
    #[arg(requires = "output", conflicts_with = "repeat")]
    rotate: Option<Duration>,

    /// With --rotate, delete the oldest captures to keep their total below this size, such as 2GB
    #[arg(long, value_name = "SIZE", value_parser = values::size, requires = "rotate")]
    #[arg(help_heading = CONTINUOUS_HEADING)]
    keep: Option<u64>,

    /// With --rotate, run this shell command with the path of each finished file as its last argument.
    /// A file is kept, whatever --keep says, until the command has succeeded for it
    #[arg(long, value_name = "COMMAND", requires = "rotate", help_heading = CONTINUOUS_HEADING)]
    on_rotate: Option<OsString>,

    /// Serve live CPU profiles at /debug/pprof/profile?seconds=N, without authentication. A bare port
    /// listens on 127.0.0.1
    #[arg(long, value_name = "HOST:PORT", value_parser = values::listen_address)]
    #[arg(conflicts_with = "no_perf", help_heading = CONTINUOUS_HEADING)]
    pub listen: Option<SocketAddr>,

    /// Act as a flight recorder: keep only the most recent TIME, such as 30s, and save it on
    /// SIGUSR1 and when recording ends
    #[arg(long, value_name = "TIME", value_parser = values::series_duration)]
    #[arg(help_heading = CONTINUOUS_HEADING)]
    #[arg(conflicts_with_all = ["rotate", "repeat"])]
    last: Option<Duration>,

    /// With --last, also save a capture when the program reports a mark that is longer than this,
    /// such as 100ms
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "last")]
    #[arg(help_heading = CONTINUOUS_HEADING)]
    save_slower_than: Option<Duration>,

    /// Attach a label to the capture, such as release=1.2
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::label)]
    #[arg(help_heading = CONTINUOUS_HEADING)]
    label: Vec<(String, String)>,

    /// The same as --sampler none
    #[arg(long, conflicts_with = "sampler", help_heading = SYSPROF_HEADING)]
    no_perf: bool,

    /// The same as --heap=all
    #[arg(long, conflicts_with = "heap", help_heading = SYSPROF_HEADING)]
    memprof: bool,

    /// Pass the command a descriptor in SYSPROF_TRACE_FD, and merge in the capture that it writes
    /// there
    #[arg(long, help_heading = SYSPROF_HEADING)]
    use_trace_fd: bool,

    /// Enable the profiler of GJS (GNOME JavaScript), and merge in its capture
    #[arg(long, help_heading = SYSPROF_HEADING)]
    gjs: bool,

    /// Merge in the capture that GTK 3 writes to GTK_TRACE_FD. GTK 4 needs no flag
    #[arg(long, help_heading = SYSPROF_HEADING)]
    gtk: bool,

    /// Ignored, for users of `perf record -g`. Stacks are always recorded
    #[arg(short = 'g', hide = true)]
    _call_graph: bool,

    /// Print only errors and warnings
    #[arg(short, long)]
    pub quiet: bool,

    /// The command to launch, and its arguments. With -p, -a or --cgroup, recording stops when the
    /// command exits
    #[arg(trailing_var_arg = true, required_unless_present_any = ["pid", "all", "cgroup"])]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum HeapMode {
    /// Record one allocation per 128 KiB allocated, on average. This is cheap enough to leave on
    Sampled,
    /// Record every allocation. If the recorder falls behind, the command waits, so none is lost
    All,
}

impl HeapMode {
    /// The mean number of bytes between recorded allocations, or 0 to record all of them.
    fn interval(self) -> u64 {
        match self {
            Self::Sampled => 128 << 10,
            Self::All => 0,
        }
    }
}

impl RecordArgs {
    /// Checks the combinations that `clap` cannot, and builds the recorder's options.
    pub fn into_options(self) -> Result<Options> {
        let heap = self.heap.or(self.memprof.then_some(HeapMode::All));
        ensure!(
            heap.is_none() || self.target.is_command(),
            "--heap must launch the program, to preload a library into it. For a running program, \
             --event page-faults shows which code touches new memory"
        );
        ensure!(
            heap != Some(HeapMode::All) || self.series().is_none(),
            "--heap=all would repeat every live block in each file of --rotate or --last; use --heap, which samples"
        );
        ensure!(
            self.listen.is_none() || self.sampler != Sampler::None,
            "--listen serves samples, so it cannot be combined with --sampler none"
        );
        let target = self.target.find()?;
        ensure!(
            self.save_slower_than.is_none() || !self.command.is_empty(),
            "--save-slower-than needs a command to run, since only a program that syscap launches \
             can send marks"
        );
        ensure!(self.label.len() <= MAX_LABELS, "a capture takes at most {MAX_LABELS} labels");
        let sampling = self.sampling()?;
        let trace_variables = self.trace_variables();
        let environment = self.environment();
        let needs_command = !trace_variables.is_empty() || !environment.is_empty();
        ensure!(
            !(needs_command && self.command.is_empty()),
            "-e, --use-trace-fd, --gjs and --gtk need a command to run"
        );
        let series = self.series();
        Ok(Options {
            target,
            command: self.command,
            environment,
            trace_variables,
            redirections: Default::default(),
            output: self.output,
            on_rotate: self.on_rotate,
            segmentation: series,
            labels: self.label.into_iter().collect(),
            keeps_old: !self.force,
            counters: !self.no_counters,
            waits_for_children: self.wait_for_children,
            duration: self.duration,
            sampling,
            sampler: self.sampler,
            runs: self.repeat,
            enables_perf_maps: !self.no_runtime_options,
            waits: self.waits,
            heap_interval: heap.map(HeapMode::interval),
        })
    }

    fn series(&self) -> Option<Segmentation> {
        let rotate = self.rotate.map(|every| Segmentation::Rotate { every, keep: self.keep });
        let last = self
            .last
            .map(|span| Segmentation::FlightRecorder { span, slower_than: self.save_slower_than });
        rotate.or(last)
    }

    /// The sampling settings, or `None` if sampling is turned off.
    fn sampling(&self) -> Result<Option<Sampling>> {
        ensure!(
            !(self.event.is_cpu_time() && self.period.is_some()),
            "--period does not apply to CPU time; set the sampling rate with -F"
        );
        let default = sampling_at(self.event, self.rate);
        let is_enabled = self.sampler != Sampler::None && !self.no_perf;
        Ok(is_enabled.then_some(Sampling {
            period: self.period.unwrap_or(default.period),
            unwind: self.unwind,
            infers_callers: !self.no_inferred_callers,
            stop_period: default.stop_period.filter(|_| !self.no_script_sampling),
            ..default
        }))
    }

    /// The environment variables that each pass the command a descriptor for a capture of its own.
    fn trace_variables(&self) -> Vec<&'static str> {
        let variables = [
            (self.use_trace_fd, "SYSPROF_TRACE_FD"),
            (self.gjs, "GJS_TRACE_FD"),
            (self.gtk, "GTK_TRACE_FD"),
        ];
        variables.into_iter().filter_map(|(is_enabled, name)| is_enabled.then_some(name)).collect()
    }

    /// The variables to add to the command's environment.
    fn environment(&self) -> Vec<(OsString, OsString)> {
        let gjs = self.gjs.then(|| ("GJS_ENABLE_PROFILER".into(), "1".into()));
        gjs.into_iter().chain(self.env.iter().cloned()).collect()
    }
}

/// The default settings for sampling `event`, at the rate that the user gave or else at the default one.
pub fn sampling_at(event: SampledEvent, requested_rate: Option<u64>) -> Sampling {
    let requested = requested_rate.unwrap_or(DEFAULT_RATE);
    let rate = requested.min(PerfAccess::max_rate());
    let stop_rate = requested_rate.map_or(DEFAULT_STOP_RATE, |_| rate.min(MAX_STOP_RATE));
    if rate < requested {
        log::info!("sampling at {rate} Hz, the most that the kernel allows");
    }
    Sampling {
        event,
        period: event.period_for_rate(rate),
        unwind: Unwind::Auto,
        infers_callers: true,
        stop_period: Some(SampledEvent::CpuClock.period_for_rate(stop_rate)),
    }
}
