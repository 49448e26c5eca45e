//! The callers view: an inverted call tree, which leads from a function up through its callers.
//!
//! An inverted tree shares few nodes between stacks, so the whole of it would be huge. Only the
//! visible part is built. Each stack has a cursor that moves outward one frame at a time, and the
//! cursors at each level are grouped by function.

use std::cmp::Reverse;

use foldhash::HashMap;
use syscap_profile::{FunctionId, NodeId, Selection};

use super::outline::{Node, Outline};
use super::table::Limits;

/// A position in one stack.
#[derive(Clone, Copy)]
struct Cursor {
    frame: NodeId,
    /// The stack's value.
    total: u64,
    /// The stack's value if `frame` is its leaf, and otherwise 0.
    self_value: u64,
}

/// The stacks that have reached the same function by the same path.
struct Group {
    function: FunctionId,
    total: u64,
    self_value: u64,
    /// The stacks' cursors, already moved on to the function's callers.
    callers: Vec<Cursor>,
}

/// Starts from the leaf of each stack or, with `--focus`, from the innermost matching function.
pub fn outline<'a>(selection: &'a Selection<'a>, limits: Limits) -> Outline<'a> {
    let code = &selection.profile.code;
    let focus = selection.filter.focus.as_ref().map(|pattern| pattern.matcher(code));
    let is_start = |location| focus.as_ref().is_none_or(|matches| matches(location));
    let starts = selection.rows.iter().map(|row| {
        let found = selection.stacks.ancestry(row.stack).find(|&(_, location)| is_start(location));
        let frame = found.map_or(row.stack, |(frame, _)| frame);
        let self_value = if frame == row.stack { row.value } else { 0 };
        Cursor { frame, total: row.value, self_value }
    });

    let mut is_pruned = false;
    // The smallest group comes first, so that the largest is popped first.
    let mut visible_groups = |cursors: Vec<Cursor>, depth: usize, max_groups: usize| {
        let mut groups = group_by_function(selection, cursors);
        let count = groups.len();
        groups.truncate(max_groups);
        groups.retain(|group| group.total >= limits.min_value);
        is_pruned |= groups.len() < count;
        groups.into_iter().rev().map(move |group| (depth, group))
    };

    let mut nodes = Vec::new();
    let mut pending: Vec<_> = visible_groups(starts.collect(), 0, limits.max_rows).collect();
    while let Some((depth, group)) = pending.pop() {
        let function = code.function(group.function);
        nodes.push(Node {
            depth,
            name: &function.name,
            label: code.label(group.function),
            library: Some(&function.library),
            self_value: group.self_value,
            total: group.total,
        });
        pending.extend(visible_groups(group.callers, depth + 1, usize::MAX));
    }
    Outline {
        selection,
        nodes,
        children_label: "its callers",
        pruned_below: is_pruned.then_some(limits.min_value),
    }
}

/// Returns the groups, largest first. A cursor that is past its outermost frame is dropped.
fn group_by_function(selection: &Selection<'_>, cursors: Vec<Cursor>) -> Vec<Group> {
    let mut groups = HashMap::<FunctionId, Group>::default();
    for cursor in cursors {
        let Some((caller, location)) = selection.stacks.get(cursor.frame) else { continue };
        let function = selection.profile.code.location(location).function;
        let empty = || Group { function, total: 0, self_value: 0, callers: Vec::new() };
        let group = groups.entry(function).or_insert_with(empty);
        group.total += cursor.total;
        group.self_value += cursor.self_value;
        group.callers.push(Cursor { frame: caller, total: cursor.total, self_value: 0 });
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| (Reverse(group.total), group.function));
    groups
}
