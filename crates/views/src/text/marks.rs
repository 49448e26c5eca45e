//! The marks view: the count and the durations of each kind of mark.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{count, nanos};
use syscap_profile::Selection;

use super::columns;
use super::table::{Limits, Table, print_empty, print_omitted};

pub struct Marks<'a> {
    rows: Vec<Row<'a>>,
    omitted: usize,
    capture_has_any: bool,
}

struct Row<'a> {
    group: &'a str,
    name: &'a str,
    count: u64,
    // The durations are in nanoseconds.
    total: u64,
    median: u64,
    p99: u64,
    max: u64,
}

/// Uses the nearest rank, so that the result is the duration of a real mark.
fn percentile(durations: &mut [u64], percent: usize) -> u64 {
    let rank = (durations.len() * percent).div_ceil(100);
    *durations.select_nth_unstable(rank - 1).1
}

impl<'a> Marks<'a> {
    pub fn new(selection: &'a Selection<'a>, limits: Limits) -> Self {
        let events = &selection.profile.events;
        // One thread's fast mark may lie inside another thread's slow mark of the same kind. So if
        // the filter matches any mark of a kind, only the matching marks of that kind count.
        let matches_filter = selection.filter.mark_matcher(selection.profile);
        let mut kind_has_match = vec![false; events.mark_kinds.len()];
        for mark in &events.marks {
            kind_has_match[mark.kind as usize] |= matches_filter(mark);
        }
        let mut durations_by_kind = vec![Vec::new(); events.mark_kinds.len()];
        for mark in selection.marks() {
            let kind = mark.kind as usize;
            if matches_filter(mark) || !kind_has_match[kind] {
                durations_by_kind[kind].push(mark.duration.0 as u64);
            }
        }

        let mut rows = Vec::new();
        for ((group, name), mut durations) in events.mark_kinds.iter().zip(durations_by_kind) {
            if durations.is_empty() {
                continue;
            }
            rows.push(Row {
                group,
                name,
                count: durations.len() as u64,
                total: durations.iter().copied().fold(0, u64::saturating_add),
                median: percentile(&mut durations, 50),
                p99: percentile(&mut durations, 99),
                max: percentile(&mut durations, 100),
            });
        }
        rows.sort_by_key(|row| std::cmp::Reverse((row.total, row.count)));
        let omitted = rows.len().saturating_sub(limits.max_rows);
        rows.truncate(limits.max_rows);
        Self { rows, omitted, capture_has_any: !events.marks.is_empty() }
    }
}

impl Table for Marks<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        if self.rows.is_empty() {
            return print_empty(out, "marks", self.capture_has_any);
        }
        let row = |row: &Row<'_>| {
            [
                count(row.count),
                nanos(row.total),
                nanos(row.median),
                nanos(row.p99),
                nanos(row.max),
                format!("{}/{}", row.group, row.name),
            ]
        };
        let rows: Vec<_> = self.rows.iter().map(row).collect();
        columns::print(out, width, ["Count", "Total", "Median", "p99", "Max", "Mark"], 5, &rows)?;
        print_omitted(out, self.omitted, "mark")
    }

    fn to_json(&self) -> Value {
        let micros = |nanos: u64| nanos as f64 / 1e3;
        let rows = self.rows.iter().map(|row| {
            json!({
                "group": row.group,
                "name": row.name,
                "count": row.count,
                "total": micros(row.total),
                "median": micros(row.median),
                "p99": micros(row.p99),
                "max": micros(row.max),
            })
        });
        rows.collect()
    }
}
