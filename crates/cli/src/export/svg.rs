//! A flame graph in one SVG file. It is whole without its script, which adds zoom and search.

use std::io::{self, Write};

use crate::profile::{Branch, Function, Kind, NodeId, Selection, Tree};
use crate::report;
use crate::text::{fit, markup, percent};

const SCRIPT: &str = include_str!("flame.js");
const ROW: usize = 18;
const TOP: usize = 52;
/// The width that labels are cut for, until the script knows the real one.
const COLUMNS: f64 = 1200.0 / 7.0;
/// Frames with a smaller share are left out.
const NARROWEST: u64 = 20_000;

/// How a frame looks.
pub struct Look<'a> {
    pub name: &'a str,
    /// Follows the name in its tooltip.
    pub details: String,
    pub colour: String,
}

/// The hue goes by the library.
pub fn hue(function: &Function) -> Option<u32> {
    let hash = function
        .library
        .bytes()
        .fold(7u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    match function.kind() {
        Kind::Marker => None,
        Kind::Kernel => Some(25),
        Kind::Script => Some(52),
        Kind::Native => Some(95 + hash % 17 * 14),
    }
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let ((calls, own), metric) = (selection.calls(), selection.metric);
    let totals = calls.totals(&own);
    let look = |node: NodeId, branch| {
        let (name, library, hue) = match branch {
            Branch::Program(name) => (name, "", None),
            Branch::Function(id) => {
                let function = selection.profile.code.function(id);
                (&*function.name, &*function.library, hue(function))
            }
        };
        let total = totals[node.slot()];
        let details =
            format!("{}, {} {library}", metric.show(total), percent(total, selection.total));
        let lightness = 72 + name.len() * 7 % 9;
        Look {
            name,
            details,
            colour: hue.map_or("#ccc".into(), |hue| format!("hsl({hue},65%,{lightness}%)")),
        }
    };
    let subtitle = format!("{}: {}", metric.name(), metric.show(selection.total));
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    draw(out, [&report::title(selection.profile), &subtitle], &calls, &totals, look)
}

/// Writes the `svg` element. A node is as wide as its total.
pub fn draw<'a, K: Copy + Eq + std::hash::Hash>(
    out: &mut dyn Write,
    [title, subtitle]: [&str; 2],
    tree: &Tree<K>,
    totals: &[u64],
    look: impl Fn(NodeId, K) -> Look<'a>,
) -> io::Result<()> {
    let all = totals[NodeId::ROOT.slot()];
    let frames = tree.outline(totals, (all / NARROWEST).max(1));
    let height = TOP + ROW * (frames.iter().map(|frame| frame.2).max().unwrap_or(0) + 2);
    let (title, subtitle) = (markup(&fit(title, 110)), markup(subtitle));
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
    // Where the next frame starts at each depth.
    let mut starts = vec![0];
    for (node, key, depth) in frames {
        starts.truncate(depth + 1);
        let (start, total) = (starts[depth], totals[node.slot()]);
        starts[depth] += total;
        starts.push(start);
        let ([x, width], y) =
            ([start, total].map(|value| 100.0 * value as f64 / all as f64), TOP + ROW * depth);
        let Look { name, details, colour } = look(node, key);
        let columns = (width / 100.0 * COLUMNS) as usize;
        let label = if columns < 4 { String::new() } else { markup(&fit(name, columns - 1)) };
        let (name, details) = (markup(name), markup(details.trim_end()));
        writeln!(
            out,
            r#"<svg x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW}" data-start="{start}" data-total="{total}"><title>{name}&#10;{details}</title><rect width="100%" height="100%" fill="{colour}"/><text x="3" y="13">{label}</text></svg>"#
        )?;
    }
    let empty =
        if all == 0 { r#"<text x="6" y="66">There is nothing to show.</text>"# } else { "" };
    writeln!(out, "</g>{empty}\n<script>//<![CDATA[\n{SCRIPT}//]]></script>\n</svg>")
}
