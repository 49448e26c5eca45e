//! Marks, beside Sysprof's C collector. Both run under syscap's recorder, since Sysprof's own drops
//! most of them, and dropping one costs less than sending it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use syscap::Time;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;

pub const SUBCOMMAND: &str = "--marks";

/// Each with its program, which takes a count and a rate.
fn clients(lab: &Lab) -> Result<[(&'static str, &'static str); 3]> {
    lab.build_client("ours", "marks.c")?;
    lab.output("gcc -O2 $CRATES/bench/programs/marks.c -o theirs -DSYSPROF $(pkg-config --cflags --libs sysprof-capture-4)")?;
    Ok([
        ("syscap, Rust", "syscap-bench --marks"),
        ("syscap, C", "./ours"),
        ("Sysprof, C", "./theirs"),
    ])
}

/// The two times in a client's output.
pub fn times(output: &str) -> Result<[f64; 2]> {
    let (first, later) = output.trim().split_once(' ').context("the client gave no times")?;
    Ok([first.parse()?, later.parse()?])
}

/// The nanoseconds that each mark took at first and later, and the share that is in the capture.
fn recorded(lab: &Lab, client: &str, marks: u64, per_second: u64) -> Result<([f64; 2], f64)> {
    let output =
        lab.output(&format!("syscap record -q -o marks -- {client} {marks} {per_second}"))?;
    let info: Value = serde_json::from_str(&lab.output("syscap info --json marks; rm marks")?)?;
    let kept = info["frames"]["mark"].as_f64().context("no count of marks")?;
    Ok((times(&output)?, kept / marks as f64))
}

pub fn cost(lab: &Lab) -> Result<()> {
    let clients = clients(lab)?;
    titles(&["Nanoseconds for a mark", "Recorded", "Recorded, on new pages", "Not recorded"]);
    for (name, client) in clients {
        let figures = repeat(|| {
            let ([first, later], kept) = recorded(lab, client, 6_000_000, 3_000_000)?;
            ensure!(kept == 1.0, "marks were dropped, which would flatter the figure");
            Ok([later, first, times(&lab.output(&format!("{client} 50000000 0"))?)?[1]])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

pub fn flood(lab: &Lab) -> Result<()> {
    let [(_, rust), _, (_, sysprof)] = clients(lab)?;
    titles(&["Client", "Marks", "Kept, %"]);
    let cases = [
        ("syscap, Rust", rust, "3 million a second for 5 s", 15_000_000, 3_000_000),
        ("syscap, Rust", rust, "2 million flat out", 2_000_000, 0),
        ("Sysprof, C", sysprof, "2 million flat out", 2_000_000, 0),
    ];
    for (name, client, case, marks, per_second) in cases {
        let [kept] = repeat(|| Ok([100.0 * recorded(lab, client, marks, per_second)?.1]))?;
        row(name, [case.into(), kept.with_range(3)]);
    }
    Ok(())
}

/// As `programs/marks.c` does.
pub fn run(arguments: &[String]) -> Result<()> {
    let [marks, per_second] = arguments else { bail!("give a count and a rate") };
    let (marks, per_second): (i64, i64) = (marks.parse()?, per_second.parse()?);
    let (start, mut first, mut last) = (Time::now().as_nanos(), 0, 0);
    for sent in (0..marks).step_by(1000) {
        let due = (sent * 1_000_000_000).checked_div(per_second).map_or(0, |after| start + after);
        let before = std::iter::repeat_with(Time::now)
            .find(|now| now.as_nanos() >= due)
            .context("time ended")?;
        for turn in 0..1000 {
            syscap::mark!(
                "ui",
                "frame",
                before..Time::from_nanos(before.as_nanos() + turn),
                "drawn"
            );
        }
        let spent = Time::now().as_nanos() - before.as_nanos();
        first += if sent < marks / 10 { spent } else { 0 };
        last += if sent >= marks / 2 { spent } else { 0 };
    }
    println!("{} {}", 10.0 * first as f64 / marks as f64, 2.0 * last as f64 / marks as f64);
    Ok(())
}
