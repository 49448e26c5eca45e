//! What recording waits costs a program that does nothing but switch.

use anyhow::Result;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;

const TRIPS: u32 = 200_000;

pub fn cost(lab: &Lab) -> Result<()> {
    lab.output("gcc -O2 $CRATES/bench/programs/ping_pong.c -o ping_pong")?;
    let workload = format!("taskset -c 0 ./ping_pong {TRIPS}");
    titles(&["Recording", "Round trip, µs", "Capture, KB"]);
    let plain = [("None", ""), ("CPU alone", "syscap record -q")];
    let with_waits = lab.users()?.into_iter().map(|(name, user)| {
        (format!("`--waits`, {name}"), format!("{user} ./syscap record -q --waits"))
    });
    for (name, recorder) in plain.map(|(a, b)| (a.into(), b.into())).into_iter().chain(with_waits) {
        let [time, size] = repeat(|| {
            lab.output("rm -f capture.syscap")?;
            let seconds = lab.seconds(&format!("{recorder} {workload}"))?;
            Ok([1e6 * seconds / f64::from(TRIPS), lab.size("capture.syscap").unwrap_or(0.0) / 1e3])
        })?;
        row(&name, [time.with_range(1), format!("{:.0}", size.median())]);
    }
    Ok(())
}
