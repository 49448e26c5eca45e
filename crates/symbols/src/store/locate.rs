//! The one search for a binary. It never accepts a file by its name alone if there is better proof.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::binary::{Binary, Segment};
use crate::mapped::open_regular;

/// What proves that a file is the one that a process ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(String),
    /// A rebuilt file often gets the inode of the old one. So the file must also be unchanged since
    /// the recording, whose time is given in nanoseconds since 1970.
    Inode {
        inode: u64,
        recorded_at_nanos: i64,
    },
    /// The file's loaded segments, for formats that record nothing better.
    Segments(Vec<Segment>),
    /// Only the file's name, which proves nothing. The user must ask for this.
    Name,
}

impl Identity {
    pub(super) fn matches(&self, binary: &Binary) -> bool {
        match self {
            Self::BuildId(id) => binary.build_id() == Some(id),
            Self::Inode { inode, recorded_at_nanos } => binary.metadata().is_some_and(|file| {
                file.ino() == *inode && change_time(file) <= *recorded_at_nanos
            }),
            Self::Name => true,
            Self::Segments(segments) => binary.segments().eq(segments.iter().copied()),
        }
    }
}

fn change_time(file: &Metadata) -> i64 {
    file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec())
}

/// Returns the first of `candidates` that `load` accepts, and that has `identity` if one is given.
pub(super) fn locate(
    candidates: impl IntoIterator<Item = PathBuf>,
    identity: Option<&Identity>,
    mut load: impl FnMut(File, &Path) -> Option<Binary>,
) -> Option<Binary> {
    candidates.into_iter().filter(|path| path.is_absolute()).find_map(|path| {
        let binary = load(open_regular(&path)?, &path)?;
        identity.is_none_or(|identity| identity.matches(&binary)).then_some(binary)
    })
}
