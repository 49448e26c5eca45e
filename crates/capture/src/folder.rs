//! Finds the captures in a folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Replaces each folder in `paths` by the captures in it and below it, sorted by name.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        if path.is_dir() {
            search(path, &mut found)?;
        } else {
            found.push(path.clone());
        }
        ensure!(found.len() > before, "the folder {} has no .syscap file", path.display());
        found[before..].sort();
    }
    Ok(found)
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
            && entry.path().metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
        {
            found.push(entry.path());
        }
    }
    Ok(())
}
