//! Go's stacks are followed from a thread's own stack to the goroutine's.
//!
//! `TEST_GO` names another `go` than the one on the path.

use crate::folded::Folded;
use crate::sandbox::Sandbox;

const GO: &str = "CGO_ENABLED=1 CC=gcc ${TEST_GO-go}";

#[track_caller]
fn assert_callers_are_right(stacks: &Folded) {
    for (leaf, caller) in [("spin", "main.viaC"), ("runtime.callers.func1", "main.walk")] {
        let with_leaf = stacks.0.iter().filter(|(stack, _)| stack.contains(&format!(";{leaf};")));
        let with_caller = with_leaf.filter(|(stack, _)| {
            stack.contains(&format!(";runtime.goexit;runtime.main;main.main;{caller};"))
        });
        let right: f64 = with_caller.map(|(_, value)| value).sum();
        let truncated: f64 = (stacks.0.iter())
            .filter(|(stack, _)| {
                stack.contains(&format!(";{leaf};")) && stack.contains(";[truncated];")
            })
            .map(|(_, value)| value)
            .sum();
        assert_eq!(right + truncated, stacks.under(leaf), "{leaf}: {stacks:#?}");
        assert!(right > 0.97 * stacks.under(leaf), "{leaf}: {stacks:#?}");
    }
}

#[test]
fn c_code_and_the_runtime_have_their_goroutines_callers() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{GO} build -o program $FIXTURES/switches.go"));
    let stacks = sandbox.profile("./program");
    assert_callers_are_right(&stacks);
    assert!(stacks.complete_share() > 0.99, "{stacks:#?}");
    sandbox.record("--waits ./program");
    let waits = sandbox.folded("--metric wait --focus ^usleep$");
    waits.assert_mostly("runtime.goexit;runtime.main;main.main;main.sleepInC");
}

#[test]
fn a_stripped_program_with_c_code_has_its_names() {
    let sandbox = Sandbox::new();
    for mode in ["exe", "pie"] {
        sandbox.run(&format!(
            "{GO} build -buildmode {mode} -o program $FIXTURES/switches.go; strip program"
        ));
        let stacks = sandbox.profile("./program");
        assert!(
            stacks.under("runtime.main;main.main;main.walk") > 0.0
                && stacks.under("main.main;main.viaC") > 0.0,
            "{mode}: {stacks:#?}"
        );
    }
}

#[test]
fn the_stacks_of_an_http_server_reach_their_roots() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{GO} build -o server $FIXTURES/http_server.go"));
    let stacks = sandbox.profile("./server");
    assert!(stacks.complete_share() > 0.99, "{stacks:#?}");
    assert_eq!(
        stacks.under("net/http.HandlerFunc.ServeHTTP;main.serve"),
        stacks.under("main.serve")
    );
}
