//! Expands a stack into a list, for the formats that spell out every stack.

use syscap_profile::{LocationId, NodeId, Selection};

/// Returns `convert` of each frame in `stack`, outermost first.
///
/// `convert` is called from the leaf outward.
pub fn map_frames<T>(
    selection: &Selection<'_>,
    stack: NodeId,
    convert: impl FnMut(LocationId) -> T,
) -> Vec<T> {
    let frames = selection.stacks.ancestry(stack);
    let mut items: Vec<T> = frames.map(|(_, location)| location).map(convert).collect();
    items.reverse();
    items
}
