//! The tree view: the call tree, from each program down.

use syscap_profile::{CallNode, Selection};

use super::outline::{Node, Outline};
use super::table::Limits;

pub fn outline<'a>(selection: &'a Selection<'a>, limits: Limits) -> Outline<'a> {
    let (calls, self_values) = selection.call_tree();
    let totals = calls.totals(&self_values);
    let mut programs = 0;
    let mut nodes = Vec::new();
    for (node, branch, depth) in calls.outline(&totals, limits.min_value.max(1)) {
        programs += usize::from(depth == 0);
        if programs > limits.max_rows {
            break;
        }
        let (name, label, library) = match branch {
            CallNode::Program(name) => (name, name, None),
            CallNode::Function(id) => {
                let function = selection.profile.code.function(id);
                (&*function.name, selection.profile.code.label(id), Some(&*function.library))
            }
        };
        let self_value = self_values[node.slot()];
        nodes.push(Node { depth, name, label, library, self_value, total: totals[node.slot()] });
    }
    // One of the tree's slots is the root, which has no row.
    let pruned_below = (nodes.len() + 1 < calls.slots()).then_some(limits.min_value);
    Outline { selection, nodes, children_label: "what it calls", pruned_below }
}
