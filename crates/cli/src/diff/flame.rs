//! The differential flame graph. A stack is as wide as the larger of its two values, so that what has
//! gone shows too. Red has grown, and blue has shrunk.

use std::io::{self, Write};

use super::Diff;
use crate::export::svg::{self, Look};
use crate::profile::NodeId;
use crate::text::markup;

fn draw(out: &mut dyn Write, diff: &Diff, titles: [&str; 2]) -> io::Result<()> {
    let own = diff
        .own
        .each_ref()
        .map(|own| own.iter().map(|value| value.round() as u64).collect::<Vec<_>>());
    let widths = diff.calls.totals(
        &own[0].iter().zip(&own[1]).map(|(before, after)| *before.max(after)).collect::<Vec<_>>(),
    );
    let totals = own.map(|own| diff.calls.totals(&own));
    let look = |node: NodeId, name: u32| {
        let [before, after] = totals.each_ref().map(|totals| totals[node.slot()]);
        let (sign, hue) = if after >= before { ('+', 0) } else { ('-', 215) };
        let [from, to, by] =
            [before, after, before.abs_diff(after)].map(|value| diff.metric.show(value));
        let strength =
            (2.0 * before.abs_diff(after) as f64 / before.max(after).max(1) as f64).min(1.0);
        let colour =
            format!("hsl({hue},{:.0}%,{:.0}%)", 90.0 * strength.sqrt(), 90.0 - 22.0 * strength);
        Look {
            name: &diff.names[name as usize],
            details: format!("{from} before, {to} after: {sign}{by}"),
            colour,
        }
    };
    svg::draw(
        out,
        [titles[0], &format!("{} Red has grown, and blue has shrunk.", titles[1])],
        &diff.calls,
        &widths,
        look,
    )
}

pub fn write_svg(out: &mut dyn Write, diff: &Diff, titles: [&str; 2]) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    draw(out, diff, titles)
}

/// With the text of a report below the graph.
pub fn write_page(
    out: &mut dyn Write,
    diff: &Diff,
    titles: [&str; 2],
    report: &str,
) -> io::Result<()> {
    let policy =
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
    writeln!(
        out,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}"><link rel="icon" href="data:,"><title>{}</title>"#,
        markup(titles[0])
    )?;
    draw(out, diff, titles)?;
    writeln!(out, "<pre>{}</pre>", report.lines().map(markup).collect::<Vec<_>>().join("\n"))
}
