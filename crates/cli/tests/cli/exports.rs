//! Exports that can be checked without a browser, and the server of `syscap view`. The tests in
//! `browser/` check the other exports.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::process::TIME_LIMIT;
use crate::sandbox::Sandbox;

fn with_server() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_client("server", "server.c", "").record("--waits --heap=all ./server");
    sandbox
}

fn export_json(sandbox: &Sandbox, name: &str, options: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("syscap export -o {name} {options}; cat {name}")))
        .unwrap()
}

#[test]
fn pprof_finds_every_metric_with_lines_and_inline_frames() {
    let sandbox = with_server();
    sandbox.run("syscap export -o out.pb.gz");
    let pprof =
        |options: &str| sandbox.run(&format!("go tool pprof -nodefraction 0 {options} out.pb.gz"));
    for (metric, unit, function) in [
        ("cpu", "us", "scan_table"),
        ("wait", "us", "query"),
        ("leaked", "B", "remember"),
        ("allocations", "", "render"),
    ] {
        let ours = sandbox.json(&format!("report --view functions --metric {metric}"));
        let top = pprof(&format!(
            "-top -sample_index {metric} -unit={}",
            if unit.is_empty() { "minimum" } else { unit }
        ));
        assert_contains(&top, &format!("of {}{unit} total", ours["total"]));
        let line = top.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
        assert_eq!(
            line.split_whitespace().nth(3).unwrap(),
            format!("{}{unit}", row(&ours["functions"], function)["total"])
        );
        assert_eq!(
            sandbox.folded(&format!("out.pb.gz --metric {metric}")),
            sandbox.folded(&format!("--metric {metric}"))
        );
    }
    assert_contains(&pprof("-top -lines"), "server.c:18");
    sandbox.build("chain").record("./chain");
    sandbox.run("syscap export -o out.pb.gz");
    assert_contains(&pprof("-top"), "step (inline)");
}

#[test]
fn a_trace_has_marks_counters_and_logs() {
    let sandbox = with_server();
    let trace = export_json(&sandbox, "out.trace.json", "");
    let events = |phase: &'static str, name: &'static str| {
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(move |event| event["ph"] == phase && event["name"] == name)
    };
    let ours = sandbox.json("report --view marks");
    assert_near(
        events("X", "request").map(|event| number(&event["dur"])).sum(),
        number(&row(&ours["marks"], "request")["total"]),
        1e-9,
    );
    assert_eq!(
        events("X", "request").filter(|event| event["args"]["message"] == "GET /item/7").count(),
        3
    );
    assert_eq!(
        [events("C", "http/served").count(), events("i", "a query used no index").count()],
        [36, 3]
    );
}

#[test]
fn a_firefox_profile_has_the_totals_and_the_marks() {
    let sandbox = with_server();
    for (metric, scale) in [("cpu", 1e3), ("allocated", 1.0)] {
        let profile = export_json(&sandbox, "out.firefox.json", &format!("--metric {metric}"));
        let threads = profile["threads"].as_array().unwrap();
        let weights =
            threads.iter().flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
        // That format has whole milliseconds, so each thread's total is rounded.
        let error = scale * weights.map(number).sum::<f64>()
            - sandbox.folded(&format!("--metric {metric}")).total();
        assert!(
            error.abs() <= (scale - 1.0) / 2.0 * threads.len() as f64 + 0.5,
            "{metric}: {error}"
        );
        assert_eq!(
            threads.iter().map(|thread| number(&thread["markers"]["length"])).sum::<f64>(),
            36.0 + 36.0 + 4.0
        );
    }
}

#[test]
fn the_page_is_served_only_under_its_secret_path() {
    let sandbox = Sandbox::new();
    sandbox.build("chain");
    for command in
        ["syscap record -q ./chain; exec syscap view", "exec syscap record -q --open ./chain 2>&1"]
    {
        let mut job =
            sandbox.start(&format!("echo; unset DISPLAY WAYLAND_DISPLAY BROWSER; {command}"));
        let url = job.read_line();
        let (address, path) = url.trim().strip_prefix("http://").unwrap().split_once('/').unwrap();
        assert!(address.starts_with("127.0.0.1:") && path.len() > 32, "{url}");
        let get = |path: &str| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
            stream
                .write_all(format!("GET /{path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())
                .unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).unwrap();
            answer
        };
        assert!(get(path).ends_with(&sandbox.run("syscap export --format html")));
        assert!(["", &path[1..]].iter().all(|path| get(path).starts_with("HTTP/1.1 404")));
        job.signal(rustix::process::Signal::TERM);
        job.wait();
    }
}
