//! Measures the web viewer on a large capture.

use anyhow::{Context, Result};
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

const FUNCTIONS: u64 = 20_000;
const THREADS: u64 = 16;

/// Writes a capture whose samples are random walks down a call graph. At every `stride`-th level, a
/// function has three callees, and most often calls the first.
pub fn write_synthetic_capture(dir: &WorkDir, name: &str, samples: u64, stride: u64) -> Result<()> {
    let mut writer = Writer::create(dir.path(name))?;
    let mut state = 1u64;
    let mut random = || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state >> 33
    };
    let names = (0..FUNCTIONS)
        .map(|number| writer.intern_name(format!("module_{}::function_{number}", number % 97)));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    writer.process(Stamp::new(Nanos(1), Pid(1)), "made-up")?;
    for sample in 0..samples {
        let mut function = 0;
        let calls = (0..20 + random() % 20).map(|depth| {
            let callee = if depth % stride == 0 {
                [0, 0, 0, 0, 0, 1, 1, 2][random() as usize % 8]
            } else {
                0
            };
            function = (function * 7919 + 13 + callee * 4001) % FUNCTIONS;
            names[function as usize]
        });
        let stack: Vec<u64> = calls.collect::<Vec<_>>().into_iter().rev().collect();
        let stamp = Stamp::new(Nanos(1 + (sample * 1_000_000 / THREADS) as i64), Pid(1));
        writer.sample(stamp, Tid(1 + (sample % THREADS) as i32), &stack)?;
    }
    Ok(writer.flush()?)
}

pub fn speed(dir: &WorkDir) -> Result<()> {
    write_synthetic_capture(dir, "large", 1_000_000, 4)?;
    let figures = repeat(|| {
        let export = 1e3 * dir.seconds("syscap export large -o large.html")?;
        let output = dir.output("node $CRATES/../browser/measure.js large.html")?;
        let mut times = output.split_whitespace().map(|time| time.parse::<f64>().ok());
        let mut next = || times.next().flatten().context("the browser gave no time");
        Ok([export, next()?, next()?, next()?, next()?])
    })?;
    header(&["Step", "Milliseconds"]);
    let steps =
        ["Writing the page", "Opening it", "A new selection: flame graph", "Inverted", "Functions"];
    for (step, figure) in steps.iter().zip(&figures) {
        row(step, [figure.with_range(0)]);
    }
    println!("\nThe page has {:.1} MB.", dir.size("large.html")? / 1e6);
    Ok(())
}
