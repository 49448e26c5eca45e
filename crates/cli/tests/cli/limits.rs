//! Recording under resource limits and missing permissions: losses are counted, and causes named.

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number};
use crate::sandbox::{Sandbox, require_perf_event_paranoid};

#[test]
fn samples_that_a_stopped_recorder_loses_are_counted_and_reported() {
    let sandbox = Sandbox::new();
    sandbox.build("split");
    // The recorder resumes either before the command ends or after it. In the second case, the
    // kernel writes no further record in which to report the loss.
    for (milliseconds, afterwards) in [(2000, "./split 1300"), (700, "")] {
        let script =
            format!("exec syscap record -q -- sh -c 'echo; ./split 700; echo; {afterwards}'");
        let mut job = sandbox.start(&script);
        job.stop();
        job.read_line();
        job.signal(Signal::CONT);
        assert_eq!(job.wait(), 0);
        let info = sandbox.json("info");
        let lost = number(&info["lost"]["samples"]);
        let kept = number(&info["frames"]["sample"]);
        assert!(lost > 0.0);
        assert_near(lost + kept, milliseconds.into(), 0.07);
        assert_contains(&sandbox.run("syscap report"), "lost samples: the recorder fell behind");
        sandbox.folded("").assert_mostly("main");
    }
}

#[test]
fn a_run_that_is_too_short_says_so() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.try_run("syscap record -F 10 true");
    assert_eq!((outcome.status, &*outcome.stdout), (0, ""));
    assert_contains(&outcome.stderr, "too short");
    assert_eq!(sandbox.json("info")["damaged"], false);
    assert_eq!(sandbox.json("report --metric samples")["total"], 0);
}

/// The two cases share a test, because one limit covers the locked memory of all a user's recorders.
#[test]
fn little_locked_memory_and_two_recorders_at_once_still_record() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build_as("obedient", "obedient.c", "-fno-omit-frame-pointer");
    let start = |name| {
        sandbox
            .start(&format!("ulimit -l 64; exec syscap record -o {name} ./obedient 2>{name}.log"))
    };
    let mut jobs = [start("capture.syscap"), start("second.syscap")];
    sandbox.wait_for_samples(200);
    for (job, name) in jobs.iter_mut().zip(["capture.syscap", "second.syscap"]) {
        assert_eq!(job.close_input().wait(), 7);
        sandbox.folded(name).assert_mostly("main;spin");
        assert_contains(
            &sandbox.run(&format!("cat {name}.log")),
            "`ulimit -l` limits each CPU's ring",
        );
    }
}

#[test]
fn asking_for_perf_where_it_is_denied_gets_a_clear_message_and_runs_nothing() {
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.build("deny_perf").try_run("./deny_perf syscap record --sampler perf echo ran");
    assert_eq!((outcome.status, &*outcome.stdout), (125, ""));
    assert_contains(&outcome.stderr, "a seccomp filter denies perf_event_open");
    assert_eq!(sandbox.run("ls -A"), "deny_perf\n");
    assert_contains(
        &sandbox.run("./deny_perf syscap doctor"),
        "to allow it: docker run --cap-add PERFMON",
    );
}

/// The refusal and the sysctl are both faked, so that the machine's real setting stays as it is.
#[test]
#[ignore = "needs root"]
fn a_paranoid_kernel_gets_the_signal_sampler_and_the_reason() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build_as("deny_perf", "deny_perf.c", "-DREFUSAL=EACCES").run(
        "echo 3 >level; unshare --mount sh -ec 'mount --bind level /proc/sys/kernel/perf_event_paranoid
         ./deny_perf syscap record -q ./chain'",
    );
    sandbox.folded("").assert_mostly("main;a;b;spin");
    assert_contains(&sandbox.run("syscap report"), "perf_event_paranoid is 3");
}

#[test]
fn recording_the_whole_system_is_refused_with_the_remedy_that_the_doctor_gives() {
    require_perf_event_paranoid(1);
    let sandbox = Sandbox::unprivileged();
    let doctor = sandbox.run("syscap doctor");
    assert!(!doctor.contains("yes  Whole system"), "{doctor}");
    let outcome = sandbox.try_run("syscap record -a true");
    assert_eq!(outcome.status, 125);
    for output in [doctor, outcome.stderr] {
        assert_contains(&output, "sudo sysctl kernel.perf_event_paranoid=0");
    }
}

/// The number of lost samples depends on the machine, so only the benchmark measures it.
#[test]
fn samples_of_a_thousand_busy_threads_are_complete_or_counted_as_lost() {
    let sandbox = Sandbox::unprivileged();
    let stacks = sandbox.build("spinners").profile("./spinners 5 1000");
    let lost = 1000.0 * number(&sandbox.json("info")["lost"]["samples"]);
    let spun = stacks.under("worker;spin");
    assert!(spun > 0.0 && spun >= 0.98 * stacks.under("spin"), "{stacks:#?}");
    assert!(spun + lost > 3_500_000.0 && spun < 6_000_000.0, "{spun} and {lost} lost");
}
