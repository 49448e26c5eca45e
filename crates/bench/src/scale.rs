//! Many threads, many processes and many samples.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;
use crate::sampling::{PERF, SYSCAP};

/// The samples that `perf.data` has of the commands that match.
fn perfs_samples(lab: &Lab, commands: &str) -> Result<f64> {
    let count = format!("perf script -G -F comm -i perf.data | grep -c '{commands}' || true");
    Ok(lab.output(&count)?.trim().parse()?)
}

/// A thousand threads burn 5 ms each, all at once.
pub fn threads(lab: &Lab) -> Result<()> {
    lab.output("gcc -O2 -pthread $CRATES/cli/tests/fixtures/spinners.c -o spinners")?;
    titles(&["Samples lost, %", "syscap", "perf"]);
    for (name, user) in lab.users()? {
        let figures = repeat(|| {
            lab.output("rm -f capture.syscap perf.data")?;
            lab.seconds(&format!("{user} ./{SYSCAP} ./spinners 5 1000"))?;
            let (lost, kept) = (lab.trust("lost_samples")?, lab.trust("samples")?);
            let perf = PERF.replace("--call-graph", "--user-callchains --call-graph");
            lab.seconds(&format!("{user} {perf} ./spinners 5 1000"))?;
            let lost_by_perf = lab.output(
                "perf script -f --show-lost-events -G -F comm | awk '/PERF_RECORD_LOST/ { sum += $NF } END { print sum + 0 }'",
            )?;
            lab.output("chown $(id -u) perf.data")?;
            let lost_by_perf: f64 = lost_by_perf.trim().parse()?;
            let by_perf = lost_by_perf / (lost_by_perf + perfs_samples(lab, ".")?);
            Ok([100.0 * lost / (lost + kept), 100.0 * by_perf])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

/// The shell's `times` has the kernel's count for its children.
pub fn processes(lab: &Lab) -> Result<()> {
    const LOOP: &str = "bash -c 'for i in {1..2000}; do /bin/true; done; LC_ALL=C; times'";
    let counted = |profiler: &str| {
        let times = lab.output(&format!("{profiler} {LOOP}"))?;
        let seconds = |time: &str| time.strip_prefix("0m")?.strip_suffix('s')?.parse::<f64>().ok();
        times.split_whitespace().skip(2).map(seconds).sum::<Option<f64>>().context("no times")
    };
    let figures = repeat(|| {
        let all = 1e6 * counted(SYSCAP)?;
        let report = lab.output("syscap report --view processes --json")?;
        let report: Value = serde_json::from_str(&report)?;
        let children = report["processes"].as_array().into_iter().flatten().skip(1);
        let shown: f64 = children.filter_map(|child| child["self"].as_f64()).sum();
        let exits =
            lab.output(r"syscap export | awk '/\[exit\]/ { sum += $NF } END { print sum + 0 }'")?;
        let by_perf = 1e3 * counted(PERF)?;
        let shares = [
            shown / all,
            exits.trim().parse::<f64>()? / all,
            perfs_samples(lab, "true")? / by_perf,
        ];
        Ok(shares.map(|share| 100.0 * share))
    })?;
    titles(&["CPU time that is accounted for, %", "syscap", "Of which `[exit]`", "perf"]);
    row("2,000 runs of `true`", figures.iter().map(|figure| figure.with_range(1)));
    Ok(())
}

pub fn samples(lab: &Lab) -> Result<()> {
    titles(&["Samples", "Distinct stacks", "Report, ms", "Million samples a second", "Memory, MB"]);
    for (millions, stride) in [(1, 8), (10, 8), (1, 4), (10, 4)] {
        crate::viewer::made_up(lab, "large", millions * 1_000_000, stride)?;
        let stacks = lab.output("sync large; syscap export large | wc -l")?;
        let [time, speed, memory] = repeat(|| {
            let (seconds, usage) = lab.usage("syscap report large")?;
            Ok([1e3 * seconds, millions as f64 / seconds, usage.peak_megabytes])
        })?;
        let cells = [time.with_range(0), speed.with_range(1), format!("{:.0}", memory.median())];
        row(&format!("{millions} million"), [stacks.trim().into()].into_iter().chain(cells));
    }
    Ok(std::fs::remove_file(lab.path("large"))?)
}
