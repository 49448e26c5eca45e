//! Measures how syscap copes with many threads, many processes and many samples.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::figures::{header, repeat, repeat_times, row};
use crate::sampling::{PERF, SYSCAP};
use crate::work_dir::WorkDir;

/// Counts the samples in `perf.data` whose command matches the pattern `commands`.
fn count_perf_samples(dir: &WorkDir, commands: &str) -> Result<f64> {
    let count = format!("perf script -G -F comm -i perf.data | grep -c '{commands}' || true");
    Ok(dir.output(&count)?.trim().parse()?)
}

/// Measures lost samples while a thousand threads spin for 5 ms each, all at once.
pub fn threads(dir: &WorkDir) -> Result<()> {
    dir.output("gcc -O2 -pthread $CRATES/cli/tests/fixtures/spinners.c -o spinners")?;
    header(&["Samples lost, %", "syscap", "perf"]);
    for (name, user) in dir.users()? {
        let [by_syscap] = repeat_times(20, || {
            dir.output("rm -f capture.syscap")?;
            dir.seconds(&format!("{user} ./{SYSCAP} ./spinners 5 1000"))?;
            let lost = dir.report_figure("lost_samples")?;
            Ok([100.0 * lost / (lost + dir.report_figure("samples")?)])
        })?;
        let [by_perf] = repeat_times(3, || {
            dir.output("rm -f perf.data")?;
            let perf = PERF.replace("--call-graph", "--user-callchains --call-graph");
            dir.seconds(&format!("{user} {perf} ./spinners 5 1000"))?;
            let lost = dir.output(
                "perf script -f --show-lost-events -G -F comm | awk '/PERF_RECORD_LOST/ { sum += $NF } END { print sum + 0 }'",
            )?;
            dir.output("chown $(id -u) perf.data")?;
            let lost: f64 = lost.trim().parse()?;
            Ok([100.0 * lost / (lost + count_perf_samples(dir, ".")?)])
        })?;
        row(name, [by_syscap.with_range(1), by_perf.with_range(1)]);
    }
    Ok(())
}

/// Measures the wall time in which a program creates a thread and joins it.
pub fn thread_creation(dir: &WorkDir) -> Result<()> {
    dir.output("gcc -O2 -pthread $CRATES/bench/programs/join_threads.c -o join_threads")?;
    let time = |profiler: &str| {
        anyhow::Ok(dir.output(&format!("{profiler} ./join_threads"))?.trim().parse::<f64>()?)
    };
    let figures = repeat_times(9, || Ok([time("")?, time(SYSCAP)?, time(PERF)?]))?;
    header(&["Microseconds", "plain", "syscap", "perf"]);
    row("Creating and joining a thread", figures.iter().map(|figure| figure.with_range(0)));
    Ok(())
}

/// Measures how much of the CPU time of short-lived processes is accounted for. The reference is
/// the kernel's own total, which the shell's `times` prints.
pub fn processes(dir: &WorkDir) -> Result<()> {
    const LOOP: &str = "bash -c 'for i in {1..2000}; do /bin/true; done; LC_ALL=C; times'";
    let counted = |profiler: &str| {
        let times = dir.output(&format!("{profiler} {LOOP}"))?;
        let seconds = |time: &str| time.strip_prefix("0m")?.strip_suffix('s')?.parse::<f64>().ok();
        times.split_whitespace().skip(2).map(seconds).sum::<Option<f64>>().context("no times")
    };
    let figures = repeat(|| {
        let all = 1e6 * counted(SYSCAP)?;
        let report = dir.output("syscap report --view processes --json")?;
        let report: Value = serde_json::from_str(&report)?;
        let children = report["processes"].as_array().into_iter().flatten().skip(1);
        let shown: f64 = children.filter_map(|child| child["self"].as_f64()).sum();
        let exits =
            dir.output(r"syscap export | awk '/\[exit\]/ { sum += $NF } END { print sum + 0 }'")?;
        let by_perf = 1e3 * counted(PERF)?;
        let shares = [
            shown / all,
            exits.trim().parse::<f64>()? / all,
            count_perf_samples(dir, "true")? / by_perf,
        ];
        Ok(shares.map(|share| 100.0 * share))
    })?;
    header(&["CPU time that is accounted for, %", "syscap", "Of which `[exit]`", "perf"]);
    row("2,000 runs of `true`", figures.iter().map(|figure| figure.with_range(1)));
    Ok(())
}

pub fn samples(dir: &WorkDir) -> Result<()> {
    header(&["Samples", "Distinct stacks", "Report, ms", "Million samples a second", "Memory, MB"]);
    for (millions, stride) in [(1, 8), (10, 8), (1, 4), (10, 4)] {
        crate::viewer::write_synthetic_capture(dir, "large", millions * 1_000_000, stride)?;
        let stacks = dir.output("sync large; syscap export large | wc -l")?;
        let [time, speed, memory] = repeat(|| {
            let (seconds, usage) = dir.usage("syscap report large")?;
            Ok([1e3 * seconds, millions as f64 / seconds, usage.peak_megabytes])
        })?;
        let cells = [time.with_range(0), speed.with_range(1), format!("{:.0}", memory.median())];
        row(&format!("{millions} million"), [stacks.trim().into()].into_iter().chain(cells));
    }
    Ok(std::fs::remove_file(dir.path("large"))?)
}
