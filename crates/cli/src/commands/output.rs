//! Writes a command's results to standard output or to a file.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syscap_base::{files, text};
use syscap_capture::Compression;

const BUFFER_BYTES: usize = 64 << 10;

/// Whether the reader of the output has gone away, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `print` on buffered standard output. Styles are stripped unless the output is a terminal.
pub fn to_stdout(print: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, anstream::stdout().lock());
    print(&mut out)?;
    Ok(out.flush()?)
}

/// Runs `write` on the file at `path`, or on standard output if `path` is `-`.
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
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout());
    encode(&mut out).and_then(|()| Ok(out.flush()?)).context("cannot write to standard output")
}

/// Fails if writing `output` would overwrite `input`, under whatever name.
pub fn ensure_not_input(output: &Path, input: &Path) -> Result<()> {
    let file_id = |path: &Path| {
        let metadata = fs::metadata(path).ok()?;
        metadata.is_file().then(|| (metadata.dev(), metadata.ino()))
    };
    let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    let is_input = file_id(output).is_some_and(|id| Some(id) == file_id(input));
    ensure!(!is_input, "{} is the capture itself; write to another file", output.display());
    Ok(())
}

/// Writes `value` and a line break. JSON allows some characters in strings that a terminal would
/// interpret, so this escapes those too.
pub fn write_json(
    out: &mut dyn Write,
    value: &serde_json::Value,
    is_pretty: bool,
) -> io::Result<()> {
    let json = if is_pretty { format!("{value:#}\n") } else { format!("{value}\n") };
    let needs_escape = |character: char| character != '\n' && text::needs_escaping(character);
    for run in json.split_inclusive(needs_escape) {
        match run.char_indices().next_back().filter(|&(_, last)| needs_escape(last)) {
            Some((at, last)) => write!(out, "{}\\u{:04x}", &run[..at], u32::from(last))?,
            None => out.write_all(run.as_bytes())?,
        }
    }
    Ok(())
}
