//! `syscap export`, which converts a profile to another tool's format.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syscap_capture::overlap::Overlaps;
use syscap_capture::{Compression, Output, heap};
use syscap_format::Writer;
use syscap_profile::{Metric, Profile, Selection};
use syscap_views::Format;
use syscap_views::export::{folded, parquet};
use syscap_views::shared::warnings;

use super::output::{ensure_not_input, write_to};
use super::selection::SelectionArgs;

/// Convert a capture to another tool's format, a flame graph or a web page
#[derive(clap::Args)]
pub struct ExportArgs {
    /// The file to write, or - for standard output. A name that ends in .gz or .zst turns on
    /// compression
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,

    /// The format to write [default: inferred from the output's name]
    #[arg(long, value_parser = crate::choice::choice::<Format>())]
    format: Option<Format>,

    /// In folded stacks, name each script frame with its file and line, such as `hot (app.py:12)`
    #[arg(long)]
    lines: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl ExportArgs {
    pub fn run(self) -> Result<()> {
        let Self { output, format, lines, selection } = self;
        let format = format.or_else(|| Format::from_path(&output)).with_context(|| {
            format!("cannot infer a format from the name {}; give --format", output.display())
        })?;
        ensure!(!lines || format == Format::Folded, "--lines applies only to folded stacks");
        for input in selection.input.paths()? {
            ensure_not_input(&output, &input)?;
        }
        match format {
            Format::Parquet => export_parquet(&selection, &output),
            Format::Sysprof => export_sysprof(&selection, &output),
            _ => export_selection(selection, format, lines, &output),
        }
    }
}

/// Exports a format that is rendered from one filtered profile.
fn export_selection(
    args: SelectionArgs,
    format: Format,
    with_lines: bool,
    path: &Path,
) -> Result<()> {
    let needs_timestamps = !matches!(format, Format::Folded | Format::Svg | Format::Pprof);
    args.with_selection(needs_timestamps, |selection| {
        for warning in warnings::serious_warnings(selection) {
            log::warn!("{warning}");
        }
        let runs = selection.profile.info.run_starts.len();
        if runs > 1 {
            log::warn!(
                "the figures are the sum of {runs} runs; to compare runs, give `syscap diff` the \
                 capture itself"
            );
        }
        if format == Format::Chrome && selection.metric == Metric::Samples {
            log::warn!("the samples have no duration, so each is drawn as one millisecond");
        }
        let compression =
            Compression::for_name(path).or((format == Format::Pprof).then_some(Compression::Gzip));
        write_to(path, compression, |out| {
            if with_lines {
                Ok(folded::write_with_lines(out, selection)?)
            } else {
                format.write(out, selection)
            }
        })
    })
}

/// Copies the capture, with its heap data expanded into the capture frames that Sysprof reads.
fn export_sysprof(args: &SelectionArgs, path: &Path) -> Result<()> {
    let filter = args.query.filter_without_range()?;
    ensure!(
        args.query.time_range().is_unbounded()
            && !filter.can_drop_samples()
            && !filter.changes_stacks(),
        "--format sysprof takes no filters; it copies the whole capture"
    );
    let copy_to = |writer: &mut Writer| -> Result<()> {
        let keeps_arguments = !args.query.no_arguments;
        for warning in
            heap::expand(&args.input.open(&args.query.symbols.search()?)?, writer, keeps_arguments)?
        {
            log::warn!("{warning}");
        }
        Ok(())
    };
    if path == Path::new("-") {
        return copy_to(&mut Writer::from_stream(io::stdout()));
    }
    let (mut output, mut writer) = Output::create(path)?;
    copy_to(&mut writer)?;
    output.publish(true)
}

/// Exports one Parquet file, or a partitioned folder of them. The captures are loaded one at a
/// time, so there may be any number of them.
fn export_parquet(args: &SelectionArgs, output: &Path) -> Result<()> {
    let SelectionArgs { input, metric, query } = args;
    let mut range = query.time_range();
    let mut paths = input.paths()?;
    range.narrow(&mut paths)?;
    let symbol_dirs = query.symbols.search()?;
    let is_stdout = output == Path::new("-");
    ensure!(
        !(is_stdout && io::stdout().is_terminal()),
        "this format is not text; give -o FILE or -o FOLDER"
    );
    ensure!(
        Compression::for_name(output).is_none(),
        "Parquet has its own compression; give a name that ends in .parquet"
    );
    let is_folder =
        !is_stdout && (output.is_dir() || Format::from_path(output) != Some(Format::Parquet));
    // A single file is built in memory, so that a bad input does not damage an existing output.
    let mut bytes = Vec::new();
    let mut table = parquet::Table::new(&mut bytes)?;
    let mut overlaps = Overlaps::default();
    for path in paths {
        let profile = Profile::load(&input.import.open(&path, &symbol_dirs)?, &symbol_dirs)?;
        // The name must not depend on `--no-arguments`, or a second export would add a second file.
        let file_name = parquet::partition_file_name(&profile.info, &path);
        let profile = query.redact(profile);
        if let Some(recording) = profile.info.recordings().next() {
            let system = (recording.boot_id.clone(), recording.pid_namespace);
            if let Some(warning) =
                overlaps.add(&path.to_string_lossy(), system, profile.sample_extent())
            {
                log::warn!("{warning}");
            }
        }
        let mut add_rows = || {
            let filter = query.filter_for(&profile, range)?;
            let selection = Selection::new(&profile, *metric, &filter)?;
            for warning in warnings::serious_warnings(&selection) {
                log::warn!("{}: {warning}", path.display());
            }
            let rows = parquet::CaptureRows::new(&selection, metric.is_some())?;
            if is_folder { rows.write_partitions(output, &file_name) } else { table.add(&rows) }
        };
        add_rows().with_context(|| path.display().to_string())?;
    }
    table.finish()?;
    if is_folder { Ok(()) } else { write_to(output, None, |out| Ok(out.write_all(&bytes)?)) }
}
