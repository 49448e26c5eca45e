//! Expands a stack into a list, for the formats that spell out every stack.

use syscap_profile::{FunctionId, NodeId, Selection};

/// Returns `convert` of each function in `stack`, outermost first.
///
/// `convert` is called from the leaf outward.
pub fn map_functions<T>(
    selection: &Selection<'_>,
    stack: NodeId,
    convert: impl FnMut(FunctionId) -> T,
) -> Vec<T> {
    let code = &selection.profile.code;
    let frames = selection.stacks.ancestry(stack);
    let mut items: Vec<T> =
        frames.map(|(_, location)| code.location(location).function).map(convert).collect();
    items.reverse();
    items
}
