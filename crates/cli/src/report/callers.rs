//! The inverted tree: from a function up through its callers.

use foldhash::HashMap;

use super::Bounds;
use super::outline::{Node, Outline};
use crate::profile::{FunctionId, NodeId, Selection};

/// Samples on their way up: the frame reached, their value, and how much of it was in the function
/// that they started from itself.
#[derive(Clone, Copy)]
struct Climber {
    frame: NodeId,
    total: u64,
    own: u64,
}

/// Starts from each leaf, or with a focus from the innermost function that it matches. Only what is
/// shown is built, since a whole inverted tree shares almost nothing.
pub fn outline<'a>(selection: &'a Selection<'a>, bounds: Bounds) -> Outline<'a> {
    let (code, stacks) = (&selection.profile.code, &*selection.stacks);
    let is_start =
        code.matcher(|name| selection.filter.focus.as_ref().is_none_or(|it| it.is_match(name)));
    let starts = selection.rows.iter().map(|row| {
        let found = stacks.ancestry(row.stack).find(|&(_, location)| is_start(location));
        let frame = found.map_or(row.stack, |(frame, _)| frame);
        Climber { frame, total: row.value, own: if frame == row.stack { row.value } else { 0 } }
    });

    let mut is_pruned = false;
    let mut group = |climbers: Vec<Climber>, depth: usize, limit: usize| {
        let mut groups = HashMap::<FunctionId, (u64, u64, Vec<Climber>)>::default();
        for climber in climbers {
            let Some((caller, location)) = stacks.get(climber.frame) else { continue };
            let (total, own, next) = groups.entry(code.location(location).function).or_default();
            (*total, *own) = (*total + climber.total, *own + climber.own);
            next.push(Climber { frame: caller, own: 0, ..climber });
        }
        let mut groups: Vec<_> =
            groups.into_iter().map(|(function, sums)| (depth, function, sums)).collect();
        groups.sort_unstable_by_key(|&(_, function, (total, ..))| {
            (std::cmp::Reverse(total), function)
        });
        let kept = groups
            .iter()
            .take(limit)
            .take_while(|(.., (total, ..))| *total >= bounds.least)
            .count();
        is_pruned |= kept < groups.len();
        groups.into_iter().take(kept).rev()
    };

    let mut nodes = Vec::new();
    let mut waiting: Vec<_> = group(starts.collect(), 0, bounds.limit).collect();
    while let Some((depth, function, (total, own, climbers))) = waiting.pop() {
        let function = code.function(function);
        nodes.push(Node {
            depth,
            name: &function.name,
            library: Some(&function.library),
            own,
            total,
        });
        waiting.extend(group(climbers, depth + 1, usize::MAX));
    }
    Outline {
        selection,
        nodes,
        relation: "its callers",
        pruned_below: is_pruned.then_some(bounds.least),
    }
}
