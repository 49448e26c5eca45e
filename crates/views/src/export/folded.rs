//! Writes folded stacks, one on each line: `process;outermost;...;leaf VALUE`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use syscap_base::text::escape_control;
use syscap_profile::{CallNode, NodeId, Selection, Tree};

use super::stack::map_frames;

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (calls, self_values) = selection.call_tree();
    let mut names = HashMap::<CallNode<'_>, String>::default();
    for (.., branch) in calls.iter() {
        names.entry(branch).or_insert_with(|| match branch {
            CallNode::Program(name) => frame_name(name),
            CallNode::Function(id) => frame_name(selection.profile.code.label(id)),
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

/// Like [`write()`], but names each script frame with its file and line: `hot (app.py:12)`.
pub fn write_with_lines(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let code = &selection.profile.code;
    let name_of = |frame| {
        let function = code.function_at(frame);
        if function.script_file.is_none() {
            return frame_name(&function.name);
        }
        frame_name(&format!("{} ({})", function.name, function.place(code.location(frame).line)))
    };
    let mut values = BTreeMap::<String, u64>::new();
    for row in &selection.rows {
        let mut names = map_frames(selection, row.stack, name_of);
        let program = &selection.profile.thread(row.thread).program;
        if !program.is_empty() {
            names.insert(0, frame_name(program));
        }
        *values.entry(names.join(";")).or_default() += row.value;
    }
    for (stack, value) in values {
        writeln!(out, "{stack} {value}")?;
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
