//! Lays out a call tree as a flame graph.

use std::hash::Hash;

use syscap_profile::{NodeId, Tree};

/// A frame narrower than the graph's width divided by this is omitted.
const RESOLUTION: u64 = 20_000;

/// The position of one node in the graph. `start` and `total` are in the metric's unit.
pub struct FrameBox<K> {
    pub node: NodeId,
    pub key: K,
    pub depth: usize,
    /// The offset from the graph's left edge.
    pub start: u64,
    /// The width.
    pub total: u64,
}

/// Places the visible nodes, with each parent before its children and the largest sibling first.
pub fn layout<K: Copy + Eq + Hash>(tree: &Tree<K>, totals: &[u64]) -> Vec<FrameBox<K>> {
    let min_total = (totals[NodeId::ROOT.slot()] / RESOLUTION).max(1);
    // For each depth, the offset at which the next frame starts.
    let mut next_starts = vec![0];
    let mut boxes = Vec::new();
    for (node, key, depth) in tree.outline(totals, min_total) {
        next_starts.truncate(depth + 1);
        let start = next_starts[depth];
        let total = totals[node.slot()];
        next_starts[depth] += total;
        next_starts.push(start);
        boxes.push(FrameBox { node, key, depth, start, total });
    }
    boxes
}
