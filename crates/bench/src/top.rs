//! Measures what `syscap top` costs its target, beside `syscap record`.

use anyhow::Result;

use crate::figures::{header, repeat, row};
use crate::paired::run_together;
use crate::work_dir::WorkDir;

pub fn cost(dir: &WorkDir) -> Result<()> {
    header(&["Extra CPU time, %", "`record`", "`top`"]);
    let workload = "g++ -O2 -c $CRATES/cli/tests/fixtures/workload.cpp -o OUT";
    let figures = repeat(|| {
        let [plain, recorded, live] =
            run_together(dir, ["", "syscap record -q -f", "syscap top"], workload)?;
        Ok([recorded, live].map(|run| 100.0 * (run.cpu_seconds / plain.cpu_seconds - 1.0)))
    })?;
    row("g++", figures.iter().map(|figure| figure.with_range(1)));
    Ok(())
}
