//! Self and total values by some key of a frame, for the views that are plain lists.

use std::hash::Hash;

use foldhash::HashMap;

use super::{Bounds, Sort};
use crate::profile::{LocationId, Selection};
use crate::text::percent;

pub const TITLES: &str = "  Self             Total           ";

pub struct Entry<K> {
    pub key: K,
    pub own: u64,
    pub total: u64,
    /// Whether every frame with the key was inlined.
    pub is_inlined: bool,
    /// How many frames of the stack being visited have the key.
    open: u32,
}

/// The entries within `bounds`, largest first, and how many others there are.
pub fn tally<K: Copy + Eq + Hash>(
    selection: &Selection<'_>,
    sort: Sort,
    bounds: Bounds,
    key_of: impl Fn(LocationId) -> K,
) -> (Vec<Entry<K>>, usize) {
    let code = &selection.profile.code;
    let own = selection.by_stack();
    let totals = selection.stacks.totals(&own);
    let (mut entries, mut indices) = (Vec::<Entry<K>>::new(), HashMap::default());
    let mut path: Vec<usize> = Vec::new();
    for (node, location, depth) in selection.stacks.outline(&totals, 1) {
        path.drain(depth..).for_each(|left| entries[left].open -= 1);
        let index = *indices.entry(key_of(location)).or_insert_with_key(|&key| {
            entries.push(Entry { key, own: 0, total: 0, is_inlined: true, open: 0 });
            entries.len() - 1
        });
        let entry = &mut entries[index];
        entry.own += own[node.slot()];
        // A function that recurses is on the stack once as far as its total goes.
        if entry.open == 0 {
            entry.total += totals[node.slot()];
        }
        entry.is_inlined &= code.location(location).is_inlined;
        entry.open += 1;
        path.push(index);
    }
    let size = |entry: &Entry<K>| match sort {
        Sort::Own => (entry.own, entry.total),
        Sort::Total => (entry.total, entry.own),
    };
    // Stable, so that among equals a caller comes before what it calls.
    entries.sort_by_key(|entry| std::cmp::Reverse(size(entry)));
    let all = entries.len();
    entries.retain(|entry| size(entry).0 >= bounds.least);
    entries.truncate(bounds.limit);
    let left_out = all - entries.len();
    (entries, left_out)
}

/// The cells under [`TITLES`].
pub fn cells(selection: &Selection<'_>, own: u64, total: u64) -> String {
    let cell = |value| {
        format!("{:>6} {:>9}", percent(value, selection.total), selection.metric.show(value))
    };
    format!("{}  {} ", cell(own), cell(total))
}
