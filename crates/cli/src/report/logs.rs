//! Log messages, in time order.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Bounds, Table, columns, more_rows};
use crate::profile::{Log, Selection};

pub struct Logs<'a> {
    selection: &'a Selection<'a>,
    logs: Vec<&'a Log>,
    left_out: usize,
}

impl<'a> Logs<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let mut kept = selection.logs();
        let logs = kept.by_ref().take(bounds.limit).collect();
        Self { selection, logs, left_out: kept.count() }
    }

    /// In microseconds since the capture's start.
    fn time(&self, log: &Log) -> i64 {
        let (start, _) = self.selection.profile.facts.time_range.unwrap_or_default();
        log.time.0.saturating_sub(start.0) / 1_000
    }
}

impl Table for Logs<'_> {
    fn print(&self, out: &mut dyn Write, _: usize) -> io::Result<()> {
        if self.logs.is_empty() {
            return super::none(out, "logs", !self.selection.profile.events.logs.is_empty());
        }
        let row = |log: &&Log| {
            let (time, pid) =
                (format!("{:.6}", self.time(log) as f64 / 1e6), log.sender.pid.to_string());
            [time, pid, log.level().into(), log.domain.clone(), log.message.trim_end().into()]
        };
        let rows: Vec<_> = self.logs.iter().map(row).collect();
        // A message is left whole, for the terminal to wrap.
        columns::print(
            out,
            usize::MAX,
            ["Seconds", "PID", "Level", "Domain", "Message"],
            2,
            &rows,
        )?;
        more_rows(out, self.left_out, "log")
    }

    fn to_json(&self) -> Value {
        let rows = self.logs.iter().map(|log| {
            json!({
                "time": self.time(log),
                "pid": log.sender.pid.0,
                "tid": log.sender.tid.map(|tid| tid.0),
                "level": log.level(),
                "domain": log.domain,
                "message": log.message,
            })
        });
        rows.collect()
    }
}
