//! FoundationDB's `profile.bin` opens in every reading command.

use crate::assertions::{assert_contains, number};
use crate::sandbox::Sandbox;

const INPUT: &str = "profile.bin --exe foundationdb";

#[test]
fn samples_are_symbolized_and_weighted_without_the_signal_handlers_frames() {
    let sandbox = Sandbox::new();
    let taken: f64 =
        sandbox.build("foundationdb").run("./foundationdb drops").trim().parse().unwrap();
    let stacks = sandbox.folded(INPUT);
    assert_eq!(stacks.total(), taken * 10_000.0);
    assert_eq!(stacks.under("[truncated]"), (taken / 10.0).floor() * 10_000.0);
    assert!(
        stacks.under("main;heavy") > stacks.under("main;light") && stacks.under("main;light") > 0.0,
        "{stacks:#?}"
    );
    assert_eq!(stacks.under("on_timer") + stacks.under("[signal frame]"), 0.0);

    assert_eq!(number(&sandbox.json(&format!("info {INPUT}"))["frames"]["sample"]), taken);
    assert_contains(&sandbox.run(&format!("syscap dump {INPUT}")), "/foundationdb\"");
    assert_contains(&sandbox.run(&format!("syscap report {INPUT}")), "Samples lost: unknown");
    sandbox.run(&format!("syscap merge {INPUT} -o merged; gzip < profile.bin > packed"));
    assert_eq!(sandbox.folded("merged"), stacks);
    assert_eq!(sandbox.folded("<(cat packed) --exe foundationdb"), stacks);

    // Without the C library that ran, the signal handler's frames are still removed.
    sandbox.run("sed 's/libc[.]so[.]6/libc.so.0/' profile.bin > elsewhere");
    let elsewhere = sandbox.folded("elsewhere --exe foundationdb");
    assert_eq!(
        (elsewhere.under("on_timer"), elsewhere.under("main;heavy")),
        (0.0, stacks.under("main;heavy"))
    );
}

#[test]
fn a_missing_or_wrong_executable_and_a_truncated_file_are_reported() {
    let sandbox = Sandbox::new();
    sandbox
        .build("foundationdb")
        .build("chain")
        .run("./foundationdb; head -c 300 profile.bin > stub; head -c -13 profile.bin > cut");
    assert_contains(&sandbox.run("syscap report profile.bin"), "give --exe PATH");
    assert_contains(
        &sandbox.try_run("syscap report profile.bin --exe chain").stderr,
        "chain is not the build that was profiled",
    );
    assert_contains(
        &sandbox.try_run("syscap report stub").stderr,
        "ends inside its list of loaded objects",
    );
    assert_eq!(sandbox.folded("cut").total(), sandbox.folded("profile.bin").total());
    assert_contains(&sandbox.run("syscap report cut"), "1 sample had no end");
}
