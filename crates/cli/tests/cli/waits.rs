//! Waits: the time that threads spend off the CPU, with its place and its cause.

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::Sandbox;

/// Records `waits known` with `prefix` before the recorder, and checks each wait. `tolerance`
/// applies to the main thread's wall time.
fn assert_known_waits(sandbox: &Sandbox, prefix: &str, tolerance: f64) {
    let lifetime: f64 = sandbox
        .build("waits")
        .run(&format!("{prefix} syscap record -q --waits ./waits known"))
        .trim()
        .parse()
        .unwrap();
    let threads = sandbox.json("report --metric wait")["waits"].clone();
    let first = row(&threads, "waits");
    let time = |function: &str, cause: &str| {
        let places = first["places"].as_array().unwrap();
        let found =
            places.iter().find(|place| place["function"] == function && place["cause"] == cause);
        number(&found.unwrap_or_else(|| panic!("{first:#}"))["time"])
    };
    assert_near(time("sleeps", "sleep"), 600_000.0, 0.05);
    // On a busy machine the thread reaches the lock late, or leaves it late.
    assert_near(time("blocks", "lock"), 400_000.0, 0.15);
    // The program measures its lifetime within `main`, and may wait for a CPU before and after that.
    let wall = sandbox.folded(&format!("--metric wall --thread {}", first["tid"]));
    let queued = wall.under("[waiting for a CPU]");
    let expected = lifetime * (1.0 - tolerance)..=lifetime * (1.0 + tolerance) + queued;
    assert!(expected.contains(&wall.total()), "{expected:?}: {wall:#?}");

    // The pool's threads are still waiting at the end.
    assert_near(sandbox.folded("--metric wait --thread pool-7").under("idles"), lifetime, 0.2);
    assert_eq!(sandbox.folded("--metric wait --hide-idle").under("idles"), 0.0);
    assert_eq!(sandbox.folded("--metric wait --ignore ^idles$").under("idles"), 0.0);
    assert_near(
        sandbox.folded("--metric wait --from 300ms --to 500ms").under("sleeps"),
        200_000.0,
        0.01,
    );
    let report = sandbox.run("syscap report --metric wait");
    assert!(
        report.find("sleeps").unwrap() < report.find("pool-* of waits, 20 threads, idle").unwrap(),
        "{report}"
    );
}

#[test]
fn an_ordinary_user_sees_a_sleep_and_a_lock() {
    // The time in the kernel rests on about 50 ticks, so its standard error is 1% of the whole.
    assert_known_waits(&Sandbox::unprivileged(), "", 0.05);
}

#[test]
fn waits_are_polled_where_perf_is_denied() {
    assert_known_waits(Sandbox::unprivileged().build("deny_perf"), "./deny_perf", 0.05);
}

#[test]
#[ignore = "needs root"]
fn root_also_sees_the_kernels_stack_and_the_waker() {
    let sandbox = Sandbox::new();
    assert_known_waits(&sandbox, "", 0.02);
    assert!(
        sandbox.folded("--metric wait --focus ^sleeps$").containing("do_syscall_64;") > 550_000.0
    );
    assert_contains(
        &sandbox.run("COLUMNS=200 syscap report --metric wait --focus ^blocks$"),
        "woken by holder (",
    );
}

#[test]
fn each_cause_is_reported_on_a_complete_stack_with_or_without_frame_pointers() {
    let sandbox = Sandbox::unprivileged();
    for flags in ["-O2", "-O0", "-O2 -fno-omit-frame-pointer"] {
        sandbox
            .build_as("waits", "waits.c", &format!("-pthread {flags}"))
            .record("--waits ./waits causes");
        for (function, cause, time) in
            [("reads", "network or pipe", 2e5), ("reaps", "child", 2e5), ("joins", "child", 4e5)]
        {
            let stacks = sandbox.folded(&format!("--metric wait --focus ^{function}$"));
            assert_near(stacks.under(&format!("[{cause}]")), time, 0.3);
            stacks.assert_mostly(&format!("main;causes;{function}"));
            assert_eq!(stacks.complete_share(), 1.0, "{flags}");
        }
    }
    sandbox.record("--waits ./waits crowds");
    assert!(sandbox.folded("--metric wait").under("[waiting for a CPU]") > 500_000.0);
}

#[test]
fn a_stack_with_frame_pointers_takes_few_reads() {
    let sandbox = Sandbox::new();
    sandbox
        .build_as("waits", "waits.c", "-pthread -fno-omit-frame-pointer")
        .run("strace -o reads -e trace=process_vm_readv syscap record -q --waits ./waits causes");
    let reads: u32 = sandbox.run("grep -c process_vm_readv reads").trim().parse().unwrap();
    // A search that goes on past the end of the stack takes thousands, and the next waits are missed.
    assert!(reads < 200, "{reads}");
}

#[test]
fn a_wait_that_began_before_the_recording_counts() {
    let sandbox = Sandbox::new();
    let job = sandbox.build("waits").start("exec ./waits stays");
    sandbox.record(&format!("--waits -d 700ms -p {}", job.pid()));
    let stacks = sandbox.folded("--metric wait");
    stacks.assert_mostly("main;stays;reads");
    assert_near(stacks.total(), 700_000.0, 0.1);
}

#[test]
fn a_supervisor_is_idle_although_its_shutdown_waits_in_another_place() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo silent");
    sandbox.record("--waits bash -c 'sleep 2.6; read -t 0.4 <>silent; true'");
    let threads = sandbox.json("report --metric wait")["waits"].clone();
    assert_eq!(threads[0]["name"], "sleep", "{threads:#}");
    assert_eq!(threads[0]["idle"], false, "{threads:#}");
}

#[test]
fn a_parent_that_wakes_often_and_also_waits_in_another_place_is_not_idle() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo silent");
    let script = "sleep 60 & for _ in {1..120}; do read -t 0.02 <>silent; done; sleep 0.6; kill $!";
    sandbox.record(&format!("--waits bash -c '{script}'"));
    let threads = sandbox.json("report --metric wait")["waits"].clone();
    assert_eq!(row(&threads, "bash")["idle"], false, "{threads:#}");
}

#[test]
fn a_cpu_report_says_that_the_program_mostly_waited() {
    let sandbox = Sandbox::new();
    sandbox.record("sleep 0.4");
    assert_contains(
        &sandbox.run("COLUMNS=200 syscap report"),
        "`syscap record --waits` shows where",
    );
    assert_contains(&sandbox.try_run("syscap report --metric wait").stderr, "record with --waits");
}
