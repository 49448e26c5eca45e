//! Measures the reading commands on large captures, beside the first release and `go tool pprof`.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::viewer::write_synthetic_capture;
use crate::work_dir::WorkDir;

/// `scripts/bench` builds the first release under this name.
const FIRST_RELEASE: &str = "syscap-first-release";

pub fn speed(dir: &WorkDir) -> Result<()> {
    write_synthetic_capture(dir, "million", 1_000_000, 4)?;
    write_synthetic_capture(dir, "half", 500_000, 4)?;
    header(&["Milliseconds", "syscap", "First release", "Ratio"]);
    for (title, arguments) in [
        ("Report on 1 million samples", "report million"),
        ("The viewer's page for 1 million samples", "export million -o page.html"),
    ] {
        let [now, first, ratio] = repeat(|| {
            let now = dir.seconds(&format!("syscap {arguments}"))?;
            let first = dir.seconds(&format!("{FIRST_RELEASE} {arguments}"))?;
            Ok([1e3 * now, 1e3 * first, now / first])
        })?;
        row(title, [now.with_range(0), first.with_range(0), ratio.with_range(2)]);
    }

    // The first release takes so long for this that it runs only once.
    let chrome = "export half --format chrome -o -";
    let first = 1e3 * dir.seconds(&format!("{FIRST_RELEASE} {chrome}"))?;
    let [now] = repeat(|| Ok([1e3 * dir.seconds(&format!("syscap {chrome}"))?]))?;
    let cells = [now.with_range(0), format!("{first:.0}"), format!("{:.2}", now.median() / first)];
    row("Chrome export of 500,000 samples", cells);

    dir.output("syscap export million -o million.pb.gz")?;
    let [ours, theirs] = repeat(|| {
        let ours = dir.seconds("syscap report million.pb.gz")?;
        Ok([1e3 * ours, 1e3 * dir.seconds("go tool pprof -top million.pb.gz")?])
    })?;
    println!();
    header(&["Milliseconds", "`syscap report`", "`go tool pprof -top`"]);
    row("The million samples as a pprof file", [ours.with_range(0), theirs.with_range(0)]);
    dir.output("rm million half page.html").map(drop)
}
