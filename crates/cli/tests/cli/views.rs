//! The views and filters give exact figures for a synthetic profile.

use serde_json::json;

use crate::assertions::{assert_contains, columns};
use crate::sandbox::Sandbox;
use crate::synthetic::{CaptureBuilder, example};

#[test]
fn the_default_report_starts_with_data_quality_and_counts_recursion_once() {
    let expected = "\
app
100 ms of CPU in 99 ms: 100 samples with perf at 1000 Hz, user stacks
Samples lost: 0   CPU time not sampled: unknown   Stacks cut short: 5.0%
Frames without names: 0%

  Self             Total            Function     Library
 70.0%     70 ms   70.0%     70 ms  copy
 20.0%     20 ms   70.0%     70 ms  main
 10.0%     10 ms   50.0%     50 ms  parse
    0%      0 ms   25.0%     25 ms  worker
    0%      0 ms    5.0%      5 ms  [truncated]
";
    assert_eq!(example().run("COLUMNS=80 syscap report"), expected);
}

#[test]
fn the_tree_and_callers_views_have_exact_totals() {
    let sandbox = example();
    let tree = &sandbox.json("report --view tree --metric samples --pid 10")["tree"];
    let expected = json!([
        [0, "app", 0, 80],
        [1, "main", 0, 50],
        [2, "parse", 10, 50],
        [3, "parse", 0, 40],
        [4, "copy", 40, 40],
        [1, "worker", 0, 25],
        [2, "copy", 25, 25],
        [1, "[truncated]", 0, 5],
        [2, "copy", 5, 5],
    ]);
    assert_eq!(columns(tree, &["depth", "name", "self", "total"]), expected);
    let callers = &sandbox.json("report --view callers --metric samples --limit 1")["callers"];
    let expected = json!([
        [0, "copy", 70],
        [1, "parse", 40],
        [2, "parse", 40],
        [3, "main", 40],
        [1, "worker", 25],
        [1, "[truncated]", 5],
    ]);
    assert_eq!(columns(callers, &["depth", "name", "total"]), expected);
    let focused = &sandbox.json("report --view callers --metric samples --focus parse")["callers"];
    let expected = json!([["parse", 10, 50], ["parse", 0, 40], ["main", 0, 40], ["main", 0, 10]]);
    assert_eq!(columns(focused, &["name", "self", "total"]), expected);
}

#[test]
fn each_filter_keeps_what_it_names() {
    let sandbox = example();
    let cases = [
        ("--pid 20", "tool;main 20000\n"),
        ("--thread 11 --focus work", "app;worker;copy 25000\n"),
        ("--thread to.*", "tool;main 20000\n"),
        ("--from 35ms --to 0.042", "app;main;parse 2000\napp;main;parse;parse;copy 5000\n"),
        ("--hide '^(parse|copy)$' --thread 10", "app;main 50000\n"),
        ("--hide . --pid 10", "app;[hidden] 75000\napp;[truncated] 5000\n"),
        ("--pid 30", ""),
    ];
    for (filters, expected) in cases {
        assert_eq!(sandbox.run(&format!("syscap export {filters}")), expected, "{filters}");
    }
    assert_contains(&sandbox.run("syscap report --pid 30"), "no sample passes the filters");
    for mistake in ["--focus '('", "--from 2 --to 1", "--from soon", "--view nothing"] {
        assert_eq!(sandbox.try_run(&format!("syscap report {mistake}")).status, 2);
    }
}

#[test]
fn a_report_fits_its_screen() {
    let sandbox = Sandbox::new();
    let mut capture = CaptureBuilder::recorded(&sandbox, "capture.syscap", "one");
    for number in 0..200 {
        let name =
            format!("store::Table<{}>::find{number}(int)", "std::pair<int, 日本>, ".repeat(30));
        capture.samples((1, 1), &["main", &name], 1);
    }
    drop(capture);
    let report = sandbox.run("COLUMNS=80 LINES=24 syscap report");
    assert!(report.lines().count() < 24);
    assert!(report.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80));
    assert_contains(&report, "store::Table<…>::find0(…)");
    assert_contains(&report, "more functions; --limit 0 shows all");
}

#[test]
fn control_characters_in_names_are_escaped_in_every_output() {
    let sandbox = Sandbox::new();
    let name = "a\x1b]0;title\x07\nb;c\u{9b}2J\u{202e}";
    CaptureBuilder::recorded(&sandbox, "capture.syscap", "one").program(1, name).samples(
        (1, 1),
        &[name],
        1,
    );
    let views = ["functions", "tree", "callers", "lines", "processes"]
        .map(|view| format!("report --view {view}"));
    for command in
        views.iter().map(String::as_str).chain(["export", "dump", "info", "report --json"])
    {
        let output = sandbox.run(&format!("CLICOLOR_FORCE=1 syscap {command}"));
        assert!(
            !output.contains("\x1b]") && !output.contains(['\x07', '\u{9b}', '\u{202e}']),
            "{command}"
        );
    }
    assert_eq!(sandbox.json("report")["functions"][0]["name"], name);
    let folded = sandbox.run("syscap export");
    assert_eq!((folded.lines().count(), folded.matches(';').count()), (1, 1));
}

#[test]
fn the_output_name_selects_the_format_and_the_capture_is_never_overwritten() {
    let sandbox = example();
    assert_eq!(
        sandbox.run("syscap export -o out.folded; cat out.folded"),
        sandbox.run("syscap export")
    );
    assert_contains(&sandbox.try_run("syscap export -o out.xyz").stderr, "give --format");
    assert_contains(
        &sandbox.try_run("syscap export --format folded -o capture.syscap").stderr,
        "the capture itself",
    );
    assert_eq!(sandbox.run("set -o pipefail; syscap dump | true"), "");
}
