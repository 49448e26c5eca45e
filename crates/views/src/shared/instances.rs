//! Tells apart functions whose names become equal when they are shortened, as the instances of a template do.
//!
//! Each gets a *hint*: the words of its name that the fewest of the others have, as in `sort<…> [float]`.
//! A hint does not depend on the width or on the rows that are shown, so `annotate` can find its function.

use foldhash::{HashMap, HashSet};
use syscap_base::text::{escape_control, truncate};
use unicode_width::UnicodeWidthStr;

use super::shorten::{bare_form, shorten, split_hint, words};

const MAX_HINT_WORDS: usize = 2;

pub struct InstanceHints<'a>(HashMap<&'a str, String>);

impl<'a> InstanceHints<'a> {
    /// Finds the hints of the `wanted` names. They are among `all` the names of a profile.
    pub fn new(wanted: impl Iterator<Item = &'a str>, all: impl Iterator<Item = &'a str>) -> Self {
        let mut groups: HashMap<String, HashSet<&str>> =
            wanted.map(|name| (bare_form(name), HashSet::default())).collect();
        if groups.is_empty() {
            return Self(HashMap::default());
        }
        // Shortening a name costs far more than this first test.
        let last_words: HashSet<String> =
            groups.keys().filter_map(|bare| words(bare).next_back()).map(str::to_owned).collect();
        for name in all.filter(|name| words(name).any(|word| last_words.contains(word))) {
            if let Some(group) = groups.get_mut(&bare_form(name)) {
                group.insert(name);
            }
        }
        Self(groups.values().flat_map(hints_within).collect())
    }

    /// Fits a name into `columns`. If that shortens it, the result ends with the name's hint.
    pub fn shorten(&self, name: &str, columns: usize) -> String {
        let Some(hint) = self.0.get(name).filter(|_| name.width() > columns) else {
            return shorten(name, columns);
        };
        let hint = truncate(&escape_control(hint), columns / 3);
        format!("{} [{hint}]", shorten(name, columns.saturating_sub(hint.width() + 3)))
    }

    /// Whether [`shorten`](Self::shorten) could have given `name` the hint that `label` has.
    pub fn has_hint_of(&self, name: &str, label: &str) -> bool {
        let Some(((_, shown), hint)) = split_hint(label).zip(self.0.get(name)) else {
            return false;
        };
        shown.strip_suffix('…').map_or(shown == hint, |start| hint.starts_with(start))
    }
}

/// A name whose words all the others have too gets no hint.
fn hints_within<'a>(group: &HashSet<&'a str>) -> Vec<(&'a str, String)> {
    let distinct_words = |name| words(name).collect::<super::IndexSet<_>>();
    let mut counts = HashMap::<&str, usize>::default();
    for word in group.iter().flat_map(|name| distinct_words(name)) {
        *counts.entry(word).or_default() += 1;
    }
    let hint = |&name: &&'a str| {
        let mut rare = Vec::from_iter(distinct_words(name));
        rare.retain(|word| counts[word] < group.len());
        rare.sort_by_key(|word| counts[word]);
        rare.truncate(if counts[rare.first()?] == 1 { 1 } else { MAX_HINT_WORDS });
        Some((name, rare.join(" ")))
    };
    group.iter().filter_map(hint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::shorten::abbreviates;

    #[test]
    fn a_shortened_instance_has_a_hint_that_leads_back_to_it() {
        let sort = |key, order| format!("sort<std::vector<{key}>, std::{order}<void>>(long, long)");
        let cases = [
            (sort("int", "less"), "sort<…>(…) [less int]"),
            (sort("int", "greater"), "sort<…>(…) [greater int]"),
            (sort("char", "greater"), "sort<…>(…) [char]"),
            (sort("std::pair<int, int>", "less"), "sort<…>(…) [pair]"),
            ("main".into(), "main"),
        ];
        let names = || cases.iter().map(|(name, _)| &**name);
        for (name, label) in &cases {
            let hints = InstanceHints::new([&**name].into_iter(), names());
            assert_eq!(hints.shorten(name, 36), *label);
            assert_eq!(hints.shorten(name, 100), *name);
            let pasted = format!("{label} (inl)");
            assert!(abbreviates(&pasted, name), "{pasted}");
            let found = names().filter(|other| hints.has_hint_of(other, &pasted));
            assert!(found.eq(label.contains('[').then_some(name)), "{pasted}");
        }
    }
}
