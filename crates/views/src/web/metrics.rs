//! Encodes the rows of each metric, and the sentences that say how far they can be trusted.

use foldhash::HashSet;
use serde_json::{Value, json};
use syscap_base::text::escape_control;
use syscap_profile::{Metric, NodeId, Selection, ThreadId};

use super::columns::Columns;
use super::rows::MetricRows;
use super::stacks::StackTable;
use crate::shared::IndexSet;
use crate::shared::header::{self, Line, Subject};

/// The page's name for the part of the metric `peak` that anonymous mappings have.
const MAPPED_PEAK: &str = "mapped-peak";

pub struct MetricEncoder<'a, 'b> {
    pub stacks: &'b mut StackTable<'a>,
    pub columns: &'b mut Columns,
    /// The sorted times at which the longest marks start and end.
    pub mark_ends: &'b [i64],
    pub metrics: Vec<Value>,
    /// For each node of the page's stacks, its largest self value as a share of any metric's total.
    pub self_shares: Vec<f64>,
}

impl MetricEncoder<'_, '_> {
    pub fn add(&mut self, selection: &Selection<'_>) {
        let header = header_json(selection);
        let recorded = selection.with_recorded_stacks();
        let recorded = recorded.as_ref().unwrap_or(selection);
        let name = selection.metric.name();
        if selection.metric != Metric::Peak {
            return self.add_rows(name, recorded, &header, |_| true);
        }
        // Blocks and mappings peak at different moments, so their sum may never have been live.
        let sites = selection.profile.heap.sites.iter().filter(|site| site.is_mapping);
        let mappings: HashSet<NodeId> = sites.map(|site| site.stack).collect();
        self.add_rows(name, recorded, &header, |stack| !mappings.contains(&stack));
        if !mappings.is_empty() {
            self.add_rows(MAPPED_PEAK, recorded, &header, |stack| mappings.contains(&stack));
        }
    }

    fn add_rows(
        &mut self,
        name: &str,
        selection: &Selection<'_>,
        header: &Value,
        is_wanted: impl Fn(NodeId) -> bool,
    ) {
        let MetricRows { by_thread, step } = MetricRows::new(selection, self.mark_ends, is_wanted);
        let mut first_rows = vec![0];
        let mut nodes = Vec::with_capacity(by_thread.iter().map(Vec::len).sum());

        for (rows, thread) in by_thread.iter().zip((0..).map(ThreadId)) {
            nodes.extend(rows.iter().map(|(key, _)| self.stacks.intern(thread, key.stack)));
            first_rows.push(nodes.len() as i32);
        }
        let rows = || by_thread.iter().flatten();
        let mut self_values = vec![0.0; self.stacks.tree.nodes.len()];
        for (&node, (_, value)) in nodes.iter().zip(rows()) {
            self_values[node as usize] += value;
        }
        self.self_shares.resize(self_values.len(), 0.0);
        for (share, value) in self.self_shares.iter_mut().zip(self_values) {
            *share = share.max(value / selection.total.max(1) as f64);
        }

        let mut causes = IndexSet::default();
        let cause_indices =
            rows().map(|(key, _)| key.cause.map_or(-1, |cause| causes.insert_full(cause).0 as i32));
        // A wait's value is its length, so it is not stored twice.
        let values =
            rows().map(|&(key, value)| if key.duration > 0 && step == 0 { 0.0 } else { value });
        let columns = &mut *self.columns;
        self.metrics.push(json!({
            "name": name,
            "unit": selection.metric.unit().name(),
            "isTimed": selection.is_timed(),
            "step": step / 1_000,
            "header": header,
            "firstRow": columns.integers(first_rows.into_iter()),
            "start": columns.nearby_nanos(rows().map(|(key, _)| key.start)),
            "length": columns.nanos(rows().map(|(key, _)| key.duration)),
            "value": columns.floats(values),
            "stack": columns.integers(nodes.iter().map(|&node| node as i32)),
            "cause": columns.integers(cause_indices),
            "causes": causes.iter().map(|cause| cause.label()).collect::<Vec<_>>(),
        }));
    }
}

fn header_json(selection: &Selection<'_>) -> Value {
    let mut notes = Vec::new();
    let mut warnings = Vec::new();
    for line in header::lines(selection, Subject::Metric) {
        match line {
            Line::Text(text) | Line::Filter(text) => notes.push(escape_control(&text).into_owned()),
            Line::Figures(figures) => notes.extend(figures),
            Line::Warning(warning) => warnings.push(escape_control(&warning.text).into_owned()),
            Line::Hint(_) => {}
        }
    }
    json!({ "notes": notes, "warnings": warnings })
}
