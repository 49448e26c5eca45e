//! What recording waits costs a program that does nothing but switch.

use anyhow::Result;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;

const TRIPS: u32 = 200_000;

pub fn cost(lab: &Lab) -> Result<()> {
    lab.output("gcc -O2 $CRATES/bench/programs/ping_pong.c -o ping_pong; cp $(command -v syscap) .; chmod 777 .")?;
    let workload = format!("taskset -c 0 ./ping_pong {TRIPS}");
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    titles(&["Recording", "Round trip, µs", "Capture, KB"]);
    let recorders = [
        ("None", String::new()),
        ("CPU alone", "./syscap record -q".into()),
        ("`--waits`, ordinary user", format!("{nobody} ./syscap record -q --waits")),
        ("`--waits`, root", "./syscap record -q --waits".into()),
    ];
    for (name, recorder) in recorders
        .into_iter()
        .filter(|(_, it)| !it.starts_with(nobody) || rustix::process::geteuid().is_root())
    {
        let [time, size] = repeat(|| {
            lab.output("rm -f capture.syscap")?;
            let seconds = lab.seconds(&format!("{recorder} {workload}"))?;
            Ok([1e6 * seconds / f64::from(TRIPS), lab.size("capture.syscap").unwrap_or(0.0) / 1e3])
        })?;
        row(name, [time.with_range(1), format!("{:.0}", size.median())]);
    }
    Ok(())
}
