//! `syscap diff` compares two profiles, and tells a real change from noise.

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::Sandbox;

#[test]
fn repeated_runs_separate_a_change_from_noise_even_if_the_binary_is_renamed() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build_as("renamed", "chain.c", "-O1").run(
        "record='syscap record -q --repeat 5'
         $record -o old ./chain 200; $record -o same ./renamed 200; $record -o slow ./renamed 300",
    );
    let status = |files: &str| sandbox.try_run(&format!("syscap diff {files}")).status;
    let gates = [
        "old same --fail-above 5%",
        "old slow --fail-above 5%",
        "old slow --fail-above 150%",
        "slow old --fail-above 5%",
        "old slow",
    ];
    assert_eq!(gates.map(status), [0, 1, 0, 0, 0]);
    assert_eq!(status("old slow --fail-above 5% --focus nothing"), 2);

    sandbox.run("head -c $(($(stat -c %s slow) * 3 / 4)) slow >cut");
    let refused = [
        "old cut --fail-above 5%",
        "old slow --fail-above 5% --thread chain",
        "old slow --to 50ms",
    ];
    assert_eq!(refused.map(status), [2; 3]);
    let truncated = sandbox.json("diff old cut");
    assert!(number(&truncated["runs"]["after"]) < 5.0);
    assert_near(number(&truncated["total"]["after"]), 300_000.0, 0.1);

    let diff = sandbox.json("diff old slow");
    let spin = &row(&diff["functions"], "spin")["total"];
    assert_near(number(&spin["before"]), 200_000.0, 0.1);
    assert_near(number(&spin["change"]), 100_000.0, 0.2);
    assert_eq!([&spin["verdict"], &diff["total"]["verdict"]], ["slower"; 2]);
    assert_contains(&sandbox.run("syscap diff slow old"), ": faster.");
    assert_contains(&sandbox.run("syscap diff old old"), ": no clear change.");
}

#[test]
fn noise_is_not_taken_for_a_change() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(
        r#"run='read ms rest <times; echo $rest >times; exec ./chain $ms'
           echo 50 150 60 140 100 >times; syscap record -q --repeat 5 -o a sh -c "$run"
           echo 70 180 60 170 120 >times; syscap record -q --repeat 5 -o b sh -c "$run""#,
    );
    assert_contains(&sandbox.run("syscap diff a b --fail-above 5%"), ": no clear change.");
}

#[test]
fn single_runs_and_other_metrics_compare_too() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'main;a 100' >a; printf 'main;a 60\\nmain;b 70' >b");
    assert_contains(&sandbox.run("syscap diff a b"), "Run-to-run noise is unknown");
    assert_eq!(row(&sandbox.json("diff a b")["functions"], "b")["self"]["change"], 70.0);
    assert_eq!(sandbox.try_run("syscap diff a b --fail-above 5%").status, 1);
    sandbox.run("echo 'a 3' >few; echo 'a 4' >more; syscap diff few more --fail-above 5%");
    assert_contains(
        &sandbox.try_run("syscap export - -o few <few --format svg").stderr,
        "is the capture itself",
    );

    sandbox.build_as("heap", "heap.cpp", "-pthread").run(
        "record='syscap record -q --repeat 2 --heap=all'; $record -o a ./heap threads 10; $record -o b ./heap threads 20",
    );
    let diff = sandbox.json("diff a b --metric allocated");
    let change = &row(&diff["functions"], "produces")["self"];
    assert_eq!((number(&change["change"]), &change["verdict"]), (4.0 * 640.0, &"more".into()));
}

#[test]
fn repeating_stops_at_the_first_run_that_fails() {
    let outcome = Sandbox::new()
        .try_run("syscap record -q --repeat 5 sh -c 'echo run; test ! -e ran && touch ran'");
    assert_eq!((outcome.status, &*outcome.stdout), (1, "run\nrun\n"));
}
