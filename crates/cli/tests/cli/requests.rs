//! Single requests: where the time of each went, and how their durations compare.

use serde_json::{Value, json};

use crate::assertions::{assert_contains, assert_near, columns, number};
use crate::sandbox::Sandbox;

fn mark<'a>(report: &'a Value, path: &str) -> &'a Value {
    let mut marks = report["slowest"].as_array().unwrap().iter();
    marks.find(|mark| mark["message"].as_str().unwrap().contains(path)).unwrap()
}

fn time_in(mark: &Value, state: &str) -> f64 {
    let parts = mark["parts"].as_array().unwrap().iter();
    parts.filter(|part| part["state"] == state).map(|part| number(&part["time"])).sum()
}

#[test]
fn a_slow_request_is_split_into_cpu_time_and_waits() {
    let sandbox = Sandbox::new();
    sandbox.build_client("server", "slow_request.c", "");
    let printed = sandbox.run("syscap record -q --waits ./server print");
    let on_cpu: f64 = printed.trim().parse().unwrap();
    let report = sandbox.json("report --view slowest");
    assert_near(time_in(mark(&report, "/image"), "running"), on_cpu, 0.15);
    let account = mark(&report, "/account");
    assert_eq!(
        columns(&account["parts"], &["state", "function"])[0],
        json!(["lock", "load_account"])
    );
    let holders = account["holders"].as_array().unwrap();
    assert!(holders.iter().any(|part| part["function"] == "compact"), "{account:#}");

    let during = |options| sandbox.folded(&format!("--during request {options}"));
    assert!(during("").under("compact") > 300_000.0);
    assert_eq!(during("--own-thread").under("compact"), 0.0);
    // Time that a hypervisor takes away gets samples if it comes in pieces shorter than the period.
    let resizing = during("--own-thread").under("resize");
    assert!((80_000.0..=1.2 * on_cpu).contains(&resizing), "{resizing} of {on_cpu}");

    let groups = sandbox.json("report --view marks --group-by path")["marks"].clone();
    let mut counts = columns(&groups, &["key", "count"]).as_array().unwrap().clone();
    counts.sort_by_key(Value::to_string);
    assert_eq!(counts, [json!(["/account", 1]), json!(["/image", 1]), json!(["/quick", 20])]);
    for group in groups.as_array().unwrap() {
        let buckets = group["histogram"].as_array().unwrap().iter();
        assert_eq!(
            buckets.map(|bucket| number(&bucket["count"])).sum::<f64>(),
            number(&group["count"])
        );
    }
    assert_contains(
        &sandbox.run("syscap diff capture.syscap capture.syscap --group-by path"),
        "20 → 20",
    );
}

#[test]
fn a_span_is_one_mark_across_threads_and_holds_only_its_own_work() {
    let sandbox = Sandbox::new();
    sandbox.build_rust_client("client").record("--waits ./requests");
    let marks = sandbox.json("report --view marks")["marks"].clone();
    assert_eq!(columns(&marks, &["name", "count"]), json!([["request", 2]]));

    let report = sandbox.json("report --view slowest");
    for (path, other_function, others_time) in
        [("/query", "render_report", 240_000.0), ("/report", "run_query", 80_000.0)]
    {
        let mark = mark(&report, path);
        assert!(
            number(&mark["duration"]) >= 320_000.0 && time_in(mark, "suspended") >= others_time,
            "{mark:#}"
        );
        assert!(
            time_in(mark, "running") > 0.0 && !mark["parts"].to_string().contains(other_function),
            "{mark:#}"
        );
    }
}
