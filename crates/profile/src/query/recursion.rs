//! Collapses recursion in stacks.
//!
//! Where a stack has the same sequence of functions twice in a row, the outer copy is removed. Every
//! function stays in the stack, the leaf stays the leaf, and each caller that remains really made its
//! call. So no function's self or total value changes.

use syscap_capture::NodeId;

use crate::model::{CodeTable, LocationId, Stacks};

/// The most frames that one level of recursion may have.
const MAX_CYCLE_LEN: usize = 16;

/// Returns new stacks, and the node in them for each of `stacks`. Only the cycles that have a frame
/// which `matches` are collapsed.
pub fn collapse(
    code: &CodeTable,
    stacks: &Stacks,
    matches: impl Fn(LocationId) -> bool,
) -> (Stacks, Vec<NodeId>) {
    let mut collapsed = Stacks::default();
    let mut map = vec![NodeId::ROOT];
    // The innermost frames of the stack, leaf first.
    let mut frames = Vec::new();
    for (_, parent, location) in stacks.iter() {
        let parent = map[parent.slot()];
        frames.clear();
        frames.push(location);
        frames.extend(collapsed.ancestry(parent).map(|(_, it)| it).take(2 * MAX_CYCLE_LEN - 1));
        let function = |index: usize| code.location(frames[index]).function;
        let is_cycle = |&len: &usize| {
            (0..len).all(|index| function(index) == function(index + len))
                && frames[..len].iter().any(|&frame| matches(frame))
        };
        map.push(match (1..=frames.len() / 2).find(is_cycle) {
            None => collapsed.child(parent, location),
            Some(len) => {
                let outer = collapsed.ancestry(parent).nth(2 * len - 1);
                let outer = outer.map_or(NodeId::ROOT, |(node, _)| node);
                frames[..len].iter().rfold(outer, |caller, &frame| collapsed.child(caller, frame))
            }
        });
    }
    (collapsed, map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_sequences_are_removed() {
        for (stack, expected) in [
            ("mfffg", "mfg"),
            ("mfgfgfgf", "mfgf"),
            ("mfgf", "mfgf"),
            ("mcacb", "mcacb"),
            ("ffgffgh", "fgh"),
        ] {
            let mut code = CodeTable::new();
            let mut stacks = Stacks::default();
            let leaf = stack.chars().fold(NodeId::ROOT, |caller, name| {
                stacks.child(caller, code.add_marker(&name.to_string()))
            });
            let (collapsed, map) = collapse(&code, &stacks, |_| true);
            let names = collapsed.ancestry(map[leaf.slot()]);
            let names: String = names.map(|(_, frame)| &*code.function_at(frame).name).collect();
            assert_eq!(names.chars().rev().collect::<String>(), expected);
        }
    }
}
