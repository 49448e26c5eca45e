//! Starts workloads on one cue and measures them from inside their profilers.
//!
//! A shared machine's speed drifts by far more than a profiler costs. Two runs that take turns on one
//! core at the same time see the same drift, so their CPU times can be compared.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::lab::{Lab, Usage, usage_at_end};

pub const SUBCOMMAND: &str = "--gate";
/// Workloads that are compared share this CPU.
const SHARED_CPU: usize = 1;

pub struct Run {
    /// The workload's own.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    /// From the profiler's start to its end.
    pub outer_seconds: f64,
    /// What the profiler used, without the workload.
    pub profiler: Usage,
}

/// Runs `workload` once under each of the `profilers`, all at once. An empty one runs it plain.
pub fn together<const N: usize>(
    lab: &Lab,
    profilers: [&str; N],
    workload: &str,
) -> Result<[Run; N]> {
    let start = Instant::now();
    let (prefix, pin) = if N > 1 { ("taskset -c 0", "pin") } else { ("", "free") };
    let mut started = Vec::new();
    for (index, profiler) in profilers.iter().enumerate() {
        let socket = lab.path(&format!("gate-{index}"));
        let listener = UnixListener::bind(&socket)?;
        let workload = workload.replace("OUT", &format!("out-{index}"));
        let gate = format!("syscap-bench {SUBCOMMAND} gate-{index} {pin} {workload}");
        let mut child = lab.start(&format!("{prefix} {profiler} {gate}"))?;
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
        let profiler = usage_at_end(&child)?;
        let outer_seconds = start.elapsed().as_secs_f64();
        child.wait()?;
        Ok(Run { cpu_seconds: cpu.parse()?, wall_seconds: wall.parse()?, outer_seconds, profiler })
    });
    runs.collect::<Result<Vec<_>>>()?.try_into().ok().context("a run is missing")
}

/// The side that runs inside a profiler.
pub fn run(arguments: &[String]) -> Result<()> {
    let [socket, pin, program, arguments @ ..] = arguments else { bail!("too few arguments") };
    if pin == "pin" {
        let mut cpus = CpuSet::new();
        cpus.set(SHARED_CPU);
        sched_setaffinity(None, &cpus)?;
    }
    let mut stream = UnixStream::connect(socket)?;
    ensure!(stream.read(&mut [0])? == 1, "no cue came");
    let start = Instant::now();
    // It stays unreaped, so the profiler's usage is its own.
    let usage = usage_at_end(&Command::new(program).args(arguments).spawn()?)?;
    Ok(write!(stream, "{} {}", usage.cpu_seconds, start.elapsed().as_secs_f64())?)
}
