//! The embedded files that hold names, inline frames and lines.
//!
//! They are keyed by binary and file offset, not by process and address, so each place is stored
//! once however many processes ran it. The recorder adds one such file at each flush.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::compress::Compression;
use crate::symbols::{Site, SourceFrame};

pub const FILE: &str = "syscap.names/1.zst";

/// Which file a map frame speaks of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleId {
    BuildId(Arc<str>),
    File {
        path: Arc<str>,
        inode: u64,
    },
    /// The kernel or one of its modules, in which places are plain addresses.
    Kernel(Arc<str>),
}

impl ModuleId {
    pub fn of_map(path: &str, inode: u64, build_id: Option<&str>) -> Self {
        match build_id {
            Some(id) => Self::BuildId(id.to_ascii_lowercase().into()),
            None => Self::File { path: path.into(), inode },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    strings: Vec<String>,
    modules: Vec<ModuleId>,
    sites: Vec<StoredSite>,
    /// How many parts of the capture lie between the one that it is for and itself.
    #[serde(default)]
    parts_back: usize,
}

/// Module, offset, function start, and frames of function, file and line.
type StoredSite = (usize, u64, u64, Vec<(usize, Option<usize>, u32)>);

pub fn encode<'a>(
    sites: impl Iterator<Item = (&'a ModuleId, u64, &'a Site)>,
    parts_back: usize,
) -> Result<Vec<u8>> {
    let mut strings = IndexSet::<&str, foldhash::fast::RandomState>::default();
    let mut modules = IndexSet::<&ModuleId, foldhash::fast::RandomState>::default();
    let sites = sites.map(|(module, offset, site)| {
        let frames = site.frames.iter().map(|frame| {
            let file = frame.file.as_ref().map(|file| strings.insert_full(file).0);
            (strings.insert_full(&frame.function).0, file, frame.line)
        });
        let frames = frames.collect();
        (modules.insert_full(module).0, offset, site.start, frames)
    });
    let mut sites: Vec<StoredSite> = sites.collect();
    sites.sort_unstable();
    let strings = strings.into_iter().map(str::to_owned).collect();
    let stored =
        Stored { strings, modules: modules.into_iter().cloned().collect(), sites, parts_back };
    Ok(Compression::Zstd.compress(&serde_json::to_vec(&stored)?)?)
}

/// Visits each site of a decompressed file that is in `part`, with the part that it is for. `None`
/// if it is damaged.
pub fn decode(
    bytes: &[u8],
    part: usize,
    mut visit: impl FnMut(usize, &ModuleId, u64, Site),
) -> Option<()> {
    let stored: Stored = serde_json::from_slice(bytes).ok()?;
    let strings: Vec<Arc<str>> = stored.strings.into_iter().map(Arc::from).collect();
    for (module, offset, start, frames) in stored.sites {
        let frames = frames.into_iter().map(|(function, file, line)| {
            let file = match file {
                Some(file) => Some(strings.get(file)?.clone()),
                None => None,
            };
            Some(SourceFrame { function: strings.get(function)?.clone(), file, line })
        });
        let site = Site { start, frames: frames.collect::<Option<_>>()? };
        visit(part.checked_sub(stored.parts_back)?, stored.modules.get(module)?, offset, site);
    }
    Some(())
}
