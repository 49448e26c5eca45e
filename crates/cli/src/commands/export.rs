//! `syscap export`

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::selection::SelectionArgs;
use super::to_stdout;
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
