//! Groups marks by their kind, and optionally by their message or by one of its fields.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::IndexMap;
use crate::model::{Events, Mark};

#[derive(Clone, Debug)]
pub enum GroupBy {
    Message,
    /// The value of `NAME=VALUE` in the message, which is how spans write their fields.
    Field(String),
}

pub struct MarkGroup<'a> {
    pub group: &'a str,
    pub name: &'a str,
    /// The message or the field's value, if the marks are grouped by one and have it.
    pub key: Option<String>,
    /// The durations in nanoseconds, in increasing order. There is at least one.
    pub durations: Vec<u64>,
}

impl<'a> MarkGroup<'a> {
    /// Returns the groups with the largest total first.
    pub fn collect<'m>(
        events: &'a Events,
        marks: impl Iterator<Item = &'m Mark>,
        by: Option<&GroupBy>,
    ) -> Vec<Self> {
        let mut durations = IndexMap::<(u32, Option<String>), Vec<u64>>::default();
        for mark in marks {
            let key = by.and_then(|by| match by {
                GroupBy::Message => {
                    Some(events.message(mark)).filter(|text| !text.is_empty()).map(Cow::into_owned)
                }
                GroupBy::Field(name) => field(&events.message(mark), name).map(str::to_owned),
            });
            durations.entry((mark.kind, key)).or_default().push(mark.duration.0 as u64);
        }
        durations.sort_unstable_keys();
        let mut groups = Vec::new();
        for ((kind, key), mut durations) in durations {
            durations.sort_unstable();
            let (group, name) = &events.mark_kinds[kind as usize];
            groups.push(Self { group, name, key, durations });
        }
        groups.sort_by_cached_key(|group| Reverse((group.total(), group.durations.len())));
        groups
    }

    pub fn title(&self) -> String {
        let key = self.key.as_ref().map(|key| format!(" {key}")).unwrap_or_default();
        format!("{}/{}{key}", self.group, self.name)
    }

    pub fn total(&self) -> u64 {
        self.durations.iter().copied().fold(0, u64::saturating_add)
    }

    /// Uses the nearest rank, so that the result is the duration of a real mark.
    pub fn percentile(&self, percent: usize) -> u64 {
        self.durations[(self.durations.len() * percent).div_ceil(100).max(1) - 1]
    }
}

/// A value in quotes ends at its closing quote. Any other ends before the next field.
fn field<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    let starts = std::iter::once(0).chain(message.match_indices(' ').map(|(at, _)| at + 1));
    let value =
        starts.filter_map(|at| message[at..].strip_prefix(name)?.strip_prefix('=')).next_back()?;
    if let Some(quoted) = value.strip_prefix('"') {
        let end = quoted.match_indices('"').find(|(at, _)| !quoted[..*at].ends_with('\\'));
        return Some(end.map_or(quoted, |(at, _)| &quoted[..at]));
    }
    let starts_field = |text: &str| {
        text.trim_start_matches(|letter: char| letter.is_alphanumeric() || "_.".contains(letter))
            .starts_with('=')
    };
    let end = value.match_indices(' ').find(|(at, _)| starts_field(&value[at + 1..]));
    Some(end.map_or(value, |(at, _)| &value[..at]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn fields_may_be_quoted_or_have_spaces() {
        let message = r#"hello user="a \"b\" c" route=GET /a?x=1 http.id=7"#;
        let values =
            ["user", "route", "http.id", "id", "hello"].map(|name| super::field(message, name));
        assert_eq!(values, [Some(r#"a \"b\" c"#), Some("GET /a?x=1"), Some("7"), None, None]);
    }
}
