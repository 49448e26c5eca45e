//! Collects totals, which are the values without times that imported files have.

use std::sync::Arc;

use syscap_capture::NodeId;
use syscap_capture::totals::{StackNode, Totals};
use syscap_format::{Nanos, Pid, Tid};

use super::lookup::Lookup;
use crate::model::{CodeTable, Function, Location, Metric, Stacks, Total};

#[derive(Default)]
pub struct TotalsCollector {
    tables: Vec<Table>,
}

/// The contents of one [`Totals`] event.
struct Table {
    /// The metric of each column, or `None` for a metric that this version does not know.
    metrics: Vec<Option<Metric>>,
    strings: Vec<Arc<str>>,
    stacks: Vec<StackNode>,
    rows: Vec<RawRow>,
    /// The values of all rows, one row after another.
    values: Vec<u64>,
}

struct RawRow {
    lookup: Lookup,
    stack: u32,
    value_count: usize,
}

impl TotalsCollector {
    /// Returns the known metrics of `totals`.
    pub fn add(&mut self, time: Nanos, totals: &Totals) -> Vec<Metric> {
        let mut table = Table {
            metrics: totals.metrics.iter().map(|name| name.parse().ok()).collect(),
            strings: totals.strings.clone(),
            stacks: totals.stacks.clone(),
            rows: Vec::with_capacity(totals.rows.len()),
            values: Vec::new(),
        };
        for row in &totals.rows {
            let lookup = Lookup::new(time, Pid(row.pid), Tid(row.tid), None);
            table.rows.push(RawRow { lookup, stack: row.stack, value_count: row.values.len() });
            table.values.extend_from_slice(&row.values);
        }
        let known_metrics = table.metrics.iter().copied().flatten().collect();
        self.tables.push(table);
        known_metrics
    }

    pub fn lookups(&mut self) -> impl Iterator<Item = &mut Lookup> {
        self.tables.iter_mut().flat_map(|table| &mut table.rows).map(|row| &mut row.lookup)
    }

    /// The lookups must have been answered.
    pub fn finish(self, stacks: &mut Stacks, code: &mut CodeTable) -> Vec<Total> {
        let mut totals = Vec::new();
        for table in self.tables {
            let nodes = table.add_stacks(stacks, code);
            let mut remaining_values = &table.values[..];
            for row in &table.rows {
                let thread = row.lookup.resolved.thread;
                let stack = match row.stack {
                    0 => stacks.child(NodeId::ROOT, CodeTable::NO_STACK),
                    number => nodes[number as usize],
                };
                let (values, rest) = remaining_values.split_at(row.value_count);
                remaining_values = rest;
                for (metric, &value) in table.metrics.iter().zip(values) {
                    if let &Some(metric) = metric {
                        totals.push(Total { thread, stack, metric, value });
                    }
                }
            }
        }
        totals
    }
}

impl Table {
    /// Returns the node in `stacks` for each of the table's stack numbers.
    fn add_stacks(&self, stacks: &mut Stacks, code: &mut CodeTable) -> Vec<NodeId> {
        let string = |index: u32| self.strings[index as usize].clone();
        let mut nodes = vec![NodeId::ROOT];
        for &StackNode { caller, frame } in &self.stacks {
            let function =
                code.add_function(Function::named(string(frame.function), string(frame.library)));
            let location = code.add_location(Location {
                function,
                file: Some(string(frame.file)).filter(|file| !file.is_empty()),
                line: frame.line,
                is_inlined: frame.is_inlined,
                address: None,
            });
            nodes.push(stacks.child(nodes[caller as usize], location));
        }
        nodes
    }
}
