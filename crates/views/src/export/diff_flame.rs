//! Writes a differential flame graph, in which red frames have grown and blue frames have shrunk.
//!
//! Each stack is as wide as the larger of its two values, so that code that has disappeared is
//! still visible.

use std::io::{self, Write};

use syscap_profile::NodeId;
use syscap_profile::diff::Diff;

use super::svg::{self, FrameStyle, XML_DECLARATION};

const RED_HUE: u32 = 0;
const BLUE_HUE: u32 = 215;

fn draw(out: &mut dyn Write, diff: &Diff, [title, summary]: [&str; 2]) -> io::Result<()> {
    let round = |values: &Vec<f64>| values.iter().map(|value| value.round() as u64).collect();
    let [self_before, self_after]: [Vec<u64>; 2] = diff.self_values.each_ref().map(round);
    let self_widths: Vec<u64> =
        self_before.iter().zip(&self_after).map(|(before, after)| *before.max(after)).collect();
    let widths = diff.calls.totals(&self_widths);
    let totals_before = diff.calls.totals(&self_before);
    let totals_after = diff.calls.totals(&self_after);
    let style_of = |node: NodeId, name: u32| {
        let before = totals_before[node.slot()];
        let after = totals_after[node.slot()];
        let change = before.abs_diff(after);
        let (sign, hue) = if after >= before { ('+', RED_HUE) } else { ('-', BLUE_HUE) };
        // The colour is at full strength once a value has doubled or halved.
        let strength = (2.0 * change as f64 / before.max(after).max(1) as f64).min(1.0);
        let colour =
            format!("hsl({hue},{:.0}%,{:.0}%)", 90.0 * strength.sqrt(), 90.0 - 22.0 * strength);
        let [before, after, change] =
            [before, after, change].map(|value| diff.metric.format(value));
        let details = format!("{before} before, {after} after: {sign}{change}");
        FrameStyle { name: &diff.names[name as usize], details, colour }
    };
    let subtitle = format!("{summary} Red has grown, and blue has shrunk.");
    svg::draw(out, [title, &subtitle], &diff.calls, &widths, style_of)
}

/// `titles` holds the title and the subtitle.
pub fn write_svg(out: &mut dyn Write, diff: &Diff, titles: [&str; 2]) -> io::Result<()> {
    writeln!(out, "{XML_DECLARATION}")?;
    draw(out, diff, titles)
}
