//! Compares the cost of heap profiling with heaptrack's.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

/// The number of rounds follows this command.
const PYTHON: &str =
    "env PYTHONMALLOC=malloc /usr/bin/python3 $CRATES/cli/tests/fixtures/workload.py";
const REPORT: &str = "syscap report --metric allocated heap.out";

fn build(dir: &WorkDir) -> Result<String> {
    dir.output("gcc -O2 -g -pthread $CRATES/bench/programs/allocate.c -o allocate")
}

pub fn cost(dir: &WorkDir) -> Result<()> {
    build(dir)?;
    header(&["Workload", "Profiler", "Time added, ms", "File, MB", "Report, ms"]);
    let workloads = [
        ("One thread", "./allocate 5000000 1"),
        ("Two threads", "./allocate 5000000 2"),
        ("Python", &format!("{PYTHON} 2")),
    ];
    for (name, workload) in workloads {
        // heaptrack does not follow `exec`, so `env` must come before the profiler.
        let (before, program) =
            workload.split_at(workload.find('/').map_or(0, |at| if at > 1 { at } else { 0 }));
        let mut profilers = vec![
            ("`--heap=all`", "syscap record -qf --heap=all -o heap.out", REPORT),
            ("heaptrack", "heaptrack -o heap.out", "heaptrack_print heap.out.*"),
        ];
        if name == "Python" {
            let record = "syscap record -qf --heap=all --no-script-sampling -o heap.out";
            profilers.insert(1, ("`--heap=all --no-script-sampling`", record, REPORT));
        }
        for (profiler, record, report) in profilers {
            let [added, size, report] = repeat(|| {
                dir.output("rm -f heap.out*")?;
                let added =
                    dir.seconds(&format!("{before}{record} {program}"))? - dir.seconds(workload)?;
                let size: f64 = dir.output("cat heap.out* | wc -c")?.trim().parse()?;
                Ok([1e3 * added, size / 1e6, 1e3 * dir.seconds(report)?])
            })?;
            row(
                name,
                [
                    profiler.into(),
                    added.with_range(0),
                    format!("{:.1}", size.median()),
                    report.with_range(0),
                ],
            );
        }
    }
    Ok(())
}

/// Measures allocations whose stacks have little in common with the one before, which is the worst case for
/// the incremental unwinder.
pub fn branching(dir: &WorkDir) -> Result<()> {
    dir.output("gcc -O2 -g $CRATES/bench/programs/allocate_branching.c -o allocate_branching")?;
    let seconds = |profiler: &str| {
        dir.output("rm -f heap.out*")?;
        dir.seconds(&format!("{profiler} ./allocate_branching 5000000"))
    };
    let [syscap, heaptrack, ratio] = repeat(|| {
        let plain = seconds("")?;
        let syscap = seconds("syscap record -qf --heap=all -o heap.out")? - plain;
        let heaptrack = seconds("heaptrack -o heap.out")? - plain;
        Ok([1e3 * syscap, 1e3 * heaptrack, syscap / heaptrack])
    })?;
    header(&["Time added, ms", "`--heap=all`", "heaptrack", "Ratio"]);
    let cells = [syscap.with_range(0), heaptrack.with_range(0), ratio.with_range(2)];
    row("256 stacks, 15 calls deep", cells);
    Ok(())
}

pub fn sampled(dir: &WorkDir) -> Result<()> {
    let [slowdown] = repeat(|| {
        Ok([crate::sampling::extra_percent(
            dir,
            "syscap record -qf --heap --",
            &format!("{PYTHON} 15"),
        )?])
    })?;
    header(&["Extra CPU time, %", "`--heap`"]);
    row("Python", [slowdown.with_range(1)]);
    Ok(())
}

/// Measures memory use on large heap recordings. Each runs once, since it is slow and varies
/// little.
pub fn size(dir: &WorkDir) -> Result<()> {
    build(dir)?;
    header(&["Allocations", "Recorder, MB", "Report, MB", "Report, ms"]);
    for millions in [5, 50] {
        let peak = |command: &str| dir.usage(command).map(|(_, usage)| usage);
        let recorder =
            peak(&format!("syscap record -qf --heap=all ./allocate {millions}000000 1"))?;
        let report = peak("syscap report --metric peak")?;
        let figures = [recorder.peak_megabytes, report.peak_megabytes, 1e3 * report.cpu_seconds];
        row(&format!("{millions} million"), figures.map(|figure| format!("{figure:.0}")));
    }
    Ok(())
}
