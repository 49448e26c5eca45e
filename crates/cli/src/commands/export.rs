//! `syscap export`

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syscap_format::Writer;

use super::selection::SelectionArgs;
use super::to_stdout;
use crate::capture::{Output, heap};
use crate::export::Format;
use crate::report;
use crate::text::say;

/// Write a profile for another tool
#[derive(clap::Args)]
pub struct Export {
    /// The file to write; - is standard output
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
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let is_input =
            identity(&output).is_some_and(|it| Some(it) == identity(&selection.input.file));
        ensure!(!is_input, "{name} is the capture itself; write to another file");

        if format == Format::Sysprof {
            return for_sysprof(&selection, &output);
        }
        selection.with(|selection| {
            report::warnings(selection).iter().for_each(|warning| say!("{warning}"));
            if output == Path::new("-") {
                return to_stdout(|out| Ok(format.write(out, selection)?));
            }
            let write = || {
                let mut out = BufWriter::new(File::create(&output)?);
                format.write(&mut out, selection)?;
                out.flush()
            };
            write().with_context(|| format!("cannot write {name}"))
        })
    }
}

fn for_sysprof(selection: &SelectionArgs, path: &Path) -> Result<()> {
    let filter = selection.filter()?;
    ensure!(
        !filter.narrows() && filter.hide.is_none(),
        "--format sysprof takes no filters; it copies the whole capture"
    );
    let (mut output, mut writer) = match path == Path::new("-") {
        true => (None, Writer::from_stream(std::io::stdout())),
        false => Output::create(path).map(|(output, writer)| (Some(output), writer))?,
    };
    heap::expand(&selection.input.open()?, &mut writer)?.iter().for_each(|note| say!("{note}"));
    output.iter_mut().try_for_each(|output| output.publish(true))
}
