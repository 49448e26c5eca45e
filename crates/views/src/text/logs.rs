//! The logs view: log messages, in time order.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_profile::{Log, Selection};

use super::columns;
use super::table::{Limits, Table, print_empty, print_omitted};
use crate::shared::time::nanos_since_start;

pub struct Logs<'a> {
    selection: &'a Selection<'a>,
    logs: Vec<&'a Log>,
    omitted: usize,
}

impl<'a> Logs<'a> {
    pub fn new(selection: &'a Selection<'a>, limits: Limits) -> Self {
        let mut kept = selection.logs();
        let logs = kept.by_ref().take(limits.max_rows).collect();
        Self { selection, logs, omitted: kept.count() }
    }

    /// The log's time, in microseconds since the capture's start.
    fn time(&self, log: &Log) -> i64 {
        nanos_since_start(&self.selection.profile.info, log.time) / 1_000
    }
}

impl Table for Logs<'_> {
    fn print(&self, out: &mut dyn Write, _: usize) -> io::Result<()> {
        if self.logs.is_empty() {
            return print_empty(out, "logs", !self.selection.profile.events.logs.is_empty());
        }
        let row = |log: &&Log| {
            let time = format!("{:.6}", self.time(log) as f64 / 1e6);
            let pid = log.sender.pid.to_string();
            [time, pid, log.level().into(), log.domain.clone(), log.message.trim_end().into()]
        };
        let rows: Vec<_> = self.logs.iter().map(row).collect();
        // Messages are not truncated, because the terminal can wrap them.
        columns::print(
            out,
            usize::MAX,
            ["Seconds", "PID", "Level", "Domain", "Message"],
            2,
            &rows,
        )?;
        print_omitted(out, self.omitted, "log")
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
