//! Measures how complete and how accurate stacks are when they are deeper than the kernel's copy.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::sampling::{SYSCAP, complete_stack_fraction};
use crate::work_dir::WorkDir;

pub fn accuracy(dir: &WorkDir) -> Result<()> {
    complete_stacks_of_rustc(dir)?;
    println!();
    wrong_callers(dir)
}

fn complete_stacks_of_rustc(dir: &WorkDir) -> Result<()> {
    let rustc =
        format!("{}/bin/rustc -O --edition 2024", dir.output("rustc --print sysroot")?.trim());
    header(&["Complete stacks, %", "Default", "`--no-inferred-callers`", "`--sampler signal`"]);
    for (name, source) in [
        ("rustc on a small program", "$CRATES/cli/tests/fixtures/shapes.rs"),
        ("rustc on `syscap-format`", "--crate-type lib $CRATES/format/src/lib.rs"),
    ] {
        let complete = |option: &str| {
            dir.output(&format!(
                "syscap record -o capture.syscap {option} -- {rustc} {source} -o out"
            ))?;
            anyhow::Ok(100.0 * complete_stack_fraction(dir)?)
        };
        let figures = repeat(|| {
            Ok([complete("")?, complete("--no-inferred-callers")?, complete("--sampler signal")?])
        })?;
        row(name, figures.iter().map(|figure| figure.with_range(1)));
    }
    Ok(())
}

/// Two callers take turns to enter one deep recursion. Each has a leaf function of its own, so a
/// stack shows whether it got the wrong caller.
fn wrong_callers(dir: &WorkDir) -> Result<()> {
    const RUN_MICROS: u32 = 1_200_000;
    dir.output("gcc -O2 -g -DLOCALS=1024 $CRATES/cli/tests/fixtures/deep.c -o alternating")?;
    header(&["Samples with the wrong caller, %", "1:1", "9:1", "99:1"]);
    for turn_micros in [50, 500, 5_000, 50_000] {
        let mut cells = Vec::new();
        for cycle in [2, 10, 100] {
            let turns = (RUN_MICROS / turn_micros).max(cycle);
            dir.output(&format!("{SYSCAP} ./alternating 200 {turns} {turn_micros} {cycle}"))?;
            cells.push(format!("{:.2}", wrong_percent(&dir.output("syscap export")?)?));
        }
        row(&format!("Turns of {turn_micros} µs"), cells);
    }
    Ok(())
}

fn wrong_percent(folded: &str) -> Result<f64> {
    let mut wrong = 0.0;
    let mut total = 0.0;
    for (stack, value) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let value: f64 = value.parse()?;
        let has = |function: &str| stack.split(';').any(|frame| frame == function);
        if (has("first") && has("spin_second")) || (has("second") && has("spin_first")) {
            wrong += value;
        }
        total += value;
    }
    Ok(100.0 * wrong / total)
}
