//! The web viewer: a single HTML file that shows a profile and needs no network.
//!
//! The modules in `page/` are concatenated into one script, so no two may declare the same name. The
//! profile follows in compressed form, so that text from a capture is never parsed as markup.

mod columns;
mod data;
mod events;
mod explanations;
mod peer;
mod rows;
mod server;

use std::io::{self, Write};

use base64::Engine;
pub use server::Server;
use syscap_base::text::{escape_markup, truncate};
use syscap_capture::Compression;
use syscap_profile::Selection;

use crate::shared::title::title;

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("page/", $name, ".js"))),*] };
}

/// The JavaScript modules, each listed after the modules that it imports.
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
    "lines",
    "events",
    "marks",
    "explanations",
    "details",
    "main"
];

/// Concatenates the modules, without their `import` statements and `export` keywords.
fn bundle_script() -> String {
    let mut script = String::new();
    let mut is_inside_import = false;
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if is_inside_import || line.starts_with("import ") {
            is_inside_import = !line.ends_with(';');
        } else {
            script.extend([line.strip_prefix("export ").unwrap_or(line), "\n"]);
        }
    }
    script
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let data = base64::prelude::BASE64_STANDARD
        .encode(Compression::Gzip.compress(&data::encode(selection))?);
    write!(
        out,
        include_str!("page/index.html"),
        title = escape_markup(&truncate(&title(selection.profile), 200)),
        style = include_str!("page/style.css"),
        script = bundle_script(),
    )?;
    writeln!(out, r#"<script id="data" type="application/octet-stream">{data}</script>"#)
}
