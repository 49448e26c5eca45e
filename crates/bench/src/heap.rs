//! Following allocations, beside heaptrack.

use anyhow::Result;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;

const PYTHON: &str =
    "env PYTHONMALLOC=malloc /usr/bin/python3 $CRATES/cli/tests/fixtures/workload.py 15";

fn build(lab: &Lab) -> Result<String> {
    lab.output("gcc -O2 -g -pthread $CRATES/bench/programs/allocate.c -o allocate")
}

pub fn cost(lab: &Lab) -> Result<()> {
    build(lab)?;
    titles(&["Workload", "Profiler", "Time added, ms", "File, MB", "Report, ms"]);
    let workloads = [
        ("One thread", "./allocate 5000000 1"),
        ("Two threads", "./allocate 5000000 2"),
        ("Python", PYTHON),
    ];
    for (name, workload) in workloads {
        // heaptrack follows no `exec`, so the variable comes before the profiler.
        let (before, program) =
            workload.split_at(workload.find('/').map_or(0, |at| if at > 1 { at } else { 0 }));
        let profilers = [
            (
                "`--heap=all`",
                "syscap record -qf --heap=all -o heap.out",
                "syscap report --metric allocated heap.out",
            ),
            ("heaptrack", "heaptrack -o heap.out", "heaptrack_print heap.out.*"),
        ];
        for (profiler, record, report) in profilers {
            let [added, size, report] = repeat(|| {
                lab.output("rm -f heap.out*")?;
                let added =
                    lab.seconds(&format!("{before}{record} {program}"))? - lab.seconds(workload)?;
                let size: f64 = lab.output("cat heap.out* | wc -c")?.trim().parse()?;
                Ok([1e3 * added, size / 1e6, 1e3 * lab.seconds(report)?])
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

pub fn sampled(lab: &Lab) -> Result<()> {
    let [slowdown] = repeat(|| {
        Ok([crate::sampling::extra_percent(lab, "syscap record -qf --heap --", PYTHON)?])
    })?;
    titles(&["Extra CPU time, %", "`--heap`"]);
    row("Python", [slowdown.with_range(1)]);
    Ok(())
}

/// Once only, since it takes long and varies little.
pub fn size(lab: &Lab) -> Result<()> {
    build(lab)?;
    titles(&["Allocations", "Recorder, MB", "Report, MB", "Report, ms"]);
    for millions in [5, 50] {
        let peak = |command: &str| lab.usage(command).map(|(_, usage)| usage);
        let recorder =
            peak(&format!("syscap record -qf --heap=all ./allocate {millions}000000 1"))?;
        let report = peak("syscap report --metric peak")?;
        let figures = [recorder.peak_megabytes, report.peak_megabytes, 1e3 * report.cpu_seconds];
        row(&format!("{millions} million"), figures.map(|figure| format!("{figure:.0}")));
    }
    Ok(())
}
