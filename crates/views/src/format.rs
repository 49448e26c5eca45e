//! The file formats that a profile can be written in, and the choice of a writer for each.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use syscap_profile::Selection;

use crate::export::{chrome, firefox, folded, pprof, speedscope, svg};
use crate::web;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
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
    /// Returns the format that a file name's extension implies.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut extensions =
            name.rsplit('.').skip_while(|extension| ["gz", "zst", "json"].contains(extension));
        Some(match extensions.next()? {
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

    /// Fails for Parquet and Sysprof, which are written from whole captures by other functions.
    pub fn write(self, out: &mut dyn Write, selection: &Selection<'_>) -> Result<()> {
        match self {
            Self::Folded => folded::write(out, selection)?,
            Self::Svg => svg::write(out, selection)?,
            Self::Html => web::write(out, selection)?,
            Self::Pprof => pprof::write(out, selection)?,
            Self::Firefox => firefox::write(out, selection)?,
            Self::Chrome => chrome::write(out, selection)?,
            Self::Speedscope => speedscope::write(out, selection)?,
            Self::Parquet | Self::Sysprof => {
                bail!("the {self} format cannot be written from a single selection")
            }
        }
        Ok(())
    }
}
