//! Self and total values by some key of a frame, for the views that are plain lists.

use std::hash::Hash;

use foldhash::HashSet;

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
}

/// The entries within `bounds`, largest first, and how many others there are.
pub fn tally<K: Copy + Eq + Hash>(
    selection: &Selection<'_>,
    sort: Sort,
    bounds: Bounds,
    key_of: impl Fn(LocationId) -> K,
) -> (Vec<Entry<K>>, usize) {
    let mut called = HashSet::default();
    let sums: Vec<_> = (selection.stacks.sums_by(&selection.by_stack(), |location| {
        called.extend(
            (!selection.profile.code.location(location).is_inlined).then(|| key_of(location)),
        );
        key_of(location)
    }))
    .collect();
    let entry = |(key, [own, total]): (K, [u64; 2])| Entry {
        key,
        own,
        total,
        is_inlined: !called.contains(&key),
    };
    let mut entries: Vec<_> = sums.into_iter().map(entry).collect();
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
