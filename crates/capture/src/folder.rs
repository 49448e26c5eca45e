//! Finds the captures in a folder, and names those that a rotating recorder writes there.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const TIME_FORMAT: &str = "%Y-%m-%dT%H%M%S%.3fZ";
/// The end of the name of a rotated file.
pub const SEGMENT_EXTENSION: &str = ".syscap.zst";

pub fn time_for_file_name(time: Timestamp) -> String {
    time.strftime(TIME_FORMAT).to_string()
}

/// When a rotated file begins, or `None` if `path` does not have the name of one.
pub fn segment_start(path: &Path) -> Option<Timestamp> {
    let time = path.file_name()?.to_str()?.strip_suffix(SEGMENT_EXTENSION)?;
    TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()
}

/// Replaces each folder in `paths` by the captures in it and below it, sorted by name.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        if path.is_dir() && !is_perf_folder(path) {
            search(path, &mut found)?;
        } else {
            found.push(path.clone());
        }
        ensure!(found.len() > before, "the folder {} has no .syscap file", path.display());
        found[before..].sort();
    }
    Ok(found)
}

/// Whether `perf record` wrote the folder, as it does with `--threads`.
pub fn is_perf_folder(path: &Path) -> bool {
    let mut magic = [0; 8];
    let data = Some(path.join("data")).filter(|data| data.is_file());
    data.is_some_and(|data| {
        fs::File::open(data).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
    }) && &magic == b"PERFILE2"
}

/// Does not follow links to folders, and skips hidden and empty files.
fn search(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let cannot = || format!("cannot read the folder {}", folder.display());
    for entry in fs::read_dir(folder).with_context(cannot)? {
        let entry = entry.with_context(cannot)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&entry.path(), found)?;
        } else if [".syscap", ".syscap.zst", ".syscap.gz"].iter().any(|it| name.ends_with(it))
            && let Some(file) = entry.path().metadata().ok().filter(|it| it.is_file())
        {
            match file.len() {
                0 => log::warn!("{} is empty, and was skipped", entry.path().display()),
                _ => found.push(entry.path()),
            }
        }
    }
    Ok(())
}
