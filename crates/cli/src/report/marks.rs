//! How often each kind of mark came, and how long it took.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Bounds, Table, columns, more_rows};
use crate::profile::Selection;
use crate::text::{count, nanos};

pub struct Marks<'a> {
    rows: Vec<Row<'a>>,
    left_out: usize,
    is_filtered: bool,
}

struct Row<'a> {
    kind: &'a (String, String),
    count: u64,
    /// The total, the median, the 99th percentile and the longest, in nanoseconds.
    times: [u64; 4],
}

impl<'a> Marks<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let (profile, events) = (selection.profile, &selection.profile.events);
        let mut durations = vec![Vec::new(); events.mark_kinds.len()];
        let is_picked = selection.filter.picks(profile);
        // A quick frame of one thread may lie inside a slow one of another, and is still not slow.
        let mut is_picked_kind = vec![false; events.mark_kinds.len()];
        events.marks.iter().for_each(|mark| is_picked_kind[mark.kind as usize] |= is_picked(mark));
        for mark in selection.marks() {
            let kind = mark.kind as usize;
            if is_picked(mark) || !is_picked_kind[kind] {
                durations[kind].push(mark.duration.0 as u64);
            }
        }

        let rows = events.mark_kinds.iter().zip(durations).filter(|(_, all)| !all.is_empty()).map(
            |(kind, mut all)| {
                let (len, total) = (all.len(), all.iter().copied().fold(0, u64::saturating_add));
                // By nearest rank, so that each is the length of a real mark.
                let [median, p99, max] = [50, 99, 100]
                    .map(|percent| *all.select_nth_unstable((len * percent).div_ceil(100) - 1).1);
                Row { kind, count: len as u64, times: [total, median, p99, max] }
            },
        );
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| std::cmp::Reverse((row.times[0], row.count)));
        let left_out = rows.len().saturating_sub(bounds.limit);
        rows.truncate(bounds.limit);
        Self { rows, left_out, is_filtered: !events.marks.is_empty() }
    }
}

impl Table for Marks<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        if self.rows.is_empty() {
            return super::none(out, "marks", self.is_filtered);
        }
        let row = |row: &Row<'_>| {
            let ([total, median, p99, max], (group, name)) = (row.times.map(nanos), row.kind);
            [count(row.count), total, median, p99, max, format!("{group}/{name}")]
        };
        let rows: Vec<_> = self.rows.iter().map(row).collect();
        columns::print(out, width, ["Count", "Total", "Median", "p99", "Max", "Mark"], 5, &rows)?;
        more_rows(out, self.left_out, "mark")
    }

    fn to_json(&self) -> Value {
        let rows = self.rows.iter().map(|Row { kind: (group, name), count, times }| {
            let [total, median, p99, max] = times.map(|nanos| nanos as f64 / 1e3);
            json!({ "group": group, "name": name, "count": count, "total": total, "median": median, "p99": p99, "max": max })
        });
        rows.collect()
    }
}
