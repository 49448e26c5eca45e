//! Compares the cost of marks with Sysprof's C collector. Both run under syscap's recorder, because
//! Sysprof's recorder drops most marks, and dropping a mark costs less than sending it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use syscap::Time;

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

pub const SUBCOMMAND: &str = "--marks";

/// Builds the clients, and returns the title and command of each. A command takes a count and a
/// rate.
fn clients(dir: &WorkDir) -> Result<[(&'static str, &'static str); 3]> {
    dir.build_client("ours", "marks.c")?;
    dir.output("gcc -O2 $CRATES/bench/programs/marks.c -o theirs -DSYSPROF $(pkg-config --cflags --libs sysprof-capture-4)")?;
    Ok([
        ("syscap, Rust", "syscap-bench --marks"),
        ("syscap, C", "./ours"),
        ("Sysprof, C", "./theirs"),
    ])
}

/// Parses the two times in a client's output.
pub fn parse_times(output: &str) -> Result<[f64; 2]> {
    let (first, later) = output.trim().split_once(' ').context("the client gave no times")?;
    Ok([first.parse()?, later.parse()?])
}

/// Records a client. Returns the nanoseconds per mark early and late in the run, and the fraction
/// of the marks that reached the capture.
fn recorded(dir: &WorkDir, client: &str, marks: u64, per_second: u64) -> Result<([f64; 2], f64)> {
    let output =
        dir.output(&format!("syscap record -q -o marks -- {client} {marks} {per_second}"))?;
    let info: Value = serde_json::from_str(&dir.output("syscap info --json marks; rm marks")?)?;
    let kept = info["frames"]["mark"].as_f64().context("no count of marks")?;
    Ok((parse_times(&output)?, kept / marks as f64))
}

pub fn cost(dir: &WorkDir) -> Result<()> {
    let clients = clients(dir)?;
    header(&["Nanoseconds for a mark", "Recorded", "Recorded, on new pages", "Not recorded"]);
    for (name, client) in clients {
        let figures = repeat(|| {
            let ([first, later], kept) = recorded(dir, client, 6_000_000, 3_000_000)?;
            ensure!(kept == 1.0, "marks were dropped, so the figure would be too low");
            Ok([later, first, parse_times(&dir.output(&format!("{client} 50000000 0"))?)?[1]])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

pub fn flood(dir: &WorkDir) -> Result<()> {
    let [(_, rust), _, (_, sysprof)] = clients(dir)?;
    header(&["Client", "Marks", "Kept, %"]);
    let cases = [
        ("syscap, Rust", rust, "3 million a second for 5 s", 15_000_000, 3_000_000),
        ("syscap, Rust", rust, "2 million flat out", 2_000_000, 0),
        ("Sysprof, C", sysprof, "2 million flat out", 2_000_000, 0),
    ];
    for (name, client, case, marks, per_second) in cases {
        let [kept] = repeat(|| Ok([100.0 * recorded(dir, client, marks, per_second)?.1]))?;
        row(name, [case.into(), kept.with_range(3)]);
    }
    Ok(())
}

/// The Rust client, which does the same work as `programs/marks.c`.
pub fn run(arguments: &[String]) -> Result<()> {
    let [marks, per_second] = arguments else { bail!("give a count and a rate") };
    let marks: i64 = marks.parse()?;
    let per_second: i64 = per_second.parse()?;
    let start = Time::now().as_nanos();
    let mut first = 0;
    let mut last = 0;
    for sent in (0..marks).step_by(1000) {
        let due = (sent * 1_000_000_000).checked_div(per_second).map_or(0, |after| start + after);
        let before = std::iter::repeat_with(Time::now)
            .find(|now| now.as_nanos() >= due)
            .context("time ended")?;
        for index in 0..1000 {
            syscap::mark!(
                "ui",
                "frame",
                before..Time::from_nanos(before.as_nanos() + index),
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
