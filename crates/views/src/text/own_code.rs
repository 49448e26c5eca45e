//! The section of a report that lists the user's own hottest lines, when libraries fill the main table.

use std::io::{self, Write};

use syscap_profile::{CodeTable, Filter, Frames, MetricSource, Selection};

use super::functions::Functions;
use super::lines::Lines;
use super::options::Sort;
use super::style::bold;
use super::table::Limits;

const MAX_ROWS: usize = 5;

/// Returns the section, which is empty unless most of the self value is in libraries that the user's
/// code called.
pub fn section(selection: &Selection<'_>, width: usize) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    if !is_filled_by_libraries(selection) {
        return Ok(out);
    }
    let filter = Filter { frames: Frames::Own, ..selection.filter.clone() };
    let mut own = selection.with_filter(&filter);
    let stacks = &own.stacks;
    let code = &selection.profile.code;
    own.rows
        .retain(|row| stacks.get(row.stack).is_some_and(|(_, leaf)| !CodeTable::is_reserved(leaf)));
    let hottest = own.rows.iter().max_by_key(|row| row.value).and_then(|row| stacks.get(row.stack));
    let has_lines = hottest.is_some_and(|(_, leaf)| code.location(leaf).line > 0);

    let subject =
        if selection.metric.source() == MetricSource::Heap { "allocations" } else { "time" };
    let title =
        format!("Your own code, with the {subject} of the libraries that it calls (--frames own):");
    writeln!(out, "{}", bold(&syscap_base::text::truncate(&title, width)))?;
    let limits = Limits { max_rows: MAX_ROWS, min_value: (selection.total / 200).max(1) };
    if has_lines {
        Lines::new(&own, Sort::SelfValue, limits).print_rows(&mut out, width)?;
    } else {
        Functions::new(&own, Sort::SelfValue, limits).print_rows(&mut out, width)?;
    }
    Ok(out)
}

/// Points to `--frames own`, for a table that has no such section.
pub fn own_code_hint(selection: &Selection<'_>) -> Option<&'static str> {
    is_filled_by_libraries(selection).then_some(
        "Most of the cost is in libraries; --frames own gives it to your functions that call them.",
    )
}

fn is_filled_by_libraries(selection: &Selection<'_>) -> bool {
    if selection.filter.frames != Frames::Default {
        return false;
    }
    let is_own = selection.filter.own_locations(&selection.profile.code);
    let mut has_own_frame = vec![false; selection.stacks.slots()];
    let values = selection.self_values();
    let (mut in_own_code, mut below_own_code) = (0, 0);
    for (node, parent, location) in selection.stacks.iter() {
        has_own_frame[node.slot()] = is_own(location) || has_own_frame[parent.slot()];
        if is_own(location) {
            in_own_code += values[node.slot()];
        } else if has_own_frame[node.slot()] {
            below_own_code += values[node.slot()];
        }
    }
    below_own_code > in_own_code && below_own_code >= selection.total / 10
}
