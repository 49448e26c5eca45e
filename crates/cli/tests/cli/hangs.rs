//! `syscap stacks`, and recordings of a program that hangs.

use rustix::process::Signal;
use serde_json::Value;

use crate::assertions::{assert_contains, row};
use crate::locks::with_locks;
use crate::process::eventually;
use crate::sandbox::Sandbox;

fn stacks(report: &Value) -> &[Value] {
    report["processes"][0]["stacks"].as_array().unwrap()
}

fn find_stack<'a>(report: &'a Value, function: &str) -> Option<&'a Value> {
    let has_function = |stack: &&Value| {
        stack["frames"].as_array().unwrap().iter().any(|frame| frame["name"] == function)
    };
    stacks(report).iter().find(has_function)
}

fn line_of(sandbox: &Sandbox, file: &str, text: &str) -> u64 {
    sandbox.run(&format!("grep -n '{text}' $FIXTURES/{file} | cut -d: -f1")).trim().parse().unwrap()
}

#[test]
fn a_deadlock_comes_first_with_its_threads_mutexes_and_lines() {
    let sandbox = with_locks(Sandbox::unprivileged());
    let job = sandbox.start("exec ./locks deadlock 300");
    let report = eventually(|| {
        let report = sandbox.json(&format!("stacks -p {}", job.pid()));
        (report["deadlocks"].as_array()?.len() == 1 && stacks(&report).len() == 4).then_some(report)
    });
    let [transfer, audit, pool] = ["transfer", "audit", "await_job"]
        .map(|function| find_stack(&report, function).unwrap_or_else(|| panic!("{report:#}")));
    for (stack, function, mutex, holder) in
        [(transfer, "transfer", "ledger", audit), (audit, "audit", "accounts", transfer)]
    {
        assert!(stacks(&report)[..2].contains(stack) && stack["deadlocked"] == true);
        assert_eq!(stack["threads"][0]["target"], mutex);
        assert_eq!(stack["holder"], holder["threads"][0]["tid"]);
        let line = line_of(&sandbox, "locks.cpp", &format!("{function} hangs here"));
        assert_eq!(row(&stack["frames"], function)["line"], line);
    }
    assert_eq!(pool["cause"], "parked");
    assert_eq!(pool["threads"].as_array().unwrap().len(), 300);

    sandbox.record(&format!("--waits -d 1s -p {}", job.pid()));
    let text = sandbox.run("COLUMNS=300 syscap report --metric wait --hide-idle");
    let (header, rows) = text.split_once("\n\n").unwrap();
    for word in ["deadlock", "ledger", "accounts"] {
        assert_contains(header, word);
    }
    assert!(
        rows.contains("transfer") && rows.contains("audit") && !rows.contains("await_job"),
        "{text}"
    );
}

#[test]
fn a_hung_script_shows_its_lines() {
    let sandbox = Sandbox::unprivileged();
    let job = sandbox.start("exec /usr/bin/python3 $FIXTURES/hung.py");
    let report = eventually(|| {
        let report = sandbox.json(&format!("stacks -p {}", job.pid()));
        (find_stack(&report, "consume")?["cause"] == "parked"
            && find_stack(&report, "save")?["cause"] == "lock")
            .then_some(report)
    });
    let frames = &find_stack(&report, "save").unwrap()["frames"];
    assert_eq!(row(frames, "save")["line"], line_of(&sandbox, "hung.py", "hangs here"));
}

#[test]
fn a_running_thread_is_read_and_the_process_goes_on_as_it_was() {
    let sandbox = with_locks(Sandbox::unprivileged());
    let mut job = sandbox.build("deny_perf").start("cp locks busy-$$; exec ./busy-$$ busy");
    let pid = job.pid();
    for prefix in ["", "./deny_perf"] {
        // On a busy machine, the thread may get no CPU in time.
        let stack = eventually(|| {
            let printed = sandbox.run(&format!("{prefix} syscap stacks -p busy-{pid} --json"));
            find_stack(&serde_json::from_str(&printed).unwrap(), "spin_for_ever").cloned()
        });
        assert_eq!(stack["state"], "running");
        assert_eq!(
            sandbox.run(&format!("grep -h TracerPid /proc/{pid}/task/*/status | uniq")),
            "TracerPid:\t0\n"
        );
    }

    job.stop();
    let report = sandbox.json(&format!("stacks -p {pid}"));
    assert_eq!(find_stack(&report, "spin_for_ever").unwrap()["state"], "stopped");
    sandbox.run(&format!("grep -q 'State:.T' /proc/{pid}/status"));
    job.signal(Signal::CONT);
    assert_eq!(job.close_input().wait(), 0);
}

#[test]
fn no_call_of_an_event_loop_fails() {
    let sandbox = with_locks(Sandbox::unprivileged());
    let mut job = sandbox.start("exec ./locks events");
    let printed =
        sandbox.run(&format!("for i in $(seq 20); do syscap stacks -p {}; done", job.pid()));
    assert_contains(&printed, "loop_on_events");
    assert_eq!(job.close_input().wait(), 0);
}

#[test]
#[ignore = "needs root"]
fn another_users_process_gets_advice_that_works() {
    let root = Sandbox::new();
    let job = root.start("echo; exec sleep 1000");
    let command = format!("syscap stacks -p {}", job.pid());
    let refusal = Sandbox::unprivileged().try_run(&command);
    assert_eq!(refusal.status, 2);
    assert_contains(&refusal.stderr, "it belongs to user 0; run syscap as that user, or with sudo");
    eventually(|| root.run(&command).contains("clock_nanosleep").then_some(()));
}
