//! Rewrites the forms of `perf.data` that the parser cannot read into temporary files that it can.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::file::record_end;
use super::layout::{
    PIPE_HEADER_BYTES, RawFile, SECTION_BYTES, feature, header_field, record_type,
};

const TEMPORARY: &str = "cannot make a temporary file";

fn copy(mut source: &File, range: Range<u64>, target: &mut File) -> io::Result<u64> {
    source.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut source.take(range.end.saturating_sub(range.start)), target)
}

/// Removes the formats of tracepoints from a pipe. The parser would take them for records.
pub fn without_tracing_data(file: File) -> Result<File> {
    let raw = RawFile::new(file)?;
    if raw.u64(header_field::HEADER_SIZE) != Some(PIPE_HEADER_BYTES) {
        return Ok(raw.file);
    }
    let mut offset = PIPE_HEADER_BYTES;
    // The formats come among perf's own records, before the first of the kernel's.
    while let Some((header, end)) = raw.record_header(offset).zip(record_end(&raw, offset))
        && header.kind >= record_type::HEADER_ATTR
    {
        if header.kind == record_type::TRACING_DATA {
            let mut rewritten = tempfile::tempfile().context(TEMPORARY)?;
            copy(&raw.file, 0..offset, &mut rewritten)?;
            copy(&raw.file, end.min(raw.len)..raw.len, &mut rewritten)?;
            return Ok(rewritten);
        }
        offset = end;
    }
    Ok(raw.file)
}

/// Joins the files `data`, `data.0`, `data.1` and so on. The result is the first file, followed by the records
/// of all files and a new table of its features.
pub fn join_folder(folder: &Path) -> Result<File> {
    let main = RawFile::new(File::open(folder.join("data"))?)?;
    let records = main.section(header_field::DATA_SECTION).context("its file `data` is damaged")?;
    let parts: Vec<_> = (0..)
        .map(|number| folder.join(format!("data.{number}")))
        .take_while(|path| path.is_file())
        .collect();
    ensure!(
        parts.len() < 2 || !main.has_feature(feature::COMPRESSED),
        "syscap cannot read what perf has recorded with both --threads and -z; record without one of them"
    );
    let mut joined = tempfile::tempfile().context(TEMPORARY)?;
    copy(&main.file, 0..main.len, &mut joined)?;
    let mut size = copy(&main.file, records.clone(), &mut joined)?;
    for path in parts {
        size += io::copy(&mut File::open(path)?, &mut joined)?;
    }
    let mut entry = [0; SECTION_BYTES as usize];
    let mut offset = records.end;
    for number in 0..256 {
        if main
            .u64(header_field::FEATURE_BITS + u64::from(number / 64 * 8))
            .is_some_and(|bits| bits >> (number % 64) & 1 != 0)
        {
            main.file.read_exact_at(&mut entry, offset).context("its file `data` is cut short")?;
            offset += SECTION_BYTES;
            joined.write_all(if number == feature::FOLDER { &[] } else { &entry })?;
        }
    }
    let features = main.feature_bits() & !(1 << feature::FOLDER);
    for (field, value) in [
        (header_field::DATA_SECTION, main.len),
        (header_field::DATA_SECTION + 8, size),
        (header_field::FEATURE_BITS, features),
    ] {
        joined.write_all_at(&value.to_le_bytes(), field)?;
    }
    joined.rewind()?;
    Ok(joined)
}
