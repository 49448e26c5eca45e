//! The views of marks, logs and counters, and the filters that select by marks.

use serde_json::json;
use syscap_format::{Counter, CounterId, CounterValue, Nanos, Severity};

use crate::assertions::{assert_contains, columns, number, row};
use crate::sandbox::Sandbox;
use crate::synthetic::CaptureBuilder;

/// Writes a capture with `frame` marks of 10, 10, 30 and 10 ms, each followed by idle time. The
/// last two contain a `layout` mark.
fn with_frame_marks() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut capture = CaptureBuilder::recorded(&sandbox, "capture.syscap", "one");
    capture.program(1, "app");
    let queue = Counter::new(CounterId(1), "app", "queue", CounterValue::Int(-1));
    for (number, (function, length)) in
        (0..).zip([("paint", 10), ("paint", 10), ("load", 30), ("paint", 10)])
    {
        let stamp = capture.stamp(1);
        let writer = &mut capture.writer;
        writer.mark(stamp, Nanos(length * 1_000_000), "ui", "frame", "").unwrap();
        if number >= 2 {
            writer.mark(stamp, Nanos(2_000_500), "ui", "layout", "").unwrap();
        }
        writer.log(stamp, Severity::INFO, "ui", format!("frame {number}\x1b[2J")).unwrap();
        writer.set_counters(stamp, &[(queue.id, (10 * number).into())]).unwrap();
        capture.samples((1, 1), &["main", function], length as usize).samples(
            (1, 1),
            &["main", "idle"],
            5,
        );
    }
    capture.writer.define_counters(capture.stamp(1), &[queue]).unwrap();
    sandbox
}

#[test]
fn marks_logs_and_counters_are_summarized() {
    let sandbox = with_frame_marks();
    let expected = "\
app
6 marks, 4 logs, 1 counter in 79 ms. Events lost: 0

Count    Total   Median      p99      Max  Histogram         Mark
    4  60.0 ms  10.0 ms  30.0 ms  30.0 ms  ·········█·····▃  ui/frame
    2   4.0 ms     2 ms     2 ms     2 ms  █···············  ui/layout
Histograms: 2 ms to 30.0 ms, on a log scale
";
    assert_eq!(sandbox.run("syscap report --view marks"), expected);
    assert_contains(
        &sandbox.run("syscap report --view logs"),
        r"0.015000    1  info   ui      frame 1\u{1b}[2J",
    );
    let counters = &sandbox.json("report --view counters")["counters"];
    assert_eq!(
        columns(counters, &["count", "min", "mean", "max", "last"]),
        json!([[4, 0, 15.0, 30, 30]])
    );
    assert_contains(
        &sandbox.run("syscap report"),
        "Also 6 marks, 4 logs, 1 counter: see --view marks, logs, counters",
    );
}

#[test]
fn mark_filters_apply_to_every_view() {
    let sandbox = with_frame_marks();
    let cases = [
        ("--during frame", "app;main;paint 30000\napp;main;load 30000\n"),
        ("--during ui/frame --slower-than 16ms", "app;main;load 30000\n"),
        ("--slower-than 10ms --from 50ms", "app;main;load 10000\n"),
        ("--during 'lay.*'", "app;main;paint 3000\napp;main;load 3000\n"),
        ("--during fram", ""),
    ];
    for (filters, expected) in cases {
        assert_eq!(sandbox.run(&format!("syscap export {filters}")), expected, "{filters}");
    }
    let slow = |view, keys: &[&str]| {
        columns(
            &sandbox.json(&format!("report --during frame --slower-than 16ms --view {view}"))[view],
            keys,
        )
    };
    assert_eq!(slow("marks", &["name", "count"]), json!([["frame", 1], ["layout", 1]]));
    assert_eq!(slow("logs", &["time"]), json!([[30_000]]));
    assert_eq!(slow("counters", &["count", "max"]), json!([[1, 20]]));
    assert_eq!(slow("processes", &["self"]), json!([[30_000]]));
    assert_contains(&sandbox.run("syscap report --during nothing"), "no mark fits");
}

#[test]
fn a_process_with_matching_marks_is_filtered_by_its_own_marks_only() {
    let sandbox = Sandbox::new();
    let mut capture = CaptureBuilder::recorded(&sandbox, "capture.syscap", "one");
    for (pid, length) in [(1, 2_000_000), (2, 9_000_000)] {
        capture.writer.mark(capture.stamp(pid), Nanos(length), "ui", "frame", "").unwrap();
    }
    capture.samples((1, 1), &["own"], 4).samples((3, 3), &["without"], 10).writer.flush().unwrap();
    assert_eq!(sandbox.folded("--pid 1 --during frame").total(), 2_000.0);
    assert_eq!(sandbox.folded("--pid 3 --during frame").total(), 5_000.0);
}

#[test]
fn counters_cover_the_machine_and_the_commands_memory() {
    let sandbox = Sandbox::new();
    sandbox
        .record(r#"/usr/bin/python3 -c 'import time; held = b"x" * (200 << 20); time.sleep(0.6)'"#);
    let counters = &sandbox.json("report --view counters")["counters"];
    let highest = |name| number(&row(counters, name)["max"]);
    assert!((200.0..240.0).contains(&(highest("Resident") / f64::from(1 << 20))));
    assert!(highest("Used") > highest("Resident") / 2.0);
    assert!(highest("Combined") > 0.0 && highest("Total CPU 0") <= 100.0);
    assert_eq!(row(counters, "RX Bytes")["category"], "Network");
}
