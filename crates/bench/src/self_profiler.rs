//! Measures the code that runs inside a program that profiles itself: labels and the unwinder.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;
use syscap::Label;

use crate::figures::{header, repeat, row};
use crate::marks::parse_times;
use crate::work_dir::WorkDir;

pub fn cost(dir: &WorkDir) -> Result<()> {
    dir.build_client("inside", "inside.c")?;
    let [c, unwind] = repeat(|| {
        let times =
            parse_times(&dir.output("syscap record -q --sampler none -o stacks ./inside")?)?;
        let info: Value =
            serde_json::from_str(&dir.output("syscap info --json stacks; rm stacks")?)?;
        ensure!(info["lost"]["events"] == 0, "stacks were dropped, so the figure would be too low");
        Ok(times)
    })?;
    let [rust] = repeat(|| {
        const PAIRS: u32 = 200_000_000;
        let start = Instant::now();
        for line in 0..PAIRS {
            Label::new("function", "file", line).within(|| black_box(()));
        }
        Ok([start.elapsed().as_nanos() as f64 / f64::from(PAIRS)])
    })?;
    header(&["Step", "Nanoseconds"]);
    row("A label's push and pop, Rust", [rust.with_range(1)]);
    row("A label's push and pop, C", [c.with_range(1)]);
    row("A warm unwind, for each frame", [unwind.with_range(1)]);
    Ok(())
}
