//! Sums self and total values for the flat views, which list functions or source lines.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashSet;
use syscap_base::text::percent;
use syscap_profile::{LocationId, Selection};

use super::options::Sort;
use super::table::Limits;

pub const VALUE_TITLES: &str = "  Self             Total           ";

pub struct Entry<K> {
    pub key: K,
    pub self_value: u64,
    pub total: u64,
    /// Whether every frame with this key was inlined.
    pub is_inlined: bool,
}

/// Groups frames by `key_of`. Returns the entries within `limits`, largest first, and the number of
/// entries omitted.
pub fn aggregate<K: Copy + Eq + Hash>(
    selection: &Selection<'_>,
    sort: Sort,
    limits: Limits,
    key_of: impl Fn(LocationId) -> K,
) -> (Vec<Entry<K>>, usize) {
    let mut not_inlined = HashSet::default();
    let record_key = |location| {
        let key = key_of(location);
        if !selection.profile.code.location(location).is_inlined {
            not_inlined.insert(key);
        }
        key
    };
    let sums: Vec<_> = selection.stacks.sums_by(&selection.self_values(), record_key).collect();
    let entries = sums.into_iter().map(|(key, [self_value, total])| Entry {
        key,
        self_value,
        total,
        is_inlined: !not_inlined.contains(&key),
    });
    let mut entries: Vec<_> = entries.collect();
    let sort_key = |entry: &Entry<K>| match sort {
        Sort::SelfValue => (entry.self_value, entry.total),
        Sort::Total => (entry.total, entry.self_value),
    };
    // The sort is stable, so among equal entries a caller stays before its callees.
    entries.sort_by_key(|entry| Reverse(sort_key(entry)));
    let count = entries.len();
    entries.retain(|entry| sort_key(entry).0 >= limits.min_value);
    entries.truncate(limits.max_rows);
    let omitted = count - entries.len();
    (entries, omitted)
}

/// Formats the cells under [`VALUE_TITLES`].
pub fn value_cells(selection: &Selection<'_>, self_value: u64, total: u64) -> String {
    let cell = |value| {
        format!("{:>6} {:>9}", percent(value, selection.total), selection.metric.format(value))
    };
    format!("{}  {} ", cell(self_value), cell(total))
}
