//! Starts several runs of a workload at the same instant, and measures each inside its profiler.
//!
//! A shared machine's speed drifts by far more than a profiler costs. Two runs that take turns on
//! one core at the same time see the same drift, so their CPU times can be compared.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::work_dir::{Usage, WorkDir, wait_for_usage};

pub const SUBCOMMAND: &str = "--gate";
/// Workloads that are compared share this CPU.
const SHARED_CPU: usize = 1;

pub struct Run {
    /// The CPU time of the workload alone.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    /// The wall time from the profiler's start to its exit.
    pub outer_seconds: f64,
    /// The profiler's resource usage, without the workload's.
    pub profiler: Usage,
}

/// Runs `workload` once under each of the `profilers`, all at once. An empty string runs the
/// workload without a profiler.
pub fn run_together<const N: usize>(
    dir: &WorkDir,
    profilers: [&str; N],
    workload: &str,
) -> Result<[Run; N]> {
    let start = Instant::now();
    let (prefix, pin) = if N > 1 { ("taskset -c 0", "pin") } else { ("", "free") };
    let mut started = Vec::new();
    for (index, profiler) in profilers.iter().enumerate() {
        let socket = dir.path(&format!("gate-{index}"));
        let listener = UnixListener::bind(&socket)?;
        let workload = workload.replace("OUT", &format!("out-{index}"));
        let gate = format!("syscap-bench {SUBCOMMAND} gate-{index} {pin} {workload}");
        let mut child = dir.start(&format!("{prefix} {profiler} {gate}"))?;
        listener.set_nonblocking(true)?;
        let stream = loop {
            match listener.accept() {
                Ok((stream, _)) => break stream,
                Err(_) if child.try_wait()?.is_some() => bail!("{profiler} did not start"),
                Err(_) => std::thread::sleep(Duration::from_micros(200)),
            }
        };
        std::fs::remove_file(socket)?;
        started.push((child, stream));
    }
    for (_, stream) in &mut started {
        stream.write_all(b"!")?;
    }
    let runs = started.into_iter().map(|(mut child, mut stream)| {
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (cpu, wall) = answer.split_once(' ').with_context(|| format!("{workload} failed"))?;
        let profiler = wait_for_usage(&child)?;
        let outer_seconds = start.elapsed().as_secs_f64();
        child.wait()?;
        Ok(Run { cpu_seconds: cpu.parse()?, wall_seconds: wall.parse()?, outer_seconds, profiler })
    });
    runs.collect::<Result<Vec<_>>>()?.try_into().ok().context("a run is missing")
}

/// Runs inside a profiler: waits for the start signal, runs the workload, and reports its times.
pub fn run(arguments: &[String]) -> Result<()> {
    let [socket, pin, program, arguments @ ..] = arguments else { bail!("too few arguments") };
    if pin == "pin" {
        let mut cpus = CpuSet::new();
        cpus.set(SHARED_CPU);
        sched_setaffinity(None, &cpus)?;
    }
    let mut stream = UnixStream::connect(socket)?;
    ensure!(stream.read(&mut [0])? == 1, "the start signal did not arrive");
    let start = Instant::now();
    // The workload is not reaped, so that its usage is not added to the profiler's.
    let usage = wait_for_usage(&Command::new(program).args(arguments).spawn()?)?;
    Ok(write!(stream, "{} {}", usage.cpu_seconds, start.elapsed().as_secs_f64())?)
}
