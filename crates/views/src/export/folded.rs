//! Writes folded stacks, one on each line: `process;outermost;...;leaf VALUE`.

use std::io::{self, Write};

use foldhash::HashMap;
use syscap_base::text::escape_control;
use syscap_profile::{CallNode, NodeId, Selection, Tree};

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (calls, self_values) = selection.call_tree();
    let mut names = HashMap::<CallNode<'_>, String>::default();
    for (.., branch) in calls.iter() {
        names.entry(branch).or_insert_with(|| match branch {
            CallNode::Program(name) => frame_name(name),
            CallNode::Function(id) => frame_name(&selection.profile.code.function(id).name),
        });
    }
    // The format has no libraries, so functions of the same name in two libraries must share a line.
    // Rebuilding the tree with names as its keys merges them.
    let mut lines = Tree::<&str>::default();
    let mut line_of_call = vec![NodeId::ROOT; calls.slots()];
    let mut values = vec![0; calls.slots()];
    for (node, parent, branch) in calls.iter() {
        let line = lines.child(line_of_call[parent.slot()], &names[&branch]);
        line_of_call[node.slot()] = line;
        values[line.slot()] += self_values[node.slot()];
    }

    let mut path = Vec::new();
    for (node, name, depth) in lines.outline(&lines.totals(&values), 1) {
        path.truncate(depth);
        path.push(name);
        if values[node.slot()] > 0 {
            writeln!(out, "{} {}", path.join(";"), values[node.slot()])?;
        }
    }
    Ok(())
}

/// Replaces semicolons, as in Rust's array types, because the format cannot escape its separator.
fn frame_name(name: &str) -> String {
    if name.is_empty() {
        syscap_capture::UNKNOWN.into()
    } else {
        escape_control(name).replace(';', ",")
    }
}
