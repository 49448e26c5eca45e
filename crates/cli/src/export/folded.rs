//! Folded stacks: `process;outermost;...;leaf VALUE`.

use std::io::{self, Write};

use foldhash::HashMap;

use crate::profile::{Branch, NodeId, Selection, Tree};
use crate::text::harmless;

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (calls, own) = selection.calls();
    // Functions of one name in two libraries are one frame here, and must share their line.
    let mut spellings = HashMap::<Branch<'_>, String>::default();
    for (.., branch) in calls.iter() {
        spellings.entry(branch).or_insert_with(|| match branch {
            Branch::Program(name) => spell(name),
            Branch::Function(id) => spell(&selection.profile.code.function(id).name),
        });
    }
    let (mut lines, mut moved) = (Tree::<&str>::default(), vec![NodeId::ROOT; calls.slots()]);
    let mut values = vec![0; calls.slots()];
    for (node, parent, branch) in calls.iter() {
        let line = lines.child(moved[parent.slot()], &spellings[&branch]);
        moved[node.slot()] = line;
        values[line.slot()] += own[node.slot()];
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

/// The format has no way to escape its separator, which Rust's array types contain.
fn spell(name: &str) -> String {
    if name.is_empty() { crate::symbols::UNKNOWN.into() } else { harmless(name).replace(';', ",") }
}
