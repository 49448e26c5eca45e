//! Encodes a profile for the page. `page/profile.js` declares the shape of the result.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::truncate;
use syscap_profile::{CallNode, CallTree, LocationId, NodeId, Profile, Selection, ThreadId};

use super::columns::Columns;
use super::rows::MetricRows;
use super::{events, explanations};
use crate::shared::colour::hue;
use crate::shared::details::details;
use crate::shared::shorten::shorter_names;
use crate::shared::sources::SourceFiles;
use crate::shared::time::micros_since_start;
use crate::shared::title::title;
use crate::shared::{IndexSet, header};

/// The page includes source text for this many of each metric's hottest lines.
const MAX_LINES_WITH_TEXT: usize = 200;
const MAX_SOURCE_COLUMNS: usize = 200;

/// Numbers the distinct leaves of all metrics' stacks. A leaf is a node of the call tree, together
/// with a source line in that node's function.
#[derive(Default)]
struct LeafTable<'a> {
    calls: CallTree<'a>,
    /// Each leaf's node in `calls` and index in `lines`.
    leaves: IndexSet<(NodeId, usize)>,
    lines: IndexSet<LocationId>,
    leaf_of_stack: HashMap<(ThreadId, NodeId), i32>,
}

impl<'a> LeafTable<'a> {
    fn intern(&mut self, selection: &Selection<'a>, thread: ThreadId, stack: NodeId) -> i32 {
        *self.leaf_of_stack.entry((thread, stack)).or_insert_with(|| {
            let frame = selection.stacks.get(stack);
            let line = frame.map_or(0, |(_, location)| self.lines.insert_full(location).0);
            let call = self.calls.insert(selection, thread, stack);
            self.leaves.insert_full((call, line)).0 as i32
        })
    }
}

pub fn encode(selection: &Selection<'_>) -> Vec<u8> {
    let profile = selection.profile;
    let selections = selection.by_metric();
    let mut columns = Columns::default();
    let mut table = LeafTable::default();
    let metrics: Vec<Value> =
        selections.iter().map(|selection| metric(selection, &mut table, &mut columns)).collect();

    // The page needs the calls in preorder, so that each subtree is a contiguous range.
    let tree = &table.calls.tree;
    let preorder = tree.outline(&vec![1; tree.slots()], 1);
    let mut call_indices = vec![-1; tree.slots()];
    for (&(node, ..), index) in preorder.iter().zip(0..) {
        call_indices[node.slot()] = index;
    }
    let parents = preorder
        .iter()
        .map(|&(node, ..)| tree.get(node).map_or(-1, |(parent, _)| call_indices[parent.slot()]));
    let mut branches = IndexSet::default();
    let call_functions =
        preorder.iter().map(|&(_, branch, _)| branches.insert_full(branch).0 as i32);
    let calls = json!({
        "parent": columns.integers(parents),
        "function": columns.integers(call_functions),
    });
    let leaves = json!({
        "call": columns.integers(table.leaves.iter().map(|(call, _)| call_indices[call.slot()])),
        "line": columns.integers(table.leaves.iter().map(|&(_, line)| line as i32)),
    });

    let json = json!({
        "title": title(profile),
        "duration": (profile.info.duration_nanos().0 as f64 / 1e3).floor() + 1.0,
        "details": details(&profile.info),
        "isFiltered": selection.filter.can_drop_samples(),
        "defaultMetric": selection.metric.name(),
        "metrics": metrics,
        "functions": functions(profile, &branches),
        "calls": calls,
        "leaves": leaves,
        "lines": lines(&selections, &table.lines, &branches),
        "processes": processes(selection),
        "threads": threads(profile),
        "explanations": explanations::encode(selection),
        "marks": events::marks(selection, &mut columns),
        "logs": events::logs(selection),
        "counters": events::counters(selection, &mut columns),
    });
    columns.finish(&json)
}

fn metric<'a>(
    selection: &Selection<'a>,
    table: &mut LeafTable<'a>,
    columns: &mut Columns,
) -> Value {
    let MetricRows { rows, step } = MetricRows::new(selection);
    let keys = || rows.iter().map(|(key, _)| key);
    let first_rows = (0..=selection.profile.threads.len() as u32)
        .map(|thread| rows.partition_point(|(key, _)| key.thread.0 < thread) as i32);
    let mut causes = IndexSet::default();
    let cause_indices =
        keys().map(|key| key.cause.map_or(-1, |cause| causes.insert_full(cause).0 as i32));
    json!({
        "name": selection.metric.name(),
        "unit": selection.metric.unit().name(),
        "isTimed": selection.is_timed(),
        "step": step / 1_000,
        "header": header::plain_lines(selection),
        "firstRow": columns.integers(first_rows),
        "start": columns.floats(keys().map(|key| key.start as f64 / 1e3)),
        "length": columns.floats(keys().map(|key| key.duration as f64 / 1e3)),
        "value": columns.floats(rows.iter().map(|&(_, value)| value)),
        "leaf": columns.integers(keys().map(|key| table.intern(selection, key.thread, key.stack))),
        "cause": columns.integers(cause_indices),
        "causes": causes.iter().map(|cause| cause.label()).collect::<Vec<_>>(),
    })
}

fn functions(profile: &Profile, branches: &IndexSet<CallNode<'_>>) -> Value {
    let functions = branches.iter().map(|branch| match *branch {
        CallNode::Program(name) => {
            json!({ "name": name, "library": "", "hue": null, "isProgram": true })
        }
        CallNode::Function(id) => {
            let function = profile.code.function(id);
            json!({
                "name": &*function.name,
                "shortNames": shorter_names(&function.name),
                "library": &*function.library,
                "hue": hue(function),
                "isProgram": false,
            })
        }
    });
    functions.collect()
}

fn processes(selection: &Selection<'_>) -> Value {
    let micros = |time| micros_since_start(&selection.profile.info, time);
    let processes = selection.profile.processes.iter().map(|process| {
        let started_or_exited = process.is_confirmed
            && selection.filter.keeps_process(process.pid)
            && process.start.or(process.end).is_some();
        json!({
            "pid": process.pid.0,
            "name": &*process.name,
            "command": &*process.command_line,
            "parent": process.parent.map(|parent| parent.0),
            "start": process.start.map(micros),
            "end": process.end.map(micros),
            "startedOrExited": started_or_exited,
        })
    });
    processes.collect()
}

fn threads(profile: &Profile) -> Value {
    let threads = profile.threads.iter().zip(profile.thread_times()).map(|(thread, time)| {
        json!({
            "process": thread.process.0,
            "tid": thread.tid.0,
            "name": &*thread.name,
            "isIdle": time.is_idle,
        })
    });
    threads.collect()
}

/// Returns the locations with the largest self values.
fn hottest_lines(selection: &Selection<'_>) -> impl Iterator<Item = LocationId> {
    let mut sums = HashMap::<LocationId, u64>::default();
    for row in &selection.rows {
        if let Some((_, location)) = selection.stacks.get(row.stack) {
            *sums.entry(location).or_default() += row.value;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&(location, sum)| (Reverse(sum), location));
    sums.into_iter().take(MAX_LINES_WITH_TEXT).map(|(location, _)| location)
}

fn lines(
    selections: &[Selection<'_>],
    lines: &IndexSet<LocationId>,
    branches: &IndexSet<CallNode<'_>>,
) -> Value {
    let profile = selections[0].profile;
    let hottest: IndexSet<LocationId> = selections.iter().flat_map(hottest_lines).collect();
    let locations = hottest.iter().map(|&id| profile.code.location(id));
    let paths = locations
        .filter(|location| location.line > 0)
        .filter_map(|location| location.file.as_deref());
    let sources = SourceFiles::read(&profile.info, paths);
    let lines = lines.iter().map(|id| {
        let location = profile.code.location(*id);
        let text = location
            .file
            .as_ref()
            .filter(|_| hottest.contains(id))
            .and_then(|path| sources.line(path, location.line))
            .filter(|line| !line.is_modified)
            .map(|line| truncate(line.text, MAX_SOURCE_COLUMNS));
        json!({
            "function": branches.get_index_of(&CallNode::Function(location.function)),
            "file": location.file,
            "line": location.line,
            "text": text,
        })
    });
    lines.collect()
}
