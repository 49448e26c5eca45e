//! The processes view: the process tree, with siblings in the order in which they started.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::micros;
use syscap_format::{Nanos, Tid};
use syscap_profile::{Process, Selection};
use unicode_width::UnicodeWidthStr;

use super::outline::guides;
use super::style::{bold, dim};
use super::table::{Limits, Table, print_omitted};
use crate::shared::shorten::shorten_command;

pub struct Processes<'a> {
    selection: &'a Selection<'a>,
    rows: Vec<Row<'a>>,
    omitted: usize,
}

struct Row<'a> {
    process: &'a Process,
    depth: usize,
    self_value: u64,
    /// The value of the process and all its descendants.
    total: u64,
    threads: BTreeMap<Tid, ThreadRow<'a>>,
}

#[derive(Clone, Default)]
struct ThreadRow<'a> {
    name: &'a str,
    value: u64,
}

impl<'a> Processes<'a> {
    pub fn new(selection: &'a Selection<'a>, limits: Limits) -> Self {
        let mut rows = relevant_rows(selection);
        let count = rows.len();
        // The largest rows are kept. A parent is at least as large as its child and wins a tie, so
        // no child is kept without its parent.
        let mut ranks: Vec<_> = rows.iter().map(|row| Reverse(row.total)).zip(0..).collect();
        ranks.sort_unstable();
        let first_omitted = ranks.get(limits.max_rows);
        let mut index = 0usize;
        rows.retain(|row| {
            let rank = (Reverse(row.total), index);
            index += 1;
            row.total >= limits.min_value && first_omitted.is_none_or(|first| rank < *first)
        });
        Self { selection, omitted: count - rows.len(), rows }
    }

    /// Returns the process's start time and its wall time within the capture, in microseconds.
    fn start_and_wall_time(&self, process: &Process) -> (u64, u64) {
        let (capture_start, capture_end) =
            self.selection.profile.info.time_range.unwrap_or_default();
        let start = process.start.unwrap_or(capture_start);
        let end = process.end.unwrap_or(capture_end);
        let between = |from: Nanos, to: Nanos| to.0.saturating_sub(from.0).max(0) as u64 / 1_000;
        (between(capture_start, start), between(start, end))
    }
}

/// Returns the threads of each process, indexed like the profile's processes.
fn threads_by_process<'a>(selection: &Selection<'a>) -> Vec<BTreeMap<Tid, ThreadRow<'a>>> {
    let profile = selection.profile;
    let mut threads = vec![BTreeMap::<Tid, ThreadRow<'_>>::new(); profile.processes.len()];
    let mut rows = selection.rows.clone();
    // In this order, a thread that survives an exec ends up with its later name.
    rows.sort_unstable_by_key(|row| row.thread);
    for row in rows {
        let thread = profile.thread(row.thread);
        let entry = threads[thread.process.0 as usize].entry(thread.tid).or_default();
        entry.name = &thread.name;
        entry.value += row.value;
    }
    threads
}

/// Returns the rows of the processes worth showing and of their ancestors, in preorder.
fn relevant_rows<'a>(selection: &Selection<'a>) -> Vec<Row<'a>> {
    let processes = &selection.profile.processes;
    let mut threads = threads_by_process(selection);
    let mut rows = Vec::new();
    let mut ancestor_rows = Vec::new();
    let mut parent_rows = Vec::<Option<usize>>::new();
    for (index, depth) in preorder(processes) {
        let threads = std::mem::take(&mut threads[index]);
        let self_value = threads.values().map(|thread| thread.value).sum();
        ancestor_rows.truncate(depth);
        parent_rows.push(ancestor_rows.last().copied());
        ancestor_rows.push(rows.len());
        rows.push(Row {
            process: &processes[index],
            depth,
            self_value,
            total: self_value,
            threads,
        });
    }

    // A process without samples is still shown if it started or exited during the recording, as
    // most processes of a build do.
    let filter = selection.filter;
    let is_relevant = |Row { process, self_value, .. }: &Row<'_>| {
        let started_or_exited = process.is_confirmed && process.start.or(process.end).is_some();
        *self_value > 0
            || filter.pids.as_ref().is_some_and(|pids| pids.contains(&process.pid))
            || (started_or_exited && !filter.can_drop_samples())
    };
    let mut is_shown: Vec<bool> = rows.iter().map(is_relevant).collect();
    for (index, parent) in parent_rows.into_iter().enumerate().rev() {
        if let Some(parent) = parent {
            rows[parent].total += rows[index].total;
            is_shown[parent] |= is_shown[index];
        }
    }
    rows.into_iter().zip(is_shown).filter_map(|(row, is_shown)| is_shown.then_some(row)).collect()
}

/// Returns each process's index and depth, with parents before their children.
fn preorder(processes: &[Process]) -> Vec<(usize, usize)> {
    let mut children = vec![Vec::new(); processes.len()];
    for (index, process) in processes.iter().enumerate() {
        if let Some(parent) = process.parent {
            children[parent.0 as usize].push(index);
        }
    }
    let roots = (0..processes.len()).filter(|&index| processes[index].parent.is_none());
    let mut order = Vec::new();
    let mut is_visited = vec![false; processes.len()];
    // Reused PIDs can form a cycle of parents that no root reaches, so every process is tried too.
    for root in roots.chain(0..processes.len()) {
        let mut pending = vec![(root, 0)];
        while let Some((index, depth)) = pending.pop() {
            if !std::mem::replace(&mut is_visited[index], true) {
                order.push((index, depth));
                pending.extend(children[index].iter().rev().map(|&child| (child, depth + 1)));
            }
        }
    }
    order
}

fn value_cells([pid, start, wall, self_value, total]: [&str; 5]) -> String {
    format!("{pid:>7} {start:>8} {wall:>8} {self_value:>9} {total:>9}  ")
}

impl Table for Processes<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let metric = self.selection.metric;
        let titles = value_cells(["PID", "Start", "Wall", metric.title(), "+Children"]);
        let free_width = width.saturating_sub(titles.len());
        writeln!(out, "{}", bold(&format!("{titles}Command")))?;
        let depths: Vec<usize> = self.rows.iter().map(|row| row.depth).collect();
        for (row, guide) in self.rows.iter().zip(guides(&depths, true, free_width / 2)) {
            let process = row.process;
            let (start, wall) = self.start_and_wall_time(process);
            let start = if process.start.is_some() { micros(start) } else { "before".into() };
            // The wall time is a lower bound if the process started or exited outside the capture.
            let bound = if process.start.and(process.end).is_none() { ">" } else { "" };
            let cells = value_cells([
                &process.pid.to_string(),
                &start,
                &format!("{bound}{}", micros(wall)),
                &metric.format(row.self_value),
                &metric.format(row.total),
            ]);
            let command_width = free_width.saturating_sub(guide.text.width());
            let command = shorten_command(&process.command_line, command_width);
            writeln!(out, "{cells}{}{command}", dim(&guide.text))?;
        }
        print_omitted(out, self.omitted, "process")
    }

    fn to_json(&self) -> Value {
        let profile = self.selection.profile;
        let rows = self.rows.iter().map(|Row { process, depth, self_value, total, threads }| {
            let (start, wall) = self.start_and_wall_time(process);
            let threads = threads.iter().map(
                |(tid, thread)| json!({ "tid": tid.0, "name": thread.name, "self": thread.value }),
            );
            json!({
                "depth": depth,
                "pid": process.pid.0,
                "parent": process.parent.map(|parent| profile.process(parent).pid.0),
                "name": &*process.name,
                "command": &*process.command_line,
                "start": process.start.map(|_| start),
                "wall": wall,
                "exited": process.end.is_some(),
                "self": self_value,
                "total": total,
                "threads": threads.collect::<Vec<_>>(),
            })
        });
        rows.collect()
    }
}
