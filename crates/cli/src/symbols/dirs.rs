//! Folders in which the user keeps binaries and debug files. Only a build id tells whose a file is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use super::hex;
use super::image::Image;

const MOST_FILES: usize = 200_000;

#[derive(Default)]
pub struct SymbolDirs(HashMap<String, Vec<PathBuf>>);

impl SymbolDirs {
    /// Looks at every file under `dirs`, following links.
    pub fn search(dirs: &[PathBuf]) -> Result<Self> {
        let (mut found, mut seen) = (Self::default(), HashSet::default());
        for dir in dirs {
            fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
            let mut waiting = vec![std::path::absolute(dir)?];
            while let Some(path) = waiting.pop() {
                let metadata =
                    fs::metadata(&path).ok().filter(|it| seen.insert((it.dev(), it.ino())));
                ensure!(
                    seen.len() <= MOST_FILES,
                    "{} holds over {MOST_FILES} files; give a smaller folder",
                    dir.display()
                );
                if metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
                    waiting.extend(
                        fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()),
                    );
                } else if let Some(id) =
                    metadata.and_then(|_| Image::open(&path)?.build_id().map(hex))
                {
                    found.0.entry(id).or_default().push(path);
                }
            }
        }
        Ok(found)
    }

    pub fn with_build_id(&self, id: &str) -> &[PathBuf] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }
}
