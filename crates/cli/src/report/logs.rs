//! Log messages, in time order.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_format::Severity;

use super::{Bounds, Table, columns, more_rows};
use crate::profile::{Log, Selection};

pub struct Logs<'a> {
    selection: &'a Selection<'a>,
    logs: Vec<&'a Log>,
    left_out: usize,
}

impl<'a> Logs<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let is_wanted = selection.filter.senders(selection.profile);
        let all = selection.profile.events.logs.iter();
        let mut kept =
            all.filter(|log| is_wanted(log.sender) && selection.windows.contains(log.time));
        let logs = kept.by_ref().take(bounds.limit).collect();
        Self { selection, logs, left_out: kept.count() }
    }

    /// In microseconds since the capture's start.
    fn time(&self, log: &Log) -> i64 {
        let (start, _) = self.selection.profile.facts.time_range.unwrap_or_default();
        log.time.0.saturating_sub(start.0) / 1_000
    }
}

fn level(severity: Severity) -> &'static str {
    let levels = [
        (Severity::ERROR, "error"),
        (Severity::CRITICAL, "critical"),
        (Severity::WARNING, "warning"),
        (Severity::MESSAGE, "message"),
        (Severity::INFO, "info"),
        (Severity::DEBUG, "debug"),
    ];
    levels.into_iter().find(|(flag, _)| severity.0 & flag.0 != 0).map_or("other", |(_, name)| name)
}

impl Table for Logs<'_> {
    fn print(&self, out: &mut dyn Write, _: usize) -> io::Result<()> {
        if self.logs.is_empty() {
            return super::none(out, "logs", !self.selection.profile.events.logs.is_empty());
        }
        let row = |log: &&Log| {
            let (time, pid) =
                (format!("{:.6}", self.time(log) as f64 / 1e6), log.sender.pid.to_string());
            [
                time,
                pid,
                level(log.severity).into(),
                log.domain.clone(),
                log.message.trim_end().into(),
            ]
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
                "level": level(log.severity),
                "domain": log.domain,
                "message": log.message,
            })
        });
        rows.collect()
    }
}
