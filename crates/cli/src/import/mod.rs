//! Other profilers' files, which become captures.

mod folded;
mod foundationdb;
mod limits;
mod perf;
mod pprof;

use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syscap_format::{Header, Nanos, Pid, Stamp, Writer};

use crate::capture::Input;
use crate::capture::extension::{End, Recording, Warning};

/// For what has no time or process. A capture takes 0 for no time.
const STAMP: Stamp = Stamp::new(Nanos(1), Pid(1));

pub struct Options<'a> {
    /// The program that a `profile.bin` was taken of.
    pub executable: Option<&'a Path>,
    /// Which of the events in a `perf.data` file.
    pub event: Option<&'a str>,
}

/// The input as a capture, whatever it was.
pub fn as_capture(input: Input, options: &Options<'_>) -> Result<Input> {
    let start = input.peek(4096)?;
    let is_perf = perf::is_start(&start);
    ensure!(
        is_perf || options.event.is_none(),
        "--event is for perf.data files, and {} is none",
        input.name
    );
    let convert: &dyn Fn(&mut Writer) -> Result<()> = match () {
        _ if start.starts_with(&Header::MAGIC) => return Ok(input),
        _ if is_perf => &|writer| perf::convert(&input, options.event, writer),
        _ if start.starts_with(&foundationdb::MAGIC) => {
            &|writer| foundationdb::convert(&input, options.executable, writer)
        }
        _ if pprof::is_start(&start) => &|writer| pprof::convert(&input, writer),
        _ if folded::is_start(&start) => &|writer| folded::convert(&input, writer),
        // Its reader says what is wrong with it.
        _ => return Ok(input),
    };
    let converted = || {
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut writer = Writer::from_file(file.try_clone()?)?;
        convert(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.rewind()?;
        anyhow::Ok(file)
    };
    Ok(Input::from_file(converted().with_context(|| input.cannot_read())?, input.name.clone()))
}

/// With a warning if the bytes end early.
fn read_whole(input: &Input) -> Result<(Vec<u8>, Vec<String>)> {
    let (bytes, damage) = crate::capture::read_whole(input.contents()?)?;
    Ok((
        bytes,
        damage.map(|error| format!("{error}; all before it was read")).into_iter().collect(),
    ))
}

/// Opens the capture of a file that has only stacks and their totals.
fn begin(sampler: &str, input: &Input, notes: Vec<String>, writer: &mut Writer) -> Result<()> {
    Recording {
        sampler: sampler.into(),
        target: input.name.clone(),
        is_imported: true,
        notes,
        ..Recording::default()
    }
    .write(writer, STAMP)
}

fn end(warnings: Vec<String>, writer: &mut Writer, stamp: Stamp) -> Result<()> {
    warnings.into_iter().try_for_each(|text| Warning { text }.write(writer, stamp))?;
    End::default().write(writer, stamp)
}
