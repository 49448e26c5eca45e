//! Continuous recording: rotation and the flight recorder.

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::process::eventually;
use crate::sandbox::Sandbox;

#[test]
fn each_segment_is_readable_alone_and_the_segments_add_up() {
    // On a busy machine the signal sampler leaves about 2% unsampled, with or without rotation.
    for (sampler, tolerance) in [("perf", 0.02), ("signal", 0.04)] {
        let sandbox = Sandbox::new();
        sandbox.build("chain").run(&format!(
            "syscap record --sampler {sampler} --rotate 1s --label release=1.2 -o all ./chain 3500; rm chain"
        ));
        let segments = sandbox.run("ls all/*");
        assert!(segments.lines().count() >= 4, "{segments}");
        let mut sum = 0.0;
        for segment in segments.lines() {
            // The last segment may be too short to have a sample.
            let stacks = sandbox.folded_or_empty(segment);
            let info = sandbox.json(&format!("info {segment}"));
            assert!(stacks.under("main;a;b;spin") >= 0.9 * stacks.total() - 8_000.0, "{stacks:#?}");
            assert_eq!(info["recordings"][0]["labels"]["release"], "1.2");
            assert_eq!(info["warnings"], serde_json::json!([]));
            sum += stacks.total();
        }
        assert_near(sum, 3.5e6, tolerance);
        assert_eq!(sandbox.folded("all").total(), sum);
        assert_eq!(sandbox.folded("all/*").total(), sum);
        assert_contains(&sandbox.run("COLUMNS=200 syscap report all"), "at 1030 Hz");
        let processes = sandbox.json("report all --view processes");
        assert_eq!(processes["processes"].as_array().unwrap().len(), 1, "{processes:#}");
    }
}

#[test]
fn a_wait_is_split_across_segments() {
    let sandbox = Sandbox::new();
    sandbox.run("syscap record --waits --rotate 1s -o all sleep 2.5");
    let first = sandbox.folded("--metric wait $(ls all/* | head -1)");
    first.assert_mostly("clock_nanosleep");
    assert!(first.total() < 2e6);
    assert_near(sandbox.folded("--metric wait all").total(), 2.5e6, 0.1);
}

#[test]
fn only_the_oldest_segments_are_deleted_to_meet_the_size_limit() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "mkdir all; cd all; for day in 1 2 3; do head -c 400000 /dev/zero >2020-01-0${day}T000000.000Z.syscap.zst; done
         head -c 2000000 /dev/zero >mine.syscap.zst; syscap record --rotate 1s --keep 1MB -o . true",
    );
    let left = sandbox.run("ls all");
    let left: Vec<_> = left.lines().map(|name| &name[..10]).collect();
    assert!(matches!(left[..], ["2020-01-02", "2020-01-03", _, "mine.sysca"]), "{left:?}");
}

#[test]
fn the_flight_recorder_keeps_the_recent_past() {
    let sandbox = Sandbox::new();
    let stacks = sandbox
        .build("chain")
        .build("split")
        .profile("--last 2s sh -c './split 200; sleep 3; ./chain 300'");
    assert_eq!(stacks.under("heavy"), 0.0);
    assert_near(stacks.under("main;a;b;spin"), 300_000.0, 0.15);
}

#[test]
fn the_flight_recorder_saves_on_a_signal_and_after_a_slow_mark() {
    let sandbox = Sandbox::new();
    let saved = |name: &str| {
        eventually(|| {
            Some(sandbox.try_run(&format!("ls {name}-*.syscap")).stdout)
                .filter(|names| !names.is_empty())
        })
    };
    let mut job = sandbox.build("chain").start(
        "exec syscap record --last 60s -o asked.syscap sh -c './chain 300; echo ready; cat'",
    );
    job.signal(Signal::USR1);
    assert_near(sandbox.folded(saved("asked").trim()).under("main;a;b;spin"), 300_000.0, 0.15);
    assert_eq!(job.close_input().wait(), 0);

    sandbox.build_client("client", "client.c", "");
    let record = "exec syscap record --last 60s --save-slower-than";
    let mut job =
        sandbox.start(&format!("{record} 1s -o quick.syscap sh -c './client tick 5; sleep 1.5'"));
    assert_eq!(job.wait(), 0);
    assert_contains(&sandbox.try_run("ls quick-*").stderr, "No such file");
    let mut job = sandbox
        .build_client("slow", "slow_mark.c", "")
        .start(&format!("{record} 1s -o slow.syscap sh -c './slow; echo ready; cat'"));
    let marks = sandbox.json(&format!("report --view marks {}", saved("slow").trim()));
    assert_eq!(number(&row(&marks["marks"], "request")["max"]), 2e6);
    assert_eq!(job.close_input().wait(), 0);
}

#[test]
fn overlapping_captures_get_a_warning_about_double_counting() {
    let sandbox = Sandbox::new();
    sandbox.build("split").run(
        "syscap record -q --last 9s -o a.b.syscap sh -c './split 400; kill -USR1 $PPID; ./split 400'
         ls a.b-*Z.syscap",
    );
    for command in ["report", "export -o all.parquet"] {
        assert_contains(&sandbox.try_run(&format!("syscap {command} .")).stderr, "counts twice");
    }
}
