//! Samples come at the requested rate, and do not fall into step with periodic work.

use std::collections::BTreeSet;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::Sandbox;

const AT_TICK: &str = "only at the kernel's tick";

/// Returns the number of distinct samples in `capture.syscap` for each second of CPU time. A sample
/// that was repeated to cover several periods counts once.
fn distinct_samples_per_second(sandbox: &Sandbox) -> f64 {
    let frames = sandbox.run("syscap dump");
    let samples = frames.lines().filter(|line| line.contains(r#""type":"sample""#));
    samples.collect::<BTreeSet<_>>().len() as f64 * 1e6 / sandbox.folded("").total()
}

#[test]
fn periodic_work_gets_its_true_share_with_both_samplers() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("periodic");
    for sampler in ["perf", "signal"] {
        for (rate, period) in [(1000, 1000), (1000, 2000), (500, 10_000), (2000, 20_000)] {
            let truth = sandbox.run(&format!(
                "syscap record -q --sampler {sampler} -F {rate} ./periodic {period} {}",
                1_200_000 / rate
            ));
            let truth: f64 = truth.trim().parse().unwrap();
            let stacks = sandbox.folded("");
            let share = stacks.under("early") / (stacks.under("early") + stacks.under("late"));
            // A sampler that falls into step reads 0 or 1. Other tests on the same CPUs add noise.
            assert!((share - truth).abs() < 0.08, "{sampler} {rate} {period}: {share} for {truth}");
        }
    }
}

#[test]
fn the_signal_sampler_and_the_self_profiler_sample_at_the_requested_rate() {
    let sandbox = Sandbox::new();
    sandbox.build("split").build_client("profiler", "profiler.c", "");
    for command in
        ["syscap record -q --sampler signal ./split 800", "./profiler split capture.syscap"]
    {
        sandbox.run(command);
        assert_near(distinct_samples_per_second(&sandbox), 1000.0, 0.1);
        assert!(!sandbox.run("COLUMNS=400 syscap report").contains(AT_TICK), "{command}");
    }
}

#[test]
fn a_report_says_when_only_the_tick_was_available() {
    let sandbox = Sandbox::new();
    sandbox.build("deny_perf").build("fragile").build_client("profiler", "profiler.c", "");
    for command in [
        "./deny_perf syscap record -q ./fragile threads",
        "./deny_perf ./profiler split capture.syscap",
        "syscap record -q --sampler signal ./fragile sigurg",
    ] {
        sandbox.run(command);
        assert!(sandbox.folded("").sampled() > 200_000.0, "{command}");
        assert_contains(&sandbox.run("COLUMNS=400 syscap report"), AT_TICK);
    }
}

#[test]
fn the_signal_sampler_gives_kernel_time_to_the_caller_of_the_system_call() {
    let sandbox = Sandbox::unprivileged();
    sandbox
        .record("--sampler signal dd if=/dev/urandom of=/dev/null bs=64k count=4000 status=none");
    let report = sandbox.json("report --sort total");
    let in_read = number(&row(&report["functions"], "read")["total"]);
    assert_near(in_read, number(&report["trust"]["cpu_counted"]), 0.1);
}
