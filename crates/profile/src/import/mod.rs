//! Converts other profilers' files into captures. Each importer emits events to a sink.

mod common;
mod folded;
mod foundationdb;
mod json;
mod limits;
mod named_stacks;
mod other_formats;
mod perf;
mod perf_script;
mod pprof;

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use syscap_capture::{Encoder, Input, folder};
use syscap_format::{Header, Writer};
use syscap_symbols::SymbolDirs;

/// The format of a file is detected from this many of its first bytes.
const DETECTION_BYTES: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The program that a FoundationDB `profile.bin` was taken of.
    pub executable: Option<&'a Path>,
    /// The name of the event to read from perf's data.
    pub event: Option<&'a str>,
    pub symbol_dirs: Option<&'a SymbolDirs>,
    /// Whether a binary may be matched by its name alone, if a `perf.data` file has no build id for it.
    pub accepts_unverified: bool,
    /// Which column to read from folded stacks that have two.
    pub column: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Perf,
    FoundationDb,
    Pprof,
    Json,
    PerfScript,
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
        } else if json::detect(start) {
            Some(Self::Json)
        } else if perf_script::detect(start) {
            Some(Self::PerfScript)
        } else if folded::detect(start) {
            Some(Self::Folded)
        } else if pprof::detect(start) {
            Some(Self::Pprof)
        } else {
            None
        }
    }
}

/// Opens a file, or a folder that perf wrote, as a capture.
pub fn open(path: &Path, options: &Options<'_>) -> Result<Input> {
    if !folder::is_perf_folder(path) {
        return as_capture(Input::open(path)?, options);
    }
    let name = path.display().to_string();
    let file = perf::join_folder(path).with_context(|| format!("cannot read {name}"))?;
    as_capture(Input::from_file(file, name), options)
}

/// Converts a file of another profiler to a temporary capture. Any other input is returned as it is,
/// and if it is not a capture, the capture reader reports that.
pub fn as_capture(input: Input, options: &Options<'_>) -> Result<Input> {
    let start = input.peek(DETECTION_BYTES)?;
    if let Some(name) = other_formats::detect(&start) {
        bail!("{}: {}", input.cannot_read(), other_formats::refusal(name));
    }
    let format = Format::detect(&start);
    ensure!(
        matches!(format, Some(Format::Perf | Format::PerfScript)) || options.event.is_none(),
        "--event is for perf.data files, and {} is not one",
        input.name
    );
    ensure!(
        format == Some(Format::Folded) || options.column.is_none(),
        "give a second file to compare {} with; only folded stacks with two counts on each line hold both sides",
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
        Format::Perf => perf::import(input, options, &mut encoder)?,
        Format::FoundationDb => foundationdb::import(input, options.executable, &mut encoder)?,
        Format::Pprof => pprof::import(input, &mut encoder)?,
        Format::Json => json::import(input, options, &mut encoder)?,
        Format::PerfScript => perf_script::import(input, options.event, &mut encoder)?,
        Format::Folded => folded::import(input, options.column, &mut encoder)?,
    }
    encoder.flush()?;
    drop(encoder);
    file.rewind()?;
    Ok(file)
}
