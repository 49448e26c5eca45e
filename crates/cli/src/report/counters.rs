//! The range of each counter's values: the programs' own first, then the machine's.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_format::{CounterValue, Pid};

use super::{Bounds, Table, columns, more_rows};
use crate::profile::{Counter, Selection};
use crate::text::{bytes, count};

pub struct Counters<'a> {
    rows: Vec<Row<'a>>,
    left_out: usize,
    is_filtered: bool,
}

struct Row<'a> {
    counter: &'a Counter,
    count: u64,
    /// The lowest, the mean, the highest and the last.
    figures: [CounterValue; 4],
}

impl<'a> Counters<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let all = &selection.profile.events.counters;
        let rows = all
            .iter()
            .filter(|counter| selection.filter.keeps_process(counter.pid))
            .filter_map(|counter| {
                let kept =
                    counter.values.iter().filter(|(time, _)| selection.windows.contains(*time));
                let values = kept
                    .map(|(_, value)| value.typed_like(counter.first))
                    .filter(|&value| !float(value).is_nan());
                let order = |a: &CounterValue, b: &CounterValue| match (a, b) {
                    (CounterValue::Int(a), CounterValue::Int(b)) => a.cmp(b),
                    _ => float(*a).total_cmp(&float(*b)),
                };
                let count = values.clone().count();
                let mean =
                    CounterValue::Float(values.clone().map(float).sum::<f64>() / count as f64);
                let figures = [
                    values.clone().min_by(order)?,
                    mean,
                    values.clone().max_by(order)?,
                    values.clone().next_back()?,
                ];
                Some(Row { counter, count: count as u64, figures })
            });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| (row.counter.pid == Pid::NONE, &row.counter.category));
        let left_out = rows.len().saturating_sub(bounds.limit);
        rows.truncate(bounds.limit);
        Self { rows, left_out, is_filtered: !all.is_empty() }
    }
}

fn float(value: CounterValue) -> f64 {
    match value {
        CounterValue::Int(value) => value as f64,
        CounterValue::Float(value) => value,
        _ => f64::NAN,
    }
}

fn show(counter: &Counter, value: CounterValue) -> String {
    let signed =
        |value: i64| format!("{}{}", if value < 0 { "-" } else { "" }, count(value.unsigned_abs()));
    match (value, float(value).abs()) {
        _ if counter.is_bytes() => bytes(float(value) as u64),
        (CounterValue::Int(value), _) => signed(value),
        (_, 0.0) => "0".into(),
        (_, 0.01..1000.0) => format!("{:.2}", float(value)),
        (_, 1000.0..1e15) => signed(float(value).round() as i64),
        _ => format!("{:.2e}", float(value)),
    }
}

impl Table for Counters<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        if self.rows.is_empty() {
            return super::none(out, "counters", self.is_filtered);
        }
        let row = |Row { counter, count: values, figures }: &Row<'_>| {
            let [min, mean, max, last] = figures.map(|value| show(counter, value));
            let pid =
                if counter.pid == Pid::NONE { String::new() } else { counter.pid.to_string() };
            let name = format!("{}/{}", counter.category, counter.name);
            [count(*values), min, mean, max, last, pid, name, counter.description.clone()]
        };
        let rows: Vec<_> = self.rows.iter().map(row).collect();
        columns::print(
            out,
            width,
            ["Values", "Min", "Mean", "Max", "Last", "PID", "Counter", ""],
            6,
            &rows,
        )?;
        more_rows(out, self.left_out, "counter")
    }

    fn to_json(&self) -> Value {
        let rows = self.rows.iter().map(|Row { counter, count, figures }| {
            let [min, mean, max, last] = figures.map(super::counter_json);
            json!({
                "category": counter.category,
                "name": counter.name,
                "description": counter.description,
                "pid": (counter.pid != Pid::NONE).then_some(counter.pid.0),
                "count": count,
                "min": min,
                "mean": mean,
                "max": max,
                "last": last,
            })
        });
        rows.collect()
    }
}
