//! What runs inside a program that profiles itself: labels and the unwinder.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;
use syscap::Label;

use crate::figures::{repeat, row, titles};
use crate::lab::Lab;
use crate::marks::times;

pub fn cost(lab: &Lab) -> Result<()> {
    lab.build_client("inside", "inside.c")?;
    let [c, unwind] = repeat(|| {
        let times = times(&lab.output("syscap record -q --sampler none -o stacks ./inside")?)?;
        let info: Value =
            serde_json::from_str(&lab.output("syscap info --json stacks; rm stacks")?)?;
        ensure!(info["lost"]["events"] == 0, "stacks were dropped, which would flatter the figure");
        Ok(times)
    })?;
    let [rust] = repeat(|| {
        const PAIRS: u32 = 200_000_000;
        let start = Instant::now();
        (0..PAIRS).for_each(|line| Label::new("function", "file", line).within(|| black_box(())));
        Ok([start.elapsed().as_nanos() as f64 / f64::from(PAIRS)])
    })?;
    titles(&["Step", "Nanoseconds"]);
    row("A label's push and pop, Rust", [rust.with_range(1)]);
    row("A label's push and pop, C", [c.with_range(1)]);
    row("A warm unwind, for each frame", [unwind.with_range(1)]);
    Ok(())
}
