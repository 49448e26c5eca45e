//! Compares CPU sampling at 1,000 Hz with perf's.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::paired::{Run, run_together};
use crate::work_dir::WorkDir;

pub const SYSCAP: &str = "syscap record -o capture.syscap --";
const SYSCAP_REPORT: &str = "syscap report capture.syscap";
pub const PERF: &str =
    "perf record --no-bpf-event --call-graph dwarf -e cpu-clock -F 1000 -o perf.data --";
/// The least that sampling can cost: the same interrupts, without stacks.
const FLOOR: &str = "perf record --no-bpf-event -e cpu-clock -F 1000 -o floor.data --";
const PERF_REPORT: &str = "perf report --no-inline --stdio -i perf.data";

/// The title and command of each workload. In a command, `OUT` stands for a file to write.
fn workloads(dir: &WorkDir) -> Result<[(&'static str, String); 4]> {
    dir.output("gcc -O2 -fomit-frame-pointer $CRATES/bench/programs/deep.c -o deep")?;
    let rustc = format!("{}/bin/rustc", dir.output("rustc --print sysroot")?.trim());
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

/// Measures how much more CPU time a profiled workload takes than a simultaneous unprofiled run. All
/// runs of a workload are simultaneous, so the difference between two profilers is free of drift too.
pub fn slowdown(dir: &WorkDir) -> Result<()> {
    header(&[
        "Extra CPU time, %",
        "plain",
        "The floor",
        "syscap",
        "perf",
        "syscap above the floor",
        "perf above the floor",
    ]);
    dir.output("gcc -O2 -fomit-frame-pointer $CRATES/bench/programs/deep_copy.c -o deep_copy")?;
    let deep_copy = ("C that copies memory below 100 KiB of stack", "./deep_copy".into());
    for (name, workload) in workloads(dir)?.into_iter().chain([deep_copy]) {
        let figures = repeat(|| {
            let [reference, runs @ ..] =
                run_together(dir, ["", "", FLOOR, SYSCAP, PERF], &workload)?;
            let [plain, floor, syscap, perf] =
                runs.map(|run| 100.0 * (run.cpu_seconds / reference.cpu_seconds - 1.0));
            Ok([plain, floor, syscap, perf, syscap - floor, perf - floor])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

/// Measures the profiler's own time and memory, and the size and quality of its capture.
pub fn cost(dir: &WorkDir) -> Result<()> {
    header(&[
        "Workload",
        "Profiler",
        "Added by record and report, ms",
        "Capture, KB",
        "Recorder, MB",
        "Recorder's CPU, ms",
        "Whole stacks, %",
    ]);
    for (name, workload) in workloads(dir)? {
        for (profiler, record, report, file) in [
            ("syscap", SYSCAP, SYSCAP_REPORT, "capture.syscap"),
            ("perf", PERF, PERF_REPORT, "perf.data"),
        ] {
            let [added, size, memory, cpu, whole] = repeat(|| {
                let [run] = run_together(dir, [record], &workload)?;
                let added = run.outer_seconds - run.wall_seconds + dir.seconds(report)?;
                let whole = if record == SYSCAP { complete_stack_fraction(dir)? } else { f64::NAN };
                let used = run.profiler;
                Ok([
                    1e3 * added,
                    dir.size(file)? / 1e3,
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

pub fn complete_stack_fraction(dir: &WorkDir) -> Result<f64> {
    Ok(1.0 - dir.report_figure("truncated_samples")? / dir.report_figure("samples")?)
}

/// Measures the recorder's CPU cost per second of a busy core, once it has read the binaries, and
/// the size of a sample in a compressed capture.
pub fn steady(dir: &WorkDir) -> Result<()> {
    header(&[
        "Workload",
        "syscap, % of a core",
        "perf, % of a core",
        "Bytes a sample, 1 run",
        "4 runs",
    ]);
    for (name, workload) in workloads(dir)? {
        let runs = |record: &str, times: usize| {
            let script = format!("{}\n", workload.replace("OUT", "out")).repeat(times);
            std::fs::write(dir.path("runs"), script)?;
            run_together(dir, [record], "sh runs").map(|[run]| run)
        };
        let size = || anyhow::Ok(dir.size("capture.zst")? / dir.report_figure("samples")?);
        let marginal_percent = |short: Run, long: Run| {
            100.0 * (long.profiler.cpu_seconds - short.profiler.cpu_seconds)
                / (long.cpu_seconds - short.cpu_seconds)
        };
        dir.output("ln -sf capture.zst capture.syscap")?;
        let figures = repeat(|| {
            let compressed = "syscap record -o capture.zst --";
            let short = runs(compressed, 1)?;
            let short_size = size()?;
            let long = runs(compressed, 4)?;
            let long_size = size()?;
            Ok([
                marginal_percent(short, long),
                marginal_percent(runs(PERF, 1)?, runs(PERF, 4)?),
                short_size,
                long_size,
            ])
        })?;
        dir.output("rm capture.syscap")?;
        let cells = figures.iter().zip([1, 1, 0, 0]);
        row(name, cells.map(|(figure, decimals)| figure.with_range(decimals)));
    }
    Ok(())
}

/// Measures the time to get inline frames. syscap resolves them as it records, so the time added to
/// the recording counts too. perf's report can take many minutes, and is stopped after ten seconds.
pub fn inline(dir: &WorkDir) -> Result<()> {
    let [.., (_, rustc)] = workloads(dir)?;
    let figures = repeat(|| {
        let time = |record, report| {
            let [run] = run_together(dir, [record], &rustc)?;
            anyhow::Ok([run.outer_seconds - run.wall_seconds, dir.seconds(report)?])
        };
        let [syscap_record, syscap_report] = time(SYSCAP, SYSCAP_REPORT)?;
        let [perf_record, perf_report] =
            time(PERF, "sh -c 'timeout -s KILL 10 perf report --inline --stdio || [ $? = 137 ]'")?;
        Ok([syscap_record, perf_record, syscap_report, perf_report].map(|seconds| 1e3 * seconds))
    })?;
    header(&["Milliseconds on rustc", "syscap", "perf"]);
    for (name, pair) in
        ["Added by record", "Report with inline frames"].iter().zip(figures.chunks(2))
    {
        row(name, pair.iter().map(|figure| figure.with_range(0)));
    }
    Ok(())
}

/// Measures two extremes: a command that exits at once, and the `fork` of a large process.
pub fn edges(dir: &WorkDir) -> Result<()> {
    header(&["Milliseconds", "plain", "syscap", "perf"]);
    let each = |measure: &dyn Fn(&str) -> Result<f64>| {
        let figures = repeat(|| Ok([measure("")?, measure(SYSCAP)?, measure(PERF)?]))?;
        anyhow::Ok(figures.map(|figure| figure.with_range(0)))
    };
    row(
        "Running `true`",
        each(&|profiler| Ok(1e3 * dir.seconds(&format!("{profiler} /bin/true"))?))?,
    );
    dir.output("gcc -O2 $CRATES/cli/tests/fixtures/forks.c -o forks")?;
    let fork = |profiler: &str| {
        Ok(dir.output(&format!("{profiler} ./forks 2048"))?.trim().parse::<f64>()? / 1e3)
    };
    row("`fork` of a 2 GiB process", each(&fork)?);
    Ok(())
}

/// Measures the recorder's CPU time when Python is the command itself, so that syscap reads its script
/// frames with the signal sampler.
pub fn short_script(dir: &WorkDir) -> Result<()> {
    const PYTHON: &str = "/usr/bin/python3 $CRATES/bench/programs/own_time.py \
                          $CRATES/cli/tests/fixtures/workload.py 15";
    let recorder_milliseconds = |profiler: &str| {
        let (_, total) = dir.usage(&format!("{profiler} {PYTHON}"))?;
        let python: f64 = std::fs::read_to_string(dir.path("cpu_seconds"))?.parse()?;
        anyhow::Ok(1e3 * (total.cpu_seconds - python))
    };
    let figures = repeat(|| {
        Ok([
            recorder_milliseconds("")?,
            recorder_milliseconds(SYSCAP)?,
            recorder_milliseconds(PERF)?,
        ])
    })?;
    header(&["CPU time outside the script, ms", "plain", "syscap", "perf"]);
    row("Python", figures.iter().map(|figure| figure.with_range(0)));
    Ok(())
}

/// Like [`slowdown`], but compares the signal sampler with gperftools.
pub fn signals(dir: &WorkDir) -> Result<()> {
    const SIGNAL_SAMPLER: &str = "syscap record --sampler signal -o capture.syscap --";
    const GPERFTOOLS: &str =
        "env LD_PRELOAD=libprofiler.so.0 CPUPROFILE=gperftools CPUPROFILE_FREQUENCY=1000";
    header(&["Extra CPU time, %", "syscap", "gperftools", "syscap's whole stacks, %"]);
    for (name, workload) in workloads(dir)? {
        let extra = |profiler| extra_percent(dir, profiler, &workload);
        let figures = repeat(|| {
            Ok([extra(SIGNAL_SAMPLER)?, extra(GPERFTOOLS)?, 100.0 * complete_stack_fraction(dir)?])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

pub fn extra_percent(dir: &WorkDir, profiler: &str, workload: &str) -> Result<f64> {
    let [plain, profiled] = run_together(dir, ["", profiler], workload)?;
    Ok(100.0 * (profiled.cpu_seconds / plain.cpu_seconds - 1.0))
}
