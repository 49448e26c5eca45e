//! The page that shows a profile in a browser. It is one file, and needs no network.
//!
//! The modules in `page/` are joined into one script, so no two may declare the same name. The
//! profile follows as compressed [`data`], so that no name from a capture is ever markup.

mod columns;
mod data;
mod events;
mod peer;
mod rows;
mod server;

use std::io::{self, Write};

use base64::Engine;
pub use server::Server;

use crate::capture::Compression;
use crate::profile::Selection;
use crate::report;
use crate::text::{fit, markup};

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("page/", $name, ".js"))),*] };
}

/// Each after those that it imports.
const MODULES: &[&str] = &modules![
    "dom",
    "format",
    "profile",
    "state",
    "sums",
    "trees",
    "colour",
    "table",
    "flame",
    "tracks",
    "timeline",
    "calls",
    "functions",
    "events",
    "details",
    "main"
];

fn script() -> String {
    let mut is_import = false;
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| {
        let is_left_out = is_import || line.starts_with("import ");
        is_import = is_left_out && !line.ends_with(';');
        !is_left_out
    });
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let data = base64::prelude::BASE64_STANDARD
        .encode(Compression::Gzip.compress(&data::encode(selection))?);
    write!(
        out,
        include_str!("page/index.html"),
        title = markup(&fit(&report::title(selection.profile), 200)),
        style = include_str!("page/style.css"),
        script = script(),
    )?;
    writeln!(out, r#"<script id="data" type="application/octet-stream">{data}</script>"#)
}
