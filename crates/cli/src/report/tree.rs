//! The call tree, from each program down.

use super::Bounds;
use super::outline::{Node, Outline};
use crate::profile::{Branch, Selection};

pub fn outline<'a>(selection: &'a Selection<'a>, bounds: Bounds) -> Outline<'a> {
    let (calls, own) = selection.calls();
    let totals = calls.totals(&own);
    let mut programs = 0;
    let shown =
        calls.outline(&totals, bounds.least.max(1)).into_iter().take_while(|&(.., depth)| {
            programs += usize::from(depth == 0);
            programs <= bounds.limit
        });
    let nodes = shown.map(|(node, branch, depth)| {
        let (name, library) = match branch {
            Branch::Program(name) => (name, None),
            Branch::Function(id) => {
                let function = selection.profile.code.function(id);
                (&*function.name, Some(&*function.library))
            }
        };
        Node { depth, name, library, own: own[node.slot()], total: totals[node.slot()] }
    });
    let nodes: Vec<Node<'_>> = nodes.collect();
    let pruned_below = (nodes.len() + 1 < calls.slots()).then_some(bounds.least);
    Outline { selection, nodes, relation: "what it calls", pruned_below }
}
