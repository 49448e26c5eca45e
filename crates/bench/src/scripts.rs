//! Compares the cost of Python's script frames with py-spy's.
//!
//! A plain and a profiled run take turns on one core, as in [`paired`](crate::paired). They are started
//! without that module's gate, since syscap samples an interpreter differently if it is the command itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

const PYTHON: &str =
    "/usr/bin/python3 $CRATES/bench/programs/timed.py $CRATES/cli/tests/fixtures/workload.py 30";
/// How long a profiler is given to attach.
const ATTACH_TIME: Duration = Duration::from_millis(500);

/// The title and the command of each way to record. One with `PID` in it attaches.
const PROFILERS: [(&str, &str); 7] = [
    ("syscap, launched, 1,000 Hz", "syscap record -qf --"),
    ("py-spy, launched, 1,000 Hz", "py-spy record -r 1000 -o spy.svg --"),
    ("syscap, started by a wrapper", "syscap record -qf -- env"),
    ("syscap, attached", "syscap record -qf -p PID"),
    ("py-spy, attached, 100 Hz", "py-spy record -r 100 -o spy.svg -p PID"),
    ("py-spy, attached, 100 Hz, `--native`", "py-spy record -r 100 --native -o spy.svg -p PID"),
    ("syscap, attached, `-F 1000`", "syscap record -qf -F 1000 -p PID"),
];

pub fn cost(dir: &WorkDir) -> Result<()> {
    header(&["Recording", "Extra CPU time, %", "Extra wall time, %", "Walks that succeed, %"]);
    for (title, profiler) in PROFILERS {
        let is_syscap = profiler.starts_with("syscap");
        let [cpu, wall, successes] = repeat(|| {
            let [cpu, wall] = extra_percent(dir, profiler)?;
            Ok([cpu, wall, if is_syscap { 100.0 * successful_walks(dir)? } else { f64::NAN }])
        })?;
        let successes = if is_syscap { successes.with_range(2) } else { String::new() };
        row(title, [cpu.with_range(1), wall.with_range(1), successes]);
    }
    Ok(())
}

/// The extra CPU time, and that together with the time for which the profiler kept the workload stopped.
fn extra_percent(dir: &WorkDir, profiler: &str) -> Result<[f64; 2]> {
    let profiler = format!("taskset -c 0 {profiler}");
    let attaches = profiler.contains("PID");
    let mut plain = Workload::start(dir, "")?;
    let mut profiled = Workload::start(dir, if attaches { "" } else { &profiler })?;
    let attach = || dir.start(&profiler.replace("PID", &profiled.child.id().to_string()));
    let attached = attaches.then(attach).transpose()?;
    std::thread::sleep(ATTACH_TIME);
    for workload in [&mut plain, &mut profiled] {
        workload.child.stdin.take().context("the workload has no input")?.write_all(b"\n")?;
    }
    let [plain_cpu, _] = plain.finish()?;
    let [cpu, blocked] = profiled.finish()?;
    attached.map(|mut child| child.wait()).transpose()?;
    Ok([cpu, cpu + blocked].map(|seconds| 100.0 * (seconds / plain_cpu - 1.0)))
}

fn successful_walks(dir: &WorkDir) -> Result<f64> {
    let trust = dir.report_trust()?;
    let count = |cause: &str| -> f64 {
        let flaws = trust["stack_flaws"].as_array().into_iter().flatten();
        flaws
            .filter(|flaw| flaw["cause"] == cause)
            .filter_map(|flaw| flaw["samples"].as_f64())
            .sum()
    };
    let walks = dir.report_figure("samples")?
        - ["script_repeated", "script_not_stopped", "script_in_kernel"]
            .map(count)
            .iter()
            .sum::<f64>();
    Ok(1.0 - count("script_not_read") / walks)
}

struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Workload {
    fn start(dir: &WorkDir, profiler: &str) -> Result<Self> {
        let mut command = dir.shell(&format!("exec {profiler} {PYTHON}"))?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("the workload has no output")?);
        let mut workload = Self { child, output };
        workload.line_after("ready")?;
        Ok(workload)
    }

    /// Skips the profiler's own output, and returns the rest of the line that starts with `prefix`.
    fn line_after(&mut self, prefix: &str) -> Result<String> {
        let mut lines = self.output.by_ref().lines().map_while(Result::ok);
        lines
            .find_map(|line| line.strip_prefix(prefix).map(str::to_owned))
            .context("the workload failed")
    }

    /// Returns the seconds of CPU time and of blocked time.
    fn finish(mut self) -> Result<[f64; 2]> {
        let line = self.line_after("times ")?;
        let (cpu, blocked) = line.split_once(' ').context("the workload printed no times")?;
        self.child.wait()?;
        Ok([cpu.parse()?, blocked.parse()?])
    }
}
