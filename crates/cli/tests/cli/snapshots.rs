//! Snapshots of every view and export of two fixed captures.
//!
//! Each snapshot is a transcript: commands, each followed by its output. After an intended change,
//! run these tests with `INSTA_UPDATE=always`, and review the diff of `snapshots/`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::FileExt;

use insta::assert_snapshot;
use serde_json::Value;
use syscap_format::{Counter, CounterId, CounterValue, Nanos, Severity};

use crate::sandbox::Sandbox;
use crate::script_capture::write_web_app;
use crate::synthetic::{CaptureBuilder, first_release};
use crate::viewer_data;

const VIEWS: [&str; 13] = [
    "functions",
    "tree",
    "callers",
    "lines",
    "processes",
    "waits",
    "marks",
    "logs",
    "counters",
    "syscalls",
    "locks",
    "slowest",
    "critical-path",
];

const METRICS: [&str; 10] = [
    "cpu",
    "samples",
    "own-samples",
    "wait",
    "wall",
    "allocated",
    "allocations",
    "short-lived",
    "peak",
    "leaked",
];

/// This filter removes the script from an SVG flame graph.
const WITHOUT_SCRIPT: &str = r"sed '/<script>/,/<\/script>/d'";

/// Writes a capture with two processes, recursion, a truncated stack, marks, logs and a counter.
fn write_synthetic(sandbox: &Sandbox, name: &str, copy_samples: usize) {
    let mut capture = CaptureBuilder::recorded(sandbox, name, "one");
    capture.program(10, "app");
    let queue = Counter::new(CounterId(1), "app", "queue", CounterValue::Int(0));
    capture.writer.define_counters(capture.stamp(10), &[queue]).unwrap();
    for (length, severity, samples) in
        [(3_i64, Severity::INFO, 2), (7, Severity::WARNING, copy_samples)]
    {
        let stamp = capture.stamp(10);
        let duration = Nanos(samples as i64 * 1_000_000);
        capture.writer.mark(stamp, duration, "http", "request", "GET /").unwrap();
        capture.writer.log(stamp, severity, "http", format!("{length} queued")).unwrap();
        capture.writer.set_counters(stamp, &[(queue.id, length.into())]).unwrap();
        capture.samples((10, 10), &["main", "parse", "parse", "copy"], samples);
    }
    capture
        .samples((10, 10), &["main", "parse"], 1)
        .samples((10, 11), &["worker", "Table<int>::find(int)"], 3)
        .samples((10, 11), &["[truncated]", "copy"], 1)
        .program(20, "tool")
        .samples((20, 20), &["main"], 2);
    drop(capture);
    fix_date(sandbox, name);
}

/// Replaces the current date, which the writer puts into a capture's header.
fn fix_date(sandbox: &Sandbox, name: &str) {
    const DATE_OFFSET: u64 = 8;
    let file = fs::File::options().write(true).open(sandbox.path(name)).unwrap();
    file.write_all_at(b"2026-01-02T03:04:05Z", DATE_OFFSET).unwrap();
}

fn synthetic() -> Sandbox {
    let sandbox = Sandbox::new();
    write_synthetic(&sandbox, "capture.syscap", 4);
    sandbox
}

/// Formats JSON so that each value that is short, or holds only numbers, takes one line.
fn format_json(value: &Value, depth: usize) -> String {
    const MAX_LINE_BYTES: usize = 160;
    let compact = value.to_string();
    if compact.len() <= MAX_LINE_BYTES {
        return compact;
    }
    let indent = format!("\n{}", " ".repeat(depth + 1));
    let mut parts = Vec::new();
    match value {
        Value::Array(items) if !items.iter().all(Value::is_number) => {
            for item in items {
                parts.push(format!("{indent}{}", format_json(item, depth + 1)));
            }
            format!("[{}]", parts.join(","))
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                parts.push(format!("{indent}{key:?}:{}", format_json(field, depth + 1)));
            }
            format!("{{{}}}", parts.join(","))
        }
        _ => compact,
    }
}

/// Commands that were run in one sandbox, each with its output and any failure.
struct Transcript<'a> {
    sandbox: &'a Sandbox,
    text: String,
}

impl<'a> Transcript<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, text: String::new() }
    }

    fn run(&mut self, command: &str) {
        self.run_and_decode(command, str::to_owned);
    }

    fn run_json(&mut self, command: &str) {
        self.run_and_decode(command, |json| format_json(&serde_json::from_str(json).unwrap(), 0));
    }

    /// Runs `command`, and shows its standard output as `decode` returns it.
    fn run_and_decode(&mut self, command: &str, decode: impl Fn(&str) -> String) {
        let settings = "set -o pipefail; export COLUMNS=100 LINES=100 TZ=UTC";
        let outcome = self.sandbox.try_run(&format!("{settings}\n{command}"));
        self.text += &format!("$ {command}\n");
        if !outcome.stdout.is_empty() {
            self.text += &format!("{}\n", decode(&outcome.stdout).trim_end());
        }
        for line in outcome.stderr.lines() {
            self.text += &format!("[stderr] {line}\n");
        }
        if outcome.status != 0 {
            self.text += &format!("[exit status {}]\n", outcome.status);
        }
        self.text += "\n";
    }

    /// Returns the text, with each long line that repeats an earlier one shortened to its start.
    /// Most such lines are warnings, which every command prints again.
    fn finish(self) -> String {
        const LONG_LINE_BYTES: usize = 48;
        const KEPT_CHARS: usize = 24;
        let mut seen = HashSet::new();
        let mut text = String::new();
        for line in self.text.lines() {
            if line.len() > LONG_LINE_BYTES && !seen.insert(line) {
                text.extend(line.chars().take(KEPT_CHARS));
                text += "…\n";
            } else {
                text += line;
                text += "\n";
            }
        }
        text
    }
}

fn reports(sandbox: &Sandbox) -> String {
    let mut transcript = Transcript::new(sandbox);
    transcript.run("syscap report");
    for metric in METRICS {
        transcript.run(&format!("syscap report --metric {metric}"));
    }
    for view in VIEWS {
        let metric =
            if matches!(view, "waits" | "locks" | "critical-path") { "wait" } else { "cpu" };
        let command = format!("syscap report --view {view} --metric {metric}");
        transcript.run(&command);
        transcript.run_json(&format!("{command} --json"));
    }
    transcript.run("syscap info");
    transcript.run_json("syscap info --json");
    transcript.run("syscap dump");
    transcript.finish()
}

fn exports(sandbox: &Sandbox) -> Transcript<'_> {
    let mut transcript = Transcript::new(sandbox);
    transcript.run("syscap export --metric cpu --format folded");
    transcript.run(&format!("syscap export --metric cpu --format svg | {WITHOUT_SCRIPT}"));
    for format in ["firefox", "chrome", "speedscope"] {
        transcript.run_json(&format!("syscap export --metric cpu --format {format}"));
    }
    transcript.run_and_decode("syscap export --format html", |page| {
        format_json(&viewer_data::parse(page), 0)
    });
    transcript.run("syscap export -o out.pb.gz");
    // Versions of Go differ in what follows a location's line number.
    transcript.run(r"go tool pprof -raw out.pb.gz | sed -E 's/(:[0-9]+)(:0)? s=0.*/\1/; s/ +$//'");
    transcript.run("syscap export -o out.syscap");
    // This export is mostly a copy of the capture, so only the differences are shown.
    transcript.run("diff <(syscap dump) <(syscap dump out.syscap) || true");
    transcript
}

#[test]
fn first_release_reports() {
    assert_snapshot!(reports(&first_release()));
}

#[test]
fn first_release_exports() {
    let sandbox = first_release();
    let mut transcript = exports(&sandbox);
    // This capture is merged from two hosts, so the Parquet exporter refuses it.
    transcript.run("syscap export -o out.parquet");
    assert_snapshot!(transcript.finish());
}

#[test]
fn synthetic_reports() {
    assert_snapshot!(reports(&synthetic()));
}

#[test]
fn synthetic_exports() {
    let sandbox = synthetic();
    let mut transcript = exports(&sandbox);
    transcript.run("syscap export -o out.parquet");
    transcript.run("python3-sql $FIXTURES/dump_parquet.py out.parquet");
    assert_snapshot!(transcript.finish());
}

#[test]
fn scripts() {
    let sandbox = Sandbox::new();
    write_web_app(&sandbox, "capture.syscap", "/a", 60);
    write_web_app(&sandbox, "after", "/b", 100);
    fix_date(&sandbox, "capture.syscap");
    let mut transcript = Transcript::new(&sandbox);
    for view in ["functions", "tree", "callers", "lines", "waits"] {
        transcript.run(&format!("syscap report --view {view}"));
    }
    transcript.run("syscap report --metric leaked");
    transcript.run("syscap diff capture.syscap after");
    transcript.run("syscap export");
    transcript.run("syscap export --lines");
    transcript.run("syscap export --format svg | grep -o '<title>.*</title>'");
    for format in ["firefox", "chrome", "speedscope"] {
        transcript
            .run(&format!("syscap export --format {format} | grep -oE '[^[{{]*app.py[^]}}]*'"));
    }
    transcript.run("syscap export -o out.pb.gz");
    transcript.run(r"go tool pprof -raw out.pb.gz | grep -oE '\w+ \S+app.py:[0-9]+'");
    transcript.run("syscap export --metric cpu -o out.parquet");
    transcript.run("python3-sql $FIXTURES/dump_parquet.py out.parquet | grep -o '\\[.*'");
    assert_snapshot!(transcript.finish());
}

#[test]
fn diffs() {
    let sandbox = first_release();
    write_synthetic(&sandbox, "before", 4);
    write_synthetic(&sandbox, "after", 40);
    let mut transcript = Transcript::new(&sandbox);
    transcript.run("syscap diff before after -o diff.svg");
    transcript.run(&format!("{WITHOUT_SCRIPT} diff.svg"));
    transcript.run_json("syscap diff before after --json");
    transcript.run("syscap diff capture.syscap before --metric cpu");
    transcript.run("syscap diff before after --sort total --fail-above 5%");
    assert_snapshot!(transcript.finish());
}
