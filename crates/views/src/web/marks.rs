//! Encodes marks for the page.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::truncate_bytes;
use syscap_profile::{Mark, Selection, length};

use super::columns::Columns;
use super::events::pid_and_tid;
use super::rows::page_time;

/// With more marks than this, marks of nearly the same start and duration are merged into one row.
const MAX_UNMERGED_MARKS: usize = 300_000;
/// With more marks than this, only the longest keep their messages.
const MAX_MARKS_WITH_MESSAGES: usize = 50_000;
const MAX_MESSAGE_BYTES: usize = 300;
/// The number of marks that keep all their detail in a large capture. The kinds share it equally.
const MAX_LONGEST_MARKS: usize = 2_000;

/// One or more similar marks.
struct MarkRow<'a> {
    first: &'a Mark,
    count: i32,
    total_nanos: f64,
    is_among_longest: bool,
}

pub struct MarkRows<'a> {
    selection: &'a Selection<'a>,
    /// The rows by kind and then by duration, so that the page finds a percentile by counting.
    rows: Vec<MarkRow<'a>>,
    has_all_messages: bool,
}

impl<'a> MarkRows<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Self {
        let mut marks: Vec<&Mark> = selection.marks().collect();
        marks.sort_unstable_by_key(|mark| (mark.kind, Reverse(mark.duration), mark.start));
        let kinds = || marks.chunk_by(|a, b| a.kind == b.kind);
        let longest_per_kind = (MAX_LONGEST_MARKS / kinds().count().max(1)).max(1);
        let time_step = (selection.profile.info.duration_nanos().0 / 500).max(1);
        let mut rows = Vec::<MarkRow<'_>>::new();
        let mut row_of_bucket = HashMap::default();
        for (rank, &mark) in kinds().flat_map(|marks| marks.iter().enumerate()) {
            let nanos = mark.duration.0 as f64;
            let is_among_longest = rank < longest_per_kind;
            let mut index = rows.len();
            if marks.len() > MAX_UNMERGED_MARKS && !is_among_longest {
                // The durations in one bucket differ by at most about 2%.
                let duration_bucket = (nanos.ln_1p() * 50.0) as u32;
                let bucket = (mark.kind, mark.sender, mark.start.0 / time_step, duration_bucket);
                index = *row_of_bucket.entry(bucket).or_insert(index);
            }
            if let Some(row) = rows.get_mut(index) {
                row.count += 1;
                row.total_nanos += nanos;
            } else {
                rows.push(MarkRow { first: mark, count: 1, total_nanos: nanos, is_among_longest });
            }
        }
        rows.sort_by_key(|row| (row.first.kind, row.first.duration));
        Self { selection, rows, has_all_messages: marks.len() <= MAX_MARKS_WITH_MESSAGES }
    }

    /// Returns the sorted times at which the longest marks, and the stretches in which they ran, start and end.
    pub fn longest_ends(&self) -> Vec<i64> {
        let profile = self.selection.profile;
        let mut ends = Vec::new();
        for row in self.rows.iter().filter(|row| row.is_among_longest) {
            let stretches = profile.events.suspended_stretches(row.first).unwrap_or_default();
            for span in stretches.iter().map(|it| it.span.clone()).chain([row.first.span()]) {
                ends.extend([span.start, span.end].map(|time| page_time(&profile.info, time)));
            }
        }
        ends.sort_unstable();
        ends.dedup();
        ends
    }

    pub fn encode(&self, columns: &mut Columns) -> Value {
        let Self { selection, rows, has_all_messages } = self;
        let info = &selection.profile.info;
        let events = &selection.profile.events;
        let kinds = events.mark_kinds.iter().map(|(group, name)| format!("{group}/{name}"));
        let mean_nanos =
            rows.iter().map(|row| (row.total_nanos / f64::from(row.count)).round() as i64);
        let messages = rows.iter().map(|row| {
            let message =
                (*has_all_messages || row.is_among_longest).then(|| events.message(row.first));
            truncate_bytes(message.unwrap_or_default().into(), MAX_MESSAGE_BYTES)
        });
        let stretches_of =
            |row: &MarkRow<'_>| events.suspended_stretches(row.first).filter(|_| row.count == 1);
        let stretch_counts =
            rows.iter().map(|row| stretches_of(row).map_or(-1, |it| it.len() as i32));
        let stretches = || rows.iter().filter_map(stretches_of).flatten();
        json!({
            "kinds": kinds.collect::<Vec<_>>(),
            "senders": events.senders.iter().copied().map(pid_and_tid).collect::<Vec<_>>(),
            "kind": columns.integers(rows.iter().map(|row| row.first.kind as i32)),
            "sender": columns.integers(rows.iter().map(|row| row.first.sender as i32)),
            "count": columns.integers(rows.iter().map(|row| row.count)),
            "start": columns.nanos(rows.iter().map(|row| page_time(info, row.first.start))),
            "length": columns.nearby_nanos(mean_nanos),
            "messages": messages.collect::<Vec<_>>(),
            "hasAllMessages": has_all_messages,
            "stretchCount": columns.integers(stretch_counts),
            "stretches": {
                "sender": columns.integers(stretches().map(|it| it.sender as i32)),
                "start": columns.nearby_nanos(stretches().map(|it| page_time(info, it.span.start))),
                "length": columns.nanos(stretches().map(|it| length(&it.span) as i64)),
            },
        })
    }
}
