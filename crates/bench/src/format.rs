//! Compares the speed of `syscap-format` with Sysprof's C writer and reader.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use syscap_format::{Body, Nanos, Pid, Reader, Stamp, Tid, Writer};

use crate::figures::{header, repeat, row};
use crate::work_dir::WorkDir;

const FRAMES: u64 = 2_000_000;

pub fn speed(dir: &WorkDir) -> Result<()> {
    dir.output("gcc -O2 $CRATES/bench/programs/sysprof_format.c -o peer $(pkg-config --cflags --libs sysprof-capture-4)")?;
    let [write, peer_write, read, peer_read] = repeat(|| {
        let (write, read, sum) = write_and_read(dir)?;
        let output = dir.output(&format!("rm frames; ./peer frames {FRAMES}; rm frames"))?;
        let [peer_write, peer_read, peer_sum] = output.split_whitespace().collect::<Vec<_>>()[..]
        else {
            bail!("unexpected output from Sysprof's program: {output}");
        };
        ensure!(peer_sum.parse() == Ok(sum), "the two libraries read different addresses");
        Ok([write, peer_write.parse()?, read, peer_read.parse()?]
            .map(|seconds| FRAMES as f64 / seconds / 1e6))
    })?;
    header(&["Million frames a second", "syscap", "Sysprof"]);
    row("Write", [write.with_range(1), peer_write.with_range(1)]);
    row("Read", [read.with_range(1), peer_read.with_range(1)]);
    Ok(())
}

/// Does the same work as `programs/sysprof_format.c`. Returns the seconds to write, the seconds to
/// read, and the sum of the addresses.
fn write_and_read(dir: &WorkDir) -> Result<(f64, f64, u64)> {
    let mut stack: [u64; 20] = std::array::from_fn(|depth| depth as u64);
    let start = Instant::now();
    let mut writer = Writer::create(dir.path("frames"))?;
    for frame in 1..=FRAMES {
        stack[0] = frame;
        writer.sample(Stamp::new(Nanos(frame as i64), Pid(1)).on_cpu(0), Tid(1), &stack)?;
    }
    drop(writer);

    let written = Instant::now();
    let mut sum = 0;
    let mut reader = Reader::open(dir.path("frames"))?;
    while let Some(frame) = reader.next_frame()? {
        if let Body::Sample { stack, .. } = frame.body {
            sum += stack.iter().sum::<u64>();
        }
    }
    Ok(((written - start).as_secs_f64(), written.elapsed().as_secs_f64(), sum))
}
