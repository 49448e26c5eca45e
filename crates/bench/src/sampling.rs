//! CPU sampling at 1,000 Hz, beside perf.

use anyhow::Result;

use crate::figures::{repeat, row, titles};
use crate::gate::{Run, together};
use crate::lab::Lab;

pub const SYSCAP: &str = "syscap record -o capture.syscap --";
const SYSCAP_REPORT: &str = "syscap report capture.syscap";
pub const PERF: &str =
    "perf record --no-bpf-event --call-graph dwarf -e cpu-clock -F 1000 -o perf.data --";
const PERF_REPORT: &str = "perf report --no-inline --stdio -i perf.data";

/// Each with its command, in which `OUT` stands for a file to write.
fn workloads(lab: &Lab) -> Result<[(&'static str, String); 4]> {
    lab.output("gcc -O2 -fomit-frame-pointer $CRATES/bench/programs/deep.c -o deep")?;
    let rustc = format!("{}/bin/rustc", lab.output("rustc --print sysroot")?.trim());
    Ok([
        ("Deep C", "./deep".into()),
        ("Python", "/usr/bin/python3 $CRATES/cli/tests/fixtures/workload.py 15".into()),
        ("g++", "g++ -O2 -c $CRATES/cli/tests/fixtures/workload.cpp -o OUT".into()),
        (
            "rustc",
            format!("{rustc} -O --edition 2024 --crate-type lib $CRATES/format/src/lib.rs -o OUT"),
        ),
    ])
}

/// How much more CPU time the workload takes than a plain run beside it.
pub fn slowdown(lab: &Lab) -> Result<()> {
    titles(&["Extra CPU time, %", "plain", "syscap", "perf"]);
    lab.output("gcc -O2 -fomit-frame-pointer $CRATES/bench/programs/deep_copy.c -o deep_copy")?;
    let deep_copy = ("C that copies memory below 100 KiB of stack", "./deep_copy".into());
    for (name, workload) in workloads(lab)?.into_iter().chain([deep_copy]) {
        let extra = |profiler| extra_percent(lab, profiler, &workload);
        let figures = repeat(|| Ok([extra("")?, extra(SYSCAP)?, extra(PERF)?]))?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

/// What the profiler itself takes, and what it yields.
pub fn cost(lab: &Lab) -> Result<()> {
    titles(&[
        "Workload",
        "Profiler",
        "Added by record and report, ms",
        "Capture, KB",
        "Recorder, MB",
        "Recorder's CPU, ms",
        "Whole stacks, %",
    ]);
    for (name, workload) in workloads(lab)? {
        for (profiler, record, report, file) in [
            ("syscap", SYSCAP, SYSCAP_REPORT, "capture.syscap"),
            ("perf", PERF, PERF_REPORT, "perf.data"),
        ] {
            let [added, size, memory, cpu, whole] = repeat(|| {
                let [run] = together(lab, [record], &workload)?;
                let added = run.outer_seconds - run.wall_seconds + lab.seconds(report)?;
                let whole = if record == SYSCAP { whole_share(lab)? } else { f64::NAN };
                let used = run.profiler;
                Ok([
                    1e3 * added,
                    lab.size(file)? / 1e3,
                    used.peak_megabytes,
                    1e3 * used.cpu_seconds,
                    100.0 * whole,
                ])
            })?;
            let medians = [size, memory, cpu].map(|figure| format!("{:.0}", figure.median()));
            let whole = if record == SYSCAP { whole.with_range(1) } else { String::new() };
            row(
                name,
                [profiler.into(), added.with_range(0)].into_iter().chain(medians).chain([whole]),
            );
        }
    }
    Ok(())
}

fn whole_share(lab: &Lab) -> Result<f64> {
    Ok(1.0 - lab.trust("truncated_samples")? / lab.trust("samples")?)
}

/// What a further second of a busy core costs the recorder, once it has read the binaries, and what
/// a sample takes in a compressed capture.
pub fn steady(lab: &Lab) -> Result<()> {
    titles(&[
        "Workload",
        "syscap, % of a core",
        "perf, % of a core",
        "Bytes a sample, 1 run",
        "4 runs",
    ]);
    for (name, workload) in workloads(lab)? {
        let runs = |record: &str, times: usize| {
            let script = format!("{}\n", workload.replace("OUT", "out")).repeat(times);
            std::fs::write(lab.path("runs"), script)?;
            together(lab, [record], "sh runs").map(|[run]| run)
        };
        let size = || anyhow::Ok(lab.size("capture.zst")? / lab.trust("samples")?);
        let further = |short: Run, long: Run| {
            100.0 * (long.profiler.cpu_seconds - short.profiler.cpu_seconds)
                / (long.cpu_seconds - short.cpu_seconds)
        };
        lab.output("ln -sf capture.zst capture.syscap")?;
        let figures = repeat(|| {
            let compressed = "syscap record -o capture.zst --";
            let (short, small) = (runs(compressed, 1)?, size()?);
            let (long, large) = (runs(compressed, 4)?, size()?);
            Ok([further(short, long), further(runs(PERF, 1)?, runs(PERF, 4)?), small, large])
        })?;
        lab.output("rm capture.syscap")?;
        let cells = figures.iter().zip([1, 1, 0, 0]);
        row(name, cells.map(|(figure, decimals)| figure.with_range(decimals)));
    }
    Ok(())
}

/// syscap finds inline frames as it records, so what that adds to the run counts too. perf's report can
/// take many minutes, and is stopped after ten seconds.
pub fn inline(lab: &Lab) -> Result<()> {
    let [.., (_, rustc)] = workloads(lab)?;
    let figures = repeat(|| {
        let time = |record, report| {
            let [run] = together(lab, [record], &rustc)?;
            anyhow::Ok([run.outer_seconds - run.wall_seconds, lab.seconds(report)?])
        };
        let ([a, b], [c, d]) = (
            time(SYSCAP, SYSCAP_REPORT)?,
            time(PERF, "sh -c 'timeout -s KILL 10 perf report --inline --stdio || [ $? = 137 ]'")?,
        );
        Ok([a, c, b, d].map(|seconds| 1e3 * seconds))
    })?;
    titles(&["Milliseconds on rustc", "syscap", "perf"]);
    for (name, pair) in
        ["Added by record", "Report with inline frames"].iter().zip(figures.chunks(2))
    {
        row(name, pair.iter().map(|figure| figure.with_range(0)));
    }
    Ok(())
}

/// The shortest run, and the largest fork.
pub fn edges(lab: &Lab) -> Result<()> {
    titles(&["Milliseconds", "plain", "syscap", "perf"]);
    let each = |measure: &dyn Fn(&str) -> Result<f64>| {
        let figures = repeat(|| Ok([measure("")?, measure(SYSCAP)?, measure(PERF)?]))?;
        anyhow::Ok(figures.map(|figure| figure.with_range(0)))
    };
    row(
        "Running `true`",
        each(&|profiler| Ok(1e3 * lab.seconds(&format!("{profiler} /bin/true"))?))?,
    );
    lab.output("gcc -O2 $CRATES/cli/tests/fixtures/forks.c -o forks")?;
    let fork = |profiler: &str| {
        Ok(lab.output(&format!("{profiler} ./forks 2048"))?.trim().parse::<f64>()? / 1e3)
    };
    row("`fork` of a 2 GiB process", each(&fork)?);
    Ok(())
}

/// As `slowdown`, for the sampler that runs inside the program, beside gperftools'.
pub fn signals(lab: &Lab) -> Result<()> {
    const OURS: &str = "syscap record --sampler signal -o capture.syscap --";
    const THEIRS: &str =
        "env LD_PRELOAD=libprofiler.so.0 CPUPROFILE=gperftools CPUPROFILE_FREQUENCY=1000";
    titles(&["Extra CPU time, %", "syscap", "gperftools", "syscap's whole stacks, %"]);
    for (name, workload) in workloads(lab)? {
        let extra = |profiler| extra_percent(lab, profiler, &workload);
        let figures = repeat(|| Ok([extra(OURS)?, extra(THEIRS)?, 100.0 * whole_share(lab)?]))?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

pub fn extra_percent(lab: &Lab, profiler: &str, workload: &str) -> Result<f64> {
    let [plain, profiled] = together(lab, ["", profiler], workload)?;
    Ok(100.0 * (profiled.cpu_seconds / plain.cpu_seconds - 1.0))
}
