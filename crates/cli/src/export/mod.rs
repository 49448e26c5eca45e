//! Profiles in other tools' formats.

mod chrome;
mod firefox;
mod folded;
pub mod parquet;
mod pprof;
mod speedscope;
pub mod svg;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};

use crate::profile::Selection;
use crate::viewer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One line for each stack, as flame graph tools read: .folded
    Folded,
    /// A flame graph with zoom and search: .svg
    Svg,
    /// The page of `syscap view`: .html
    Html,
    /// All metrics, for pprof: .pb.gz, .pprof
    Pprof,
    /// For the Firefox Profiler: .firefox.json
    Firefox,
    /// Trace events, for Perfetto and Chrome: .trace.json, .chrome.json
    Chrome,
    /// For speedscope: .speedscope.json
    Speedscope,
    /// Rows for SQL engines: .parquet, or a folder that is partitioned by date and host
    Parquet,
    /// The whole capture, with allocations as the frames that Sysprof shows: .syscap
    Sysprof,
}

impl Format {
    /// The format that an output's name implies.
    pub fn for_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut words = name.rsplit('.').skip_while(|word| ["gz", "zst", "json"].contains(word));
        Some(match words.next()? {
            "folded" | "collapsed" | "txt" | "-" => Self::Folded,
            "svg" => Self::Svg,
            "html" | "htm" => Self::Html,
            "pb" | "pprof" => Self::Pprof,
            "firefox" => Self::Firefox,
            "trace" | "chrome" | "perfetto" => Self::Chrome,
            "speedscope" => Self::Speedscope,
            "parquet" => Self::Parquet,
            "syscap" => Self::Sysprof,
            _ => return None,
        })
    }

    pub fn write(self, out: &mut dyn Write, selection: &Selection<'_>) -> Result<()> {
        match self {
            Self::Folded => folded::write(out, selection)?,
            Self::Svg => svg::write(out, selection)?,
            Self::Html => viewer::write(out, selection)?,
            Self::Pprof => pprof::write(out, selection)?,
            Self::Firefox => firefox::write(out, selection)?,
            Self::Chrome => chrome::write(out, selection)?,
            Self::Speedscope => speedscope::write(out, selection)?,
            Self::Parquet | Self::Sysprof => bail!("this format is not made from one selection"),
        }
        Ok(())
    }
}
