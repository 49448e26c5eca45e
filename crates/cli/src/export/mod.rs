//! Profiles in other tools' formats.

mod folded;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::Selection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One line for each stack, as flame graph tools read
    Folded,
    /// The whole capture, with allocations as the frames that Sysprof shows
    Sysprof,
}

impl Format {
    /// The format that an output's name implies.
    pub fn for_name(path: &Path) -> Option<Self> {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("folded" | "collapsed" | "txt") => Some(Self::Folded),
            Some("syscap") => Some(Self::Sysprof),
            _ => (path == Path::new("-")).then_some(Self::Folded),
        }
    }

    pub fn write(self, out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(out, selection),
            Self::Sysprof => Err(io::Error::other("a capture is not made from a selection")),
        }
    }
}
