//! `syscap export`

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syscap_format::Writer;

use super::selection::SelectionArgs;
use crate::capture::overlap::Overlaps;
use crate::capture::{Compression, Output, heap};
use crate::export::{Format, parquet};
use crate::profile::{Metric, Profile, Selection};
use crate::text::say;
use crate::{files, report};

/// Write a profile for another tool
#[derive(clap::Args)]
pub struct Export {
    /// The file to write; - is standard output. A name in .gz or .zst compresses it
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,

    /// The format [default: by the output's name]
    #[arg(long, value_enum)]
    format: Option<Format>,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let Self { output, format, selection } = self;
        let name = output.display();
        let format = format.or_else(|| Format::for_name(&output));
        let format =
            format.with_context(|| format!("{name} does not tell a format; give --format"))?;
        selection.input.paths()?.iter().try_for_each(|input| ensure_apart(&output, input))?;
        if format == Format::Parquet {
            return for_sql(&selection, &output);
        }
        if format == Format::Sysprof {
            return for_sysprof(&selection, &output);
        }
        let draws_time = !matches!(format, Format::Folded | Format::Svg | Format::Pprof);
        selection.with(draws_time, |selection| {
            report::warnings(selection).iter().for_each(|warning| say!("{warning}"));
            if let runs @ 2.. = selection.profile.facts.run_starts.len() {
                say!("the figures are the sum of {runs} runs; give `diff` the capture itself");
            }
            if format == Format::Chrome && selection.metric == Metric::Samples {
                say!("the samples have no length, so each is drawn as a millisecond");
            }
            let compression = Compression::for_name(&output)
                .or((format == Format::Pprof).then_some(Compression::Gzip));
            write_to(&output, compression, |out| format.write(out, selection))
        })
    }
}

pub fn ensure_apart(output: &Path, input: &Path) -> Result<()> {
    let identity = |path: &Path| {
        fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()))
    };
    let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    let is_input = identity(output).is_some_and(|it| Some(it) == identity(input));
    ensure!(!is_input, "{} is the capture itself; write to another file", output.display());
    Ok(())
}

/// `-` is standard output.
pub fn write_to(
    path: &Path,
    compression: Option<Compression>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let encode = |out: &mut (dyn Write + Send)| {
        let Some(compression) = compression else { return write(out) };
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        Ok(out.write_all(&compression.compress(&bytes)?)?)
    };
    if path != Path::new("-") {
        return files::replace(path, encode)
            .with_context(|| format!("cannot write {}", path.display()));
    }
    ensure!(
        compression.is_none() || !io::stdout().is_terminal(),
        "this format is not text; give -o FILE"
    );
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    encode(&mut out).and_then(|()| Ok(out.flush()?)).context("cannot write to standard output")
}

fn for_sysprof(selection: &SelectionArgs, path: &Path) -> Result<()> {
    let filter = selection.question.filter()?;
    ensure!(
        !filter.narrows() && filter.hide.is_none(),
        "--format sysprof takes no filters; it copies the whole capture"
    );
    let (mut output, mut writer) = match path == Path::new("-") {
        true => (None, Writer::from_stream(std::io::stdout())),
        false => Output::create(path).map(|(output, writer)| (Some(output), writer))?,
    };
    let keeps_arguments = !selection.question.no_arguments;
    for note in heap::expand(&selection.input.open()?, &mut writer, keeps_arguments)? {
        say!("{note}");
    }
    output.iter_mut().try_for_each(|output| output.publish(true))
}

/// Each capture is read by itself, so there may be any number.
fn for_sql(arguments: &SelectionArgs, output: &Path) -> Result<()> {
    let SelectionArgs { input, question } = arguments;
    let (filter, dirs) = (question.filter()?, question.symbols.search()?);
    let is_stream = output == Path::new("-");
    ensure!(
        !(is_stream && io::stdout().is_terminal()),
        "this format is not text; give -o FILE or -o FOLDER"
    );
    ensure!(
        Compression::for_name(output).is_none(),
        "Parquet is compressed inside; give a name in .parquet"
    );
    let is_folder =
        !is_stream && (output.is_dir() || Format::for_name(output) != Some(Format::Parquet));
    // One file is put together in memory, so that a bad input leaves an earlier one alone.
    let mut bytes = Vec::new();
    let mut table = parquet::Table::new(&mut bytes)?;
    let mut overlaps = Overlaps::default();
    for path in input.paths()? {
        let profile = Profile::load(&input.import.open(&path)?, &dirs)?;
        // The name must not depend on `--no-arguments`, or a second export would add a second file.
        let file_name = parquet::partition_file_name(&profile.facts, &path);
        let profile = question.redact(profile);
        if let Some(it) = profile.facts.recordings().next() {
            let (system, name) = ((it.boot_id.clone(), it.pid_namespace), path.to_string_lossy());
            overlaps.add(&name, system, profile.extent()).inspect(|warning| say!("{warning}"));
        }
        let mut add = || {
            let selection = Selection::new(&profile, question.metric, &filter)?;
            report::warnings(&selection)
                .iter()
                .for_each(|warning| say!("{}: {warning}", path.display()));
            let rows = parquet::Rows::of(&selection, question.metric.is_some())?;
            if is_folder { rows.write_partitions(output, &file_name) } else { table.add(&rows) }
        };
        add().with_context(|| path.display().to_string())?;
    }
    table.finish()?;
    if is_folder { Ok(()) } else { write_to(output, None, |out| Ok(out.write_all(&bytes)?)) }
}
