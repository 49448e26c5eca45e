//! The profile as the page gets it. `page/profile.js` declares its shape.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::columns::Columns;
use super::events::{self, micros};
use super::rows::Rows;
use crate::export::svg::hue;
use crate::profile::{Branch, Calls, LocationId, NodeId, Selection, ThreadId};
use crate::report::{self, Sources};

/// The page has the source text of so many of each metric's hottest lines.
const LINES_WITH_TEXT: usize = 200;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

/// What rows end in: a call, and the line within its function.
#[derive(Default)]
struct Leaves<'a> {
    calls: Calls<'a>,
    all: Set<(NodeId, usize)>,
    lines: Set<LocationId>,
    known: HashMap<(ThreadId, NodeId), i32>,
}

impl<'a> Leaves<'a> {
    fn index(&mut self, selection: &Selection<'a>, thread: ThreadId, stack: NodeId) -> i32 {
        *self.known.entry((thread, stack)).or_insert_with(|| {
            let line = selection
                .stacks
                .get(stack)
                .map_or(0, |(_, location)| self.lines.insert_full(location).0);
            self.all.insert_full((self.calls.place(selection, thread, stack), line)).0 as i32
        })
    }
}

pub fn encode(selection: &Selection<'_>) -> Vec<u8> {
    let (profile, all) = (selection.profile, selection.by_metric());
    let (mut columns, mut leaves) = (Columns::default(), Leaves::default());
    let metrics: Vec<Value> =
        all.iter().map(|selection| metric(selection, &mut leaves, &mut columns)).collect();

    // Each call comes just before those inside it.
    let tree = &leaves.calls.tree;
    let (outline, mut places) = (tree.outline(&vec![1; tree.slots()], 1), vec![-1; tree.slots()]);
    outline.iter().zip(0..).for_each(|(&(node, ..), place)| places[node.slot()] = place);
    let mut branches = Set::default();
    let calls = json!({
        "parent": columns.integers(outline.iter().map(|&(node, ..)| tree.get(node).map_or(-1, |(parent, _)| places[parent.slot()]))),
        "function": columns.integers(outline.iter().map(|&(_, branch, _)| branches.insert_full(branch).0 as i32)),
    });
    let functions = branches.iter().map(|branch| match *branch {
        Branch::Program(name) => json!({ "name": name, "library": "", "hue": null, "isProgram": true }),
        Branch::Function(id) => {
            let function = profile.code.function(id);
            json!({ "name": &*function.name, "shortNames": report::shorter_names(&function.name), "library": &*function.library, "hue": hue(function), "isProgram": false })
        }
    });

    let processes = profile.processes.iter().map(|process| {
        let [start, end] = [process.start, process.end].map(|time| time.map(|time| micros(selection, time)));
        let is_shown = process.is_evident && selection.filter.keeps_process(process.pid) && start.or(end).is_some();
        json!({ "pid": process.pid.0, "name": &*process.name, "command": &*process.command_line, "parent": process.parent.map(|it| it.0), "start": start, "end": end, "cameOrWent": is_shown })
    });
    let threads = profile.threads.iter().zip(profile.thread_times());
    let threads = threads.map(|(it, time)| json!({ "process": it.process.0, "tid": it.tid.0, "name": &*it.name, "isIdle": time.is_idle }));
    let json = json!({
        "title": report::title(profile),
        "duration": (profile.facts.duration_nanos().0 as f64 / 1e3).floor() + 1.0,
        "details": report::details(&profile.facts),
        "isFiltered": selection.filter.narrows(),
        "defaultMetric": selection.metric.name(),
        "metrics": metrics,
        "functions": functions.collect::<Vec<_>>(),
        "calls": calls,
        "leaves": {
            "call": columns.integers(leaves.all.iter().map(|(call, _)| places[call.slot()])),
            "line": columns.integers(leaves.all.iter().map(|&(_, line)| line as i32)),
        },
        "lines": lines(&all, &leaves.lines, &branches),
        "processes": processes.collect::<Vec<_>>(),
        "threads": threads.collect::<Vec<_>>(),
        "marks": events::marks(selection, &mut columns),
        "logs": events::logs(selection),
        "counters": events::counters(selection, &mut columns),
    });
    columns.finish(&json)
}

fn metric<'a>(selection: &Selection<'a>, leaves: &mut Leaves<'a>, columns: &mut Columns) -> Value {
    let Rows { all: rows, step } = Rows::of(selection);
    let threads = 0..=selection.profile.threads.len() as u32;
    let mut causes = Set::default();
    json!({
        "name": selection.metric.name(),
        "unit": selection.metric.unit().name(),
        "isTimed": selection.is_timed(),
        "step": step / 1_000,
        "opening": report::opening(selection),
        "firstRow": columns.integers(threads.map(|thread| rows.partition_point(|(key, _)| key.0.0 < thread) as i32)),
        "start": columns.floats(rows.iter().map(|(key, _)| key.1 as f64 / 1e3)),
        "length": columns.floats(rows.iter().map(|(key, _)| key.2 as f64 / 1e3)),
        "value": columns.floats(rows.iter().map(|&(_, value)| value)),
        "leaf": columns.integers(rows.iter().map(|(key, _)| leaves.index(selection, key.0, key.3))),
        "cause": columns.integers(rows.iter().map(|(key, _)| key.4.map_or(-1, |cause| causes.insert_full(cause).0 as i32))),
        "causes": causes.iter().map(|cause| cause.words()).collect::<Vec<_>>(),
    })
}

fn lines(all: &[Selection<'_>], lines: &Set<LocationId>, branches: &Set<Branch<'_>>) -> Value {
    let profile = all[0].profile;
    let hottest = all.iter().flat_map(|selection| {
        let mut sums = HashMap::<LocationId, u64>::default();
        for row in &selection.rows {
            selection
                .stacks
                .get(row.stack)
                .into_iter()
                .for_each(|(_, line)| *sums.entry(line).or_default() += row.value);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by_key(|&(line, sum)| (Reverse(sum), line));
        sums.into_iter().take(LINES_WITH_TEXT).map(|(line, _)| line)
    });
    let hottest: Set<LocationId> = hottest.collect();
    let sources = Sources::read(
        &profile.facts,
        hottest.iter().filter_map(|&line| profile.code.location(line).file.as_deref()),
    );
    let lines = lines.iter().map(|id| {
        let line = profile.code.location(*id);
        let text = line.file.as_ref().filter(|_| hottest.contains(id)).and_then(|file| sources.line(file, line.line));
        let text = text.filter(|&(_, has_changed)| !has_changed).map(|(text, _)| crate::text::fit(text, 200));
        json!({ "function": branches.get_index_of(&Branch::Function(line.function)), "file": line.file, "line": line.line, "text": text })
    });
    lines.collect()
}
