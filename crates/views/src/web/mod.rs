//! The web viewer: a single HTML file that shows a profile and needs no network.
//!
//! The modules in `page/` are concatenated into one script, so no two may declare the same name. The
//! profile follows in compressed form, so that text from a capture is never parsed as markup.

mod code;
mod columns;
mod comparison;
mod data;
mod events;
mod explanations;
mod frames;
mod marks;
mod metrics;
mod peer;
mod processes;
mod rows;
mod server;
mod stacks;

use std::io::{self, Write};

use base64::Engine;
pub use comparison::ComparisonText;
pub use server::Server;
use syscap_base::text::{escape_markup, truncate};
use syscap_capture::Compression;
use syscap_profile::Selection;
use syscap_profile::diff::Diff;

use crate::shared::title::title;

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("page/", $name, ".js"))),*] };
}

/// The JavaScript modules, each listed after the modules that it imports.
const MODULES: &[&str] = &modules![
    "ui/dom",
    "ui/format",
    "model/columns",
    "model/profile",
    "model/state",
    "model/regex",
    "model/search",
    "model/preorder",
    "model/recursion",
    "model/shown",
    "model/threads",
    "model/marks",
    "model/scope",
    "model/sums",
    "model/lines",
    "model/trees",
    "model/actions",
    "ui/colour",
    "ui/scroll",
    "ui/sorting",
    "ui/table",
    "ui/figures",
    "ui/menu",
    "ui/keys",
    "ui/function_bar",
    "ui/selection_bar",
    "ui/trail",
    "ui/tabs",
    "timeline/track",
    "timeline/activity",
    "timeline/event_tracks",
    "timeline/mark_tracks",
    "timeline/process_tracks",
    "timeline/axis",
    "timeline/names",
    "timeline/timeline",
    "panels/flame",
    "panels/calls",
    "panels/functions",
    "panels/lines",
    "panels/annotation_rows",
    "panels/annotation",
    "panels/chart_layout",
    "panels/chart",
    "panels/mark_kinds",
    "panels/marks",
    "panels/logs",
    "panels/processes",
    "panels/explanations",
    "panels/mark_changes",
    "panels/details",
    "main"
];

const STYLES: [&str; 2] = [include_str!("page/layout.css"), include_str!("page/panels.css")];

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
    write_page(out, &title(selection.profile), &data::encode(selection))
}

/// Writes a page that compares two profiles.
pub fn write_comparison(
    out: &mut dyn Write,
    diff: &Diff,
    text: &ComparisonText<'_>,
) -> io::Result<()> {
    write_page(out, text.title, &comparison::encode(diff, text))
}

fn write_page(out: &mut dyn Write, title: &str, data: &[u8]) -> io::Result<()> {
    let data = base64::prelude::BASE64_STANDARD.encode(Compression::Gzip.compress(data)?);
    write!(
        out,
        include_str!("page/index.html"),
        title = escape_markup(&truncate(title, 200)),
        style = STYLES.concat(),
        script = bundle_script(),
    )?;
    writeln!(out, r#"<script id="data" type="application/octet-stream">{data}</script>"#)
}
