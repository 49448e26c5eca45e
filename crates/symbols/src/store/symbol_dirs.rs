//! Indexes the folders of `--symbol-dir` by build id.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use crate::image::Image;

const MAX_FILES: usize = 200_000;

#[derive(Clone, Default)]
pub struct SymbolDirs(HashMap<String, Vec<PathBuf>>);

impl SymbolDirs {
    /// Reads the build id of every file under `dirs`, following links.
    pub fn search(dirs: &[PathBuf]) -> Result<Self> {
        let (mut found, mut seen) = (Self::default(), HashSet::default());
        for dir in dirs {
            fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
            let mut waiting = vec![std::path::absolute(dir)?];
            while let Some(path) = waiting.pop() {
                let metadata =
                    fs::metadata(&path).ok().filter(|it| seen.insert((it.dev(), it.ino())));
                ensure!(
                    seen.len() <= MAX_FILES,
                    "{} holds over {MAX_FILES} files; give a smaller folder",
                    dir.display()
                );
                if metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
                    waiting.extend(
                        fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()),
                    );
                } else if let Some(id) =
                    metadata.and_then(|_| Image::open(&path)?.build_id().map(hex::encode))
                {
                    found.0.entry(id).or_default().push(path);
                }
            }
        }
        Ok(found)
    }

    /// The files that have the same name as the one at `path`.
    pub fn with_name(&self, path: &std::path::Path) -> Vec<PathBuf> {
        let mut found: Vec<_> = self
            .0
            .values()
            .flatten()
            .filter(|file| file.file_name() == path.file_name())
            .cloned()
            .collect();
        found.sort();
        found
    }

    pub fn with_build_id(&self, id: &str) -> &[PathBuf] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }
}
