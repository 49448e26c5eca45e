//! Measures the overhead of `--waits` on a program that does nothing but context switches.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

const ROUND_TRIPS: u32 = 200_000;

pub fn cost(dir: &WorkDir) -> Result<()> {
    dir.output("gcc -O2 $CRATES/bench/programs/ping_pong.c -o ping_pong")?;
    let workload = format!("taskset -c 0 ./ping_pong {ROUND_TRIPS}");
    header(&["Recording", "Round trip, µs", "Capture, KB"]);
    let plain = [("None", ""), ("CPU alone", "syscap record -q")];
    let with_waits = dir.users()?.into_iter().map(|(name, user)| {
        (format!("`--waits`, {name}"), format!("{user} ./syscap record -q --waits"))
    });
    for (name, recorder) in plain.map(|(a, b)| (a.into(), b.into())).into_iter().chain(with_waits) {
        let [time, size] = repeat(|| {
            dir.output("rm -f capture.syscap")?;
            let seconds = dir.seconds(&format!("{recorder} {workload}"))?;
            Ok([
                1e6 * seconds / f64::from(ROUND_TRIPS),
                dir.size("capture.syscap").unwrap_or(0.0) / 1e3,
            ])
        })?;
        row(&name, [time.with_range(1), format!("{:.0}", size.median())]);
    }
    Ok(())
}
