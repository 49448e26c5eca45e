//! Contended locks: their names, their waiters, and what their holders do.

use crate::assertions::{assert_contains, number};
use crate::sandbox::Sandbox;

pub fn with_locks(sandbox: Sandbox) -> Sandbox {
    sandbox.build_as("locks", "locks.cpp", "-pthread");
    sandbox
}

/// On a busy machine, the holder mostly waits for a CPU, which has no function.
fn main_holder(lock: &serde_json::Value) -> &str {
    lock["holders"].as_array().unwrap().iter().find_map(|part| part["function"].as_str()).unwrap()
}

fn assert_holder_is_blamed(sandbox: Sandbox, prefix: &str) {
    let sandbox = with_locks(sandbox);
    sandbox.build("deny_perf").run(&format!("{prefix} syscap record -q --waits ./locks contend 3"));
    let report = sandbox.json("report --view locks");
    let lock = &report["locks"][0];
    assert_eq!(lock["name"], "index_mutex", "{report:#}");
    assert_eq!(main_holder(lock), "rebuild", "{lock:#}");
    assert_eq!(lock["holder_tids"].as_array().unwrap().len(), 4);
    let waiters = lock["waiters"].as_array().unwrap();
    assert!(waiters.iter().any(|waiter| waiter["function"] == "search"), "{lock:#}");

    // The threads that wait for a job fight over nothing.
    let idle = sandbox.folded("--metric wait --focus await_job");
    assert!(idle.under("[parked]") > 0.95 * idle.total(), "{idle:#?}");
    assert_contains(&sandbox.run("COLUMNS=200 syscap report --view locks"), "also parked");
}

#[test]
fn an_ordinary_user_sees_the_lock_and_its_holder() {
    assert_holder_is_blamed(Sandbox::unprivileged(), "");
}

#[test]
fn the_holder_is_found_where_perf_is_denied() {
    assert_holder_is_blamed(Sandbox::unprivileged(), "./deny_perf");
}

#[test]
#[ignore = "needs root"]
fn the_holder_is_found_in_another_pid_namespace() {
    let sandbox = with_locks(Sandbox::new());
    sandbox.record("--waits unshare --pid --fork ./locks contend");
    let report = sandbox.json("report --view locks");
    assert_eq!(main_holder(&report["locks"][0]), "rebuild", "{report:#}");
}

#[test]
fn diff_shows_and_checks_the_elapsed_time_that_a_lock_costs() {
    let sandbox = with_locks(Sandbox::unprivileged());
    sandbox.record("-o before ./locks contend");
    sandbox.record("-o after ./locks fixed");
    let elapsed = sandbox.json("diff before after")["elapsed"].clone();
    // The holder of the lock needs 20 ms for each of 40 rounds.
    assert!(
        number(&elapsed["before"]) > 800_000.0 && number(&elapsed["after"]) > 450_000.0,
        "{elapsed}"
    );
    assert_contains(&sandbox.run("syscap diff before after"), "elapsed: ");

    sandbox.record("-o short sleep 0.1");
    let check = |files| {
        sandbox.try_run(&format!("syscap diff {files} --metric elapsed --fail-above 10%")).status
    };
    assert_eq!([check("before short"), check("short before")], [0, 1]);
}

#[test]
fn diff_gives_no_verdict_if_a_filter_empties_one_side() {
    let sandbox = with_locks(Sandbox::new());
    sandbox.record("--repeat 2 -o before ./locks phases");
    sandbox.record("--repeat 2 -o after ./locks fixed");
    let arguments = "diff before after --focus ^load$";
    assert!(sandbox.json(arguments)["total"]["verdict"].is_null());
    assert_contains(&sandbox.run(&format!("syscap {arguments}")), "There is no verdict");
}
