//! Writes a flame graph as one SVG file. The graph is complete without its script, which only adds
//! zoom and search.

use std::hash::Hash;
use std::io::{self, Write};

use syscap_base::text::{escape_markup, percent, truncate};
use syscap_profile::{CallNode, HotLines, NodeId, Selection, Tree};

use crate::shared::colour::hue;
use crate::shared::flame::{self, FrameBox};
use crate::shared::title::title;

pub const XML_DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const SCRIPT: &str = include_str!("flame.js");
const ROW_HEIGHT: usize = 18;
const HEADER_HEIGHT: usize = 52;
/// The graph's width in characters, which labels assume until the script measures the real width.
const ASSUMED_COLUMNS: f64 = 1200.0 / 7.0;

/// The text and colour of one frame.
pub struct FrameStyle<'a> {
    pub name: &'a str,
    /// The tooltip's second line, below the name.
    pub details: String,
    pub colour: String,
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let metric = selection.metric;
    let (calls, self_values) = selection.call_tree();
    let totals = calls.totals(&self_values);
    let code = &selection.profile.code;
    let hot_lines = HotLines::new(selection);
    let style_of = |node: NodeId, branch| {
        let (name, place, hue) = match branch {
            CallNode::Program(name) => (name, String::new(), None),
            CallNode::Function(id) => (code.label(id), hot_lines.place(id), hue(code.function(id))),
        };
        let total = totals[node.slot()];
        let details =
            format!("{}, {} {place}", metric.format(total), percent(total, selection.total));
        // The lightness varies with the name, so that neighbours from one library differ.
        let lightness = 72 + name.len() * 7 % 9;
        let colour = hue.map_or("#ccc".into(), |hue| format!("hsl({hue},65%,{lightness}%)"));
        FrameStyle { name, details, colour }
    };
    let subtitle = format!("{}: {}", metric.name(), metric.format(selection.total));
    writeln!(out, "{XML_DECLARATION}")?;
    draw(out, [&title(selection.profile), &subtitle], &calls, &totals, style_of)
}

/// Writes the `svg` element. Each node's width is proportional to its entry in `totals`.
pub fn draw<'a, K: Copy + Eq + Hash>(
    out: &mut dyn Write,
    [title, subtitle]: [&str; 2],
    tree: &Tree<K>,
    totals: &[u64],
    style_of: impl Fn(NodeId, K) -> FrameStyle<'a>,
) -> io::Result<()> {
    let root_total = totals[NodeId::ROOT.slot()];
    let frames = flame::layout(tree, totals);
    let max_depth = frames.iter().map(|frame| frame.depth).max().unwrap_or(0);
    let height = HEADER_HEIGHT + ROW_HEIGHT * (max_depth + 2);
    let title = escape_markup(&truncate(title, 110));
    let subtitle = escape_markup(subtitle);
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" id="flame" width="100%" height="{height}" font-family="monospace" font-size="11.6">
<style>#frames svg, #search {{ cursor: pointer }} #frames rect {{ stroke: #fff }} #frames .match rect {{ fill: #e879f9 }} #frames .outer {{ opacity: .5 }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="6" y="20" font-size="15" font-weight="bold">{title}</text>
<text x="6" y="40">{subtitle}</text>
<text id="search" x="99.5%" y="40" text-anchor="end"></text>
<g id="frames">"##
    )?;
    let to_percent = |value: u64| 100.0 * value as f64 / root_total as f64;
    for FrameBox { node, key, depth, start, total } in frames {
        let x = to_percent(start);
        let y = HEADER_HEIGHT + ROW_HEIGHT * depth;
        let width = to_percent(total);
        let FrameStyle { name, details, colour } = style_of(node, key);
        let columns = (width / 100.0 * ASSUMED_COLUMNS) as usize;
        let label =
            if columns < 4 { String::new() } else { escape_markup(&truncate(name, columns - 1)) };
        let name = escape_markup(name);
        let details = escape_markup(details.trim_end());
        writeln!(
            out,
            r#"<svg x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW_HEIGHT}" data-start="{start}" data-total="{total}"><title>{name}&#10;{details}</title><rect width="100%" height="100%" fill="{colour}"/><text x="3" y="13">{label}</text></svg>"#
        )?;
    }
    let empty =
        if root_total == 0 { r#"<text x="6" y="66">There is nothing to show.</text>"# } else { "" };
    writeln!(out, "</g>{empty}\n<script>//<![CDATA[\n{SCRIPT}//]]></script>\n</svg>")
}
