//! Every version of syscap must read all of a capture that an earlier release wrote.

use serde_json::json;

use crate::assertions::row;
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
