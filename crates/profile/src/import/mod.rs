//! Converts other profilers' files into captures. Each importer emits events to a sink.

mod common;
mod folded;
mod foundationdb;
mod limits;
mod perf;
mod pprof;

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syscap_capture::{Encoder, Input};
use syscap_format::{Header, Writer};

/// The format of a file is detected from this many of its first bytes.
const DETECTION_BYTES: usize = 4096;

pub struct Options<'a> {
    /// The program that a FoundationDB `profile.bin` was taken of.
    pub executable: Option<&'a Path>,
    /// The name of the event to read from a `perf.data` file.
    pub event: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Perf,
    FoundationDb,
    Pprof,
    Folded,
}

impl Format {
    /// Returns `None` for a capture, and for bytes in no known format.
    fn detect(start: &[u8]) -> Option<Self> {
        if start.starts_with(&Header::MAGIC) {
            None
        } else if perf::detect(start) {
            Some(Self::Perf)
        } else if foundationdb::detect(start) {
            Some(Self::FoundationDb)
        } else if folded::detect(start) {
            Some(Self::Folded)
        } else if pprof::detect(start) {
            Some(Self::Pprof)
        } else {
            None
        }
    }
}

/// Converts a file of another profiler to a temporary capture. Any other input is returned as it is,
/// and if it is not a capture, the capture reader reports that.
pub fn as_capture(input: Input, options: &Options<'_>) -> Result<Input> {
    let format = Format::detect(&input.peek(DETECTION_BYTES)?);
    ensure!(
        format == Some(Format::Perf) || options.event.is_none(),
        "--event is for perf.data files, and {} is not one",
        input.name
    );
    let Some(format) = format else { return Ok(input) };
    let file = convert(&input, format, options).with_context(|| input.cannot_read())?;
    Ok(Input::from_file(file, input.name.clone()))
}

fn convert(input: &Input, format: Format, options: &Options<'_>) -> Result<File> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut encoder = Encoder::new(Writer::from_file(file.try_clone()?)?);
    match format {
        Format::Perf => perf::import(input, options.event, &mut encoder)?,
        Format::FoundationDb => foundationdb::import(input, options.executable, &mut encoder)?,
        Format::Pprof => pprof::import(input, &mut encoder)?,
        Format::Folded => folded::import(input, &mut encoder)?,
    }
    encoder.flush()?;
    drop(encoder);
    file.rewind()?;
    Ok(file)
}
