//! Each warning appears under its condition, and goes away with the remedy that it advises.
//!
//! Remedies that change the kernel's settings are tested by `scripts/test-kernels`.

use crate::assertions::assert_contains;
use crate::sandbox::Sandbox;

/// Runs the script `before`, after which the report must have each of `words`. After the script
/// `remedy`, it must have figures, and must lack the first of `words`.
#[track_caller]
fn assert_remedy_works(sandbox: &Sandbox, before: &str, words: [&str; 2], remedy: &str) {
    let report = |script| {
        sandbox.run(&format!("export COLUMNS=1000; options=\n{script}\nsyscap report $options"))
    };
    let warned = report(before);
    let warning = warned.lines().find(|line| line.starts_with('!') && line.contains(words[0]));
    assert_contains(warning.unwrap_or_else(|| panic!("no {:?} in:\n{warned}", words[0])), words[1]);
    let mended = report(remedy);
    let has_rows = mended.lines().any(|line| line.contains('└'));
    assert!(!mended.contains(words[0]) && has_rows, "{mended}");
}

#[test]
fn remedies_for_too_few_samples() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("chain").build("faults");
    let faults = "syscap record -q --event page-faults";
    for (before, words, remedy) in [
        (
            "syscap record -q -F 1 ./chain 20",
            ["last partial sampling period", "raise -F"],
            "syscap record -q -F 5000 ./chain 20",
        ),
        (
            "syscap record -q ./chain 50",
            ["shares are rough", "higher -F"],
            "syscap record -q -F 5000 ./chain 50",
        ),
        (
            &format!("{faults} --period 1000000 ./faults"),
            ["too few page-faults", "smaller --period"],
            &format!("{faults} --period 10 ./faults"),
        ),
        (
            &format!("{faults} --period 10 ./faults"),
            ["not CPU time", "without --event"],
            "syscap record -q ./chain",
        ),
        (
            "syscap record -q sh -c './chain 20; sleep 1'",
            ["mostly waited", "--waits"],
            "syscap record -q --waits sh -c './chain 20; sleep 1'; options='--metric wait'",
        ),
    ] {
        assert_remedy_works(&sandbox, before, words, &with_tree(remedy));
    }
}

/// Makes the report a tree.
fn with_tree(script: &str) -> String {
    format!("{script}\noptions=\"$options --view tree\"")
}

#[test]
fn remedies_for_missing_stacks_and_names() {
    let sandbox = Sandbox::unprivileged();
    let build = "cc -O2 -g $FIXTURES/chain.c -o chain";
    let record = "syscap record -q ./chain";
    for (before, words, remedy) in [
        (
            format!("{build} -g0 -fno-asynchronous-unwind-tables; {record}"),
            ["without unwind tables", "-fasynchronous-unwind-tables"],
            format!("{build} -g0 -fasynchronous-unwind-tables; {record}"),
        ),
        (
            format!("{build}; mkdir whole; cp chain whole; strip chain; {record}"),
            ["names are missing in chain", "--symbol-dir"],
            "options='--symbol-dir whole'".into(),
        ),
        (
            "syscap record -q --no-runtime-options node $FIXTURES/hot.js".into(),
            ["did not list its JIT code", "perf map"],
            "syscap record -q node $FIXTURES/hot.js".into(),
        ),
    ] {
        assert_remedy_works(&sandbox, &before, words, &with_tree(&remedy));
    }
}

#[test]
fn remedies_for_programs_that_cannot_load_a_library() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("deny_perf").build("chain").build_as("static", "chain.c", "-static");
    for (before, words, remedy) in [
        (
            "syscap record -q --sampler signal ./static",
            ["was not sampled", "static"],
            "syscap record -q --sampler signal ./chain",
        ),
        (
            "syscap record -q --heap ./static",
            ["no allocation was recorded", "static"],
            "syscap record -q --heap ./chain",
        ),
        (
            "./deny_perf syscap record -q ./chain",
            ["kernel's tick", "--sampler perf"],
            "syscap record -q --sampler perf ./chain",
        ),
    ] {
        assert_remedy_works(&sandbox, before, words, &with_tree(remedy));
    }
}

#[test]
fn remedies_for_lost_data() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("chain");
    let stall = "sh -c 'kill -STOP $PPID; ./chain 600; kill -CONT $PPID'";
    let end_with =
        |signal| format!("syscap record -q sh -c './chain 1500; kill -{signal} $PPID' || true");
    for (before, words, remedy) in [
        (
            format!("syscap record -q -F 5000 {stall}"),
            ["fell behind", "-F"],
            format!("syscap record -q -F 20 {stall}"),
        ),
        (end_with("KILL"), ["did not end cleanly", "Ctrl-C"], end_with("INT")),
    ] {
        assert_remedy_works(&sandbox, &before, words, &with_tree(&remedy));
    }
}

#[test]
fn a_higher_rate_stops_a_wrapped_interpreter_for_each_sample() {
    let sandbox = Sandbox::unprivileged();
    let record = |options| {
        format!(
            "syscap record -q {options} sh -c '/usr/bin/python3 $FIXTURES/split.py 1; true' >/dev/null"
        )
    };
    assert_remedy_works(
        &sandbox,
        &record(""),
        ["read at brief stops", "-F 1000"],
        &with_tree(&record("-F 1000")),
    );
}
