//! The counters view: the range of each counter, with the programs' counters before the machine's.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{bytes, count};
use syscap_format::{CounterValue, Pid};
use syscap_profile::{Counter, Selection};

use super::columns;
use super::table::{Limits, Table, print_empty, print_omitted};

pub struct Counters<'a> {
    rows: Vec<Row<'a>>,
    omitted: usize,
    capture_has_any: bool,
}

struct Row<'a> {
    counter: &'a Counter,
    count: u64,
    /// The minimum, mean, maximum and last value.
    statistics: [CounterValue; 4],
}

impl<'a> Row<'a> {
    /// Returns `None` if the counter has no values in the selected time.
    fn new(selection: &Selection<'_>, counter: &'a Counter) -> Option<Self> {
        let values = counter
            .values
            .iter()
            .filter(|(time, _)| selection.windows.contains(*time))
            .map(|(_, value)| value.typed_like(counter.initial_value))
            .filter(|&value| !to_f64(value).is_nan());
        let compare = |a: &CounterValue, b: &CounterValue| match (a, b) {
            (CounterValue::Int(a), CounterValue::Int(b)) => a.cmp(b),
            _ => to_f64(*a).total_cmp(&to_f64(*b)),
        };
        let count = values.clone().count();
        let min = values.clone().min_by(compare)?;
        let mean = CounterValue::Float(values.clone().map(to_f64).sum::<f64>() / count as f64);
        let max = values.clone().max_by(compare)?;
        let last = values.clone().next_back()?;
        Some(Self { counter, count: count as u64, statistics: [min, mean, max, last] })
    }
}

impl<'a> Counters<'a> {
    pub fn new(selection: &'a Selection<'a>, limits: Limits) -> Self {
        let counters = &selection.profile.events.counters;
        let mut rows: Vec<_> = counters
            .iter()
            .filter(|counter| selection.filter.keeps_process(counter.pid))
            .filter_map(|counter| Row::new(selection, counter))
            .collect();
        rows.sort_by_key(|row| (row.counter.pid == Pid::NONE, &row.counter.category));
        let omitted = rows.len().saturating_sub(limits.max_rows);
        rows.truncate(limits.max_rows);
        Self { rows, omitted, capture_has_any: !counters.is_empty() }
    }
}

fn to_f64(value: CounterValue) -> f64 {
    match value {
        CounterValue::Int(value) => value as f64,
        CounterValue::Float(value) => value,
        _ => f64::NAN,
    }
}

pub fn counter_json(value: CounterValue) -> Value {
    match value {
        CounterValue::Int(value) => value.into(),
        CounterValue::Float(value) => value.into(),
        _ => Value::Null,
    }
}

fn format_value(counter: &Counter, value: CounterValue) -> String {
    if counter.is_bytes() {
        return bytes(to_f64(value) as u64);
    }
    let signed =
        |value: i64| format!("{}{}", if value < 0 { "-" } else { "" }, count(value.unsigned_abs()));
    match (value, to_f64(value).abs()) {
        (CounterValue::Int(value), _) => signed(value),
        (_, 0.0) => "0".into(),
        (_, 0.01..1000.0) => format!("{:.2}", to_f64(value)),
        (_, 1000.0..1e15) => signed(to_f64(value).round() as i64),
        _ => format!("{:.2e}", to_f64(value)),
    }
}

impl Table for Counters<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        if self.rows.is_empty() {
            return print_empty(out, "counters", self.capture_has_any);
        }
        let row = |Row { counter, count: values, statistics }: &Row<'_>| {
            let [min, mean, max, last] = statistics.map(|value| format_value(counter, value));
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
        print_omitted(out, self.omitted, "counter")
    }

    fn to_json(&self) -> Value {
        let rows = self.rows.iter().map(|Row { counter, count, statistics }| {
            let [min, mean, max, last] = statistics.map(counter_json);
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
