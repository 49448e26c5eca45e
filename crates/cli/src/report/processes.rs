//! The tree of processes, in the order in which they started.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_format::{Nanos, Tid};
use unicode_width::UnicodeWidthStr;

use super::outline::guides;
use super::screen::{bold, faint};
use super::{Bounds, Table, more_rows};
use crate::profile::{Process, Selection};
use crate::symbols::library_name;
use crate::text::{fit, harmless, micros};

pub struct Processes<'a> {
    selection: &'a Selection<'a>,
    rows: Vec<Row<'a>>,
    left_out: usize,
}

struct Row<'a> {
    process: &'a Process,
    depth: usize,
    own: u64,
    /// With all its descendants.
    total: u64,
    threads: BTreeMap<Tid, (&'a str, u64)>,
}

impl<'a> Processes<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let profile = selection.profile;
        let mut threads = vec![BTreeMap::<Tid, (&str, u64)>::new(); profile.processes.len()];
        let mut rows = selection.rows.clone();
        // A thread that lives through an exec goes by its later name.
        rows.sort_unstable_by_key(|row| row.thread);
        for row in rows {
            let thread = profile.thread(row.thread);
            let (name, value) = threads[thread.process.0 as usize].entry(thread.tid).or_default();
            (*name, *value) = (&thread.name, *value + row.value);
        }

        let (mut rows, mut path) = (Vec::<Row<'_>>::new(), Vec::<usize>::new());
        // For each row, its parent's.
        let mut parents = Vec::new();
        for (index, depth) in family_order(&profile.processes) {
            let threads = std::mem::take(&mut threads[index]);
            let own = threads.values().map(|(_, value)| value).sum();
            path.truncate(depth);
            parents.push(path.last().copied());
            path.push(rows.len());
            rows.push(Row { process: &profile.processes[index], depth, own, total: own, threads });
        }
        // One without samples is of interest if it came or went, as most of a build's do.
        let filter = selection.filter;
        let mut is_shown: Vec<bool> = rows
            .iter()
            .map(|Row { process, own, .. }| {
                let came_or_went = process.is_evident && process.start.or(process.end).is_some();
                *own > 0
                    || filter.pids.contains(&process.pid)
                    || (came_or_went && !filter.narrows())
            })
            .collect();
        for (index, parent) in parents.into_iter().enumerate().rev() {
            if let Some(parent) = parent {
                rows[parent].total += rows[index].total;
                is_shown[parent] |= is_shown[index];
            }
        }
        let shown =
            rows.into_iter().zip(is_shown).filter_map(|(row, is_shown)| is_shown.then_some(row));
        let mut rows: Vec<_> = shown.collect();
        let all = rows.len();
        // The largest stay. A parent is at least as large as its child, and comes first among equals.
        let mut ranks: Vec<_> =
            rows.iter().map(|row| std::cmp::Reverse(row.total)).zip(0..).collect();
        ranks.sort_unstable();
        let (first_left_out, mut index) = (ranks.get(bounds.limit), 0..);
        rows.retain(|row| {
            let rank = (std::cmp::Reverse(row.total), index.next().unwrap_or(usize::MAX));
            row.total >= bounds.least && first_left_out.is_none_or(|first| rank < *first)
        });
        Self { selection, left_out: all - rows.len(), rows }
    }

    /// When it started and how long it lived within the capture, in microseconds.
    fn times(&self, process: &Process) -> (u64, u64) {
        let (first, last) = self.selection.profile.facts.time_range.unwrap_or_default();
        let (start, end) = (process.start.unwrap_or(first), process.end.unwrap_or(last));
        let between = |from: Nanos, to: Nanos| to.0.saturating_sub(from.0).max(0) as u64 / 1_000;
        (between(first, start), between(start, end))
    }
}

/// Each process's index and depth, parents before their children.
fn family_order(processes: &[Process]) -> Vec<(usize, usize)> {
    let mut children = vec![Vec::new(); processes.len()];
    for (index, process) in processes.iter().enumerate() {
        process.parent.into_iter().for_each(|parent| children[parent.0 as usize].push(index));
    }
    // Ids that were reused can make a ring of parents, which no root leads to.
    let roots = (0..processes.len()).filter(|&index| processes[index].parent.is_none());
    let (mut order, mut is_placed) = (Vec::new(), vec![false; processes.len()]);
    for root in roots.chain(0..processes.len()) {
        let mut waiting = vec![(root, 0)];
        while let Some((index, depth)) = waiting.pop() {
            if !std::mem::replace(&mut is_placed[index], true) {
                order.push((index, depth));
                waiting.extend(children[index].iter().rev().map(|&child| (child, depth + 1)));
            }
        }
    }
    order
}

/// A long command line loses its folders, and then all but the words that look like files.
fn fit_command(line: &str, columns: usize) -> String {
    let line = harmless(line);
    if line.width() <= columns {
        return line.into_owned();
    }
    let without_folder = |word| if str::starts_with(word, '-') { word } else { library_name(word) };
    let mut words: Vec<&str> = line.split(' ').map(without_folder).collect();
    if words.join(" ").width() > columns {
        let is_file = |word: &str| word.contains('.') && !word.starts_with('-');
        if words.iter().skip(1).any(|word| is_file(word)) {
            words.iter_mut().skip(1).filter(|word| !is_file(word)).for_each(|word| *word = "…");
            words.dedup();
        }
    }
    fit(&words.join(" "), columns)
}

impl Table for Processes<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let metric = self.selection.metric;
        let cells = |[pid, start, wall, own, total]: [&str; 5]| {
            format!("{pid:>7} {start:>8} {wall:>8} {own:>9} {total:>9}  ")
        };
        let titles = cells(["PID", "Start", "Wall", metric.title(), "+Children"]);
        let room = width.saturating_sub(titles.len());
        writeln!(out, "{}", bold(&format!("{titles}Command")))?;
        let depths: Vec<usize> = self.rows.iter().map(|row| row.depth).collect();
        for (row, guide) in self.rows.iter().zip(guides(&depths, true, room / 2)) {
            let process = row.process;
            let (start, wall) = self.times(process);
            let start = if process.start.is_some() { micros(start) } else { "before".into() };
            let outlives = if process.start.and(process.end).is_none() { ">" } else { "" };
            let (pid, wall) = (process.pid.to_string(), format!("{outlives}{}", micros(wall)));
            let cells =
                cells([&pid, &start, &wall, &metric.show(row.own), &metric.show(row.total)]);
            let command =
                fit_command(&process.command_line, room.saturating_sub(guide.text.width()));
            writeln!(out, "{cells}{}{command}", faint(&guide.text))?;
        }
        more_rows(out, self.left_out, "process")
    }

    fn to_json(&self) -> Value {
        let rows = self.rows.iter().map(|Row { process, depth, own, total, threads }| {
            let (start, wall) = self.times(process);
            let thread = |(tid, (name, own)): (&Tid, &(&str, u64))| json!({ "tid": tid.0, "name": name, "self": own });
            json!({
                "depth": depth,
                "pid": process.pid.0,
                "parent": process.parent.map(|parent| self.selection.profile.process(parent).pid.0),
                "name": &*process.name,
                "command": &*process.command_line,
                "start": process.start.map(|_| start),
                "wall": wall,
                "exited": process.end.is_some(),
                "self": own,
                "total": total,
                "threads": threads.iter().map(thread).collect::<Vec<_>>(),
            })
        });
        rows.collect()
    }
}
