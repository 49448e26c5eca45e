//! Every version of syscap must read all of a capture that an earlier release wrote.

use serde_json::json;

use crate::assertions::{assert_contains, columns, row};
use crate::folded::Folded;
use crate::sandbox::Sandbox;
use crate::synthetic::first_release;

#[test]
fn the_first_releases_capture_gives_every_frame_and_figure() {
    let sandbox = first_release();
    let info = sandbox.json("info");
    let kinds = info["frames"].as_object().unwrap().values().filter(|&count| count != 0);
    assert_eq!(kinds.count(), 17);
    assert_eq!((&info["damaged"], &info["warnings"]), (&json!(false), &json!(["a warning"])));
    assert_eq!((&info["lost"]["samples"], &info["lost"]["events"]), (&json!(1), &json!(5)));
    assert_eq!(info["recordings"][0]["labels"], json!({ "release": "1.0" }));

    let step = "app;main;spin;step";
    let cpu = [
        ("app;[not sampled]", 300),
        ("app;[not sampled];[exit]", 50),
        ("app;[truncated];spin;step", 1000),
        ("app;main;hot", 1000),
        (step, 1000),
        ("app;main;spin;step;schedule", 1000),
    ];
    let metrics: [(_, &[_]); 7] = [
        ("cpu", &cpu),
        ("own-samples", &[(step, 1)]),
        ("wait", &[("app;main;spin;step;futex_wait;[lock]", 40_000)]),
        ("allocated", &[("app;main", 160), (step, 64)]),
        ("peak", &[("app;main", 130)]),
        ("leaked", &[("app;main", 100), (step, 64)]),
        ("short-lived", &[("[unknown];imported", 7), ("app;main", 2)]),
    ];
    for (metric, stacks) in metrics {
        let lines: String = stacks.iter().map(|(stack, sum)| format!("{stack} {sum}\n")).collect();
        let read = sandbox.run(&format!("syscap export --metric {metric} | LC_ALL=C sort"));
        assert_eq!(read, lines, "{metric}");
    }

    let view = |name: &str| sandbox.json(&format!("report --view {name}"))[name].take();
    let lines = sandbox.json("report --metric cpu --view lines");
    assert_eq!(row(&lines["lines"], "step")["line"], 5);
    assert_eq!(row(&view("marks"), "frame")["total"], 18_000.0);
    assert_eq!(row(&view("counters"), "queue")["last"], 40);
    assert_eq!(
        (&view("logs")[0]["message"], &view("logs")[0]["tid"]),
        (&json!("started"), &json!(11))
    );
    assert_eq!(view("waits")[0]["name"], "worker");
    assert_eq!(view("waits")[0]["places"][0]["woken_by"], json!(["holder (77)"]));
    assert_eq!(row(&view("processes"), "app")["command"], "app --fast");
}

#[test]
fn the_second_releases_capture_gives_every_new_figure() {
    let sandbox = Sandbox::new();
    sandbox.run("sed 's/#.*//' $FIXTURES/second-release.hex | xxd -r -p >capture.syscap");
    assert_eq!(sandbox.json("info")["warnings"], json!([]));
    for (options, stacks) in [
        ("--thread loader", "app;run (a.c) 1000"),
        (
            "--thread worker",
            "app;run (a.c) 1000\napp;run (a.c);[kernel: read] 1000\napp;run (b.c) 1000",
        ),
        ("--during request", "app;run (a.c) 1000"),
        ("--metric wait", "app;run (a.c);[lock] 40000\napp;run (a.c);[parked] 10000"),
        ("--metric allocated", "app;cache 1024"),
        ("--metric peak", "app;cache 5120"),
    ] {
        assert_eq!(sandbox.folded(options), Folded::parse(stacks), "{options}");
    }

    let annotation = sandbox.json("annotate 'run (a.c)'");
    assert_eq!(
        columns(&annotation["listings"][0]["instructions"], &["text", "target", "self", "total"]),
        json!([
            ["add x0, x0, x1", null, 2000, 2000],
            ["bl 0x204", "read@plt", 0, 1000],
            ["ret", null, 0, 0]
        ])
    );
    let flaws = columns(&annotation["trust"]["stack_flaws"], &["cause"]);
    assert_eq!(flaws, json!([["inferred"], ["script_not_read"]]));
    let report = sandbox.run("COLUMNS=300 syscap report");
    for warning in ["still being written", "2 lost heap events", "GJS sent no samples", "tick"] {
        assert_contains(&report, warning);
    }
    assert_contains(&sandbox.run("syscap report --view syscalls"), "/data");
    let locks = sandbox.run("syscap report --view locks");
    assert!(locks.contains("table") && locks.contains("(12)"), "{locks}");
}
