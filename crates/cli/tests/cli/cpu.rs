//! CPU profiles have the right shares and totals, for the CPU clock and for other events.

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::{Sandbox, require_perf_event_paranoid};

/// Records `split` under `wrapper`, and checks its 3:1 split and its total. The expected total
/// comes from the shell's `times`, not from syscap.
pub fn assert_three_to_one(sandbox: &Sandbox, wrapper: &str) {
    let times = sandbox
        .build("split")
        .run(&format!("{wrapper} syscap record -q -- bash -c './split 1600; times'"));
    let seconds =
        |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    let kernel_seconds: f64 = times.split_whitespace().map(seconds).sum();
    let report = sandbox.json("report");
    let total = |name| number(&row(&report["functions"], name)["total"]);
    assert_near(total("heavy") / total("light"), 3.0, 0.1);
    assert_near(number(&report["total"]), kernel_seconds * 1e6, 0.05);
    assert_near(number(&report["trust"]["cpu_counted"]), kernel_seconds * 1e6, 0.1);
}

#[test]
fn a_three_to_one_split_is_measured_as_three_to_one() {
    assert_three_to_one(&Sandbox::new(), "");
}

#[test]
fn a_three_to_one_split_is_measured_without_privilege() {
    assert_three_to_one(&Sandbox::unprivileged(), "");
}

#[test]
fn the_rate_changes_the_samples_but_not_the_time() {
    let sandbox = Sandbox::new();
    assert_near(sandbox.build("split").profile("-F 200 ./split 1000").total(), 1e6, 0.07);
    assert_near(sandbox.folded("--metric samples").total(), 200.0, 0.07);
}

#[test]
fn four_equal_spinners_get_a_quarter_each() {
    let sandbox = Sandbox::new();
    let all = sandbox.build("spinners").profile("./spinners 400 4").total();
    assert_near(all, 1.6e6, 0.05);
    for worker in 0..4 {
        assert_near(sandbox.folded(&format!("--thread worker-{worker}")).total(), all / 4.0, 0.08);
    }
}

#[test]
fn page_faults_are_counted_where_they_happen() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build("faults").profile("--event page-faults --period 100 ./faults");
    assert_near(stacks.under("main;many"), 60.0, 0.06);
    assert_near(stacks.under("main;few"), 20.0, 0.15);
    assert_eq!(sandbox.json("report")["metric"], "samples");
    assert_contains(&sandbox.run("syscap report"), "each stands for 100 page-faults");
}

/// Many virtual machines have no hardware counters, so this test checks whichever answer the
/// doctor gives: samples for a yes, and a clear refusal for a no.
#[test]
fn recording_a_hardware_event_agrees_with_the_doctor() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.build("split").try_run("syscap record --event cycles ./split 200");
    if sandbox.run("syscap doctor").contains("yes  Hardware events") {
        assert!(sandbox.folded("").under("main;heavy") > 0.0);
    } else {
        assert_eq!(outcome.status, 125);
        assert_contains(&outcome.stderr, "cannot sample cycles: this machine has no counter");
    }
}

#[test]
#[ignore = "needs root"]
fn kernel_frames_are_symbolized_under_their_system_call() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.profile("dd if=/dev/urandom of=/dev/null bs=1M count=100 status=none");
    stacks.assert_mostly("vfs_read");
    assert!(stacks.complete_share() > 0.95);
    assert_eq!(row(&sandbox.json("report")["functions"], "vfs_read")["library"], "[kernel]");
}

/// This command spends nearly all of its time in the kernel.
const READ_RANDOM: &str = "dd if=/dev/urandom of=/dev/null bs=4k count=60000 status=none";

#[test]
#[ignore = "needs root"]
fn kernel_time_is_sampled_for_root() {
    let sandbox = Sandbox::new();
    sandbox.record(READ_RANDOM);
    assert_eq!(sandbox.json("info")["recordings"][0]["kernel_stacks"], true);
    let trust = &sandbox.json("report")["trust"];
    assert_near(number(&trust["cpu_sampled"]), number(&trust["cpu_counted"]), 0.1);
}

#[test]
fn kernel_time_is_reported_as_missing_for_an_ordinary_user() {
    require_perf_event_paranoid(2);
    let sandbox = Sandbox::unprivileged();
    sandbox.record(READ_RANDOM);
    assert_eq!(sandbox.json("info")["recordings"][0]["kernel_stacks"], false);
    let trust = &sandbox.json("report")["trust"];
    assert!(number(&trust["cpu_sampled"]) < number(&trust["cpu_counted"]) / 2.0);
    assert_contains(
        &trust["warnings"].to_string(),
        "in the kernel, which this user may not sample",
    );
}

#[test]
fn without_a_sampler_the_processes_are_still_recorded() {
    let sandbox = Sandbox::new();
    sandbox.build("split").record("--sampler none sh -c './split 50; true'");
    assert_eq!(sandbox.folded_or_empty("").total(), 0.0);
    assert_eq!(sandbox.json("info")["sampler"], "none");
    let processes = &sandbox.json("report --view processes")["processes"];
    assert!(number(&row(processes, "split")["wall"]) >= 50_000.0);
}
