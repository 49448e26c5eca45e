//! Each warning appears under its condition, and goes away with the remedy that it advises.
//!
//! Remedies that change the kernel's settings are tested by `scripts/test-kernels`.

use crate::assertions::assert_contains;
use crate::sandbox::{Sandbox, require_perf_event_paranoid};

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
    // With over 200 samples, a stray one in the start-up code gives no warning.
    let record = "syscap record -q ./chain 300";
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
fn unwind_tables_mend_the_false_callers_of_perfs_frame_pointers() {
    let sandbox = Sandbox::new();
    sandbox.run("cc -O2 $FIXTURES/false_frame.c -o false_frame");
    let perf = "options=perf.data; perf record -q -N -o perf.data -e cpu-clock:u -F 1000";
    assert_remedy_works(
        &sandbox,
        &format!("{perf} -g ./false_frame"),
        ["no mapping at those addresses", "--call-graph dwarf"],
        &with_tree(&format!("{perf} --call-graph dwarf ./false_frame")),
    );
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

#[test]
fn remedies_for_stacks_that_are_cut_short() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build_as("deep", "deep.c", "-DLOCALS=1024");
    // With over 200 samples, a stray one in the start-up code gives no warning.
    let fp = "cc -O2 $FIXTURES/chain.c -o chain $flags; syscap record -q --unwind fp ./chain 300";
    let assembly = "cc -O2 $FIXTURES/wrong_tables.c -o wrong $flags; syscap record -q ./wrong";
    for (before, words, remedy) in [
        (
            format!("flags=-fomit-frame-pointer; {fp}"),
            ["stop in chain, where the chain of frame pointers ends", "-fno-omit-frame-pointer"],
            format!("flags=-fno-omit-frame-pointer; {fp}"),
        ),
        (
            "syscap record -q --no-inferred-callers ./deep 200 10 20000".into(),
            ["deeper than the kernel copies", "--sampler signal"],
            "syscap record -q --sampler signal ./deep 200 10 20000".into(),
        ),
        (
            format!("flags=-DWRONG; {assembly}"),
            ["whose unwind tables are invalid", "CFI directives"],
            format!("flags=; {assembly}"),
        ),
    ] {
        assert_remedy_works(&sandbox, &before, words, &with_tree(&remedy));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn remedies_for_32_bit_code_and_for_c_code_in_go() {
    let sandbox = Sandbox::new();
    let countdown = |bits| {
        format!(
            "cc -m{bits} -nostdlib -static $FIXTURES/countdown.S -o count; syscap record -q ./count"
        )
    };
    let words = ["32-bit programs are not unwound", "64-bit build"];
    assert_remedy_works(&sandbox, &countdown(32), words, &with_tree(&countdown(64)));

    let go = |flags| {
        format!(
            "CGO_ENABLED=1 CGO_CFLAGS='{flags}' go build $FIXTURES/clobbers.go; syscap record -q ./clobbers"
        )
    };
    let words = ["where Go left a goroutine's stack", "-fno-omit-frame-pointer"];
    assert_remedy_works(
        &sandbox,
        &go("-O2"),
        words,
        &with_tree(&go("-O2 -fno-omit-frame-pointer")),
    );
}

#[test]
fn remedies_for_work_that_is_left_out() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("chain");
    let daemon = "sh -c './chain 300 & sleep 0.1'";
    let dd = "dd if=/dev/urandom of=/dev/null bs=1M count=200 2>/dev/null";
    let attach = "sh -c './chain 900; true' & sleep 0.2; syscap record -q -p $! $flags; wait";
    for (before, words, remedy) in [
        (
            format!("syscap record -q {daemon}"),
            ["outlived the command", "--wait-for-children"],
            format!("syscap record -q --wait-for-children {daemon}"),
        ),
        (
            format!("flags=; {attach}"),
            ["the recording leaves out", "--children"],
            format!("flags=--children; {attach}"),
        ),
        (
            format!("syscap record -q {dd}"),
            ["may not sample", "--waits"],
            format!("syscap record -q --waits {dd}"),
        ),
        (
            "syscap record -q ./chain; options='--thread chai'".into(),
            ["no sample passes the filters", "widen"],
            "options='--thread chai.*'".into(),
        ),
    ] {
        assert_remedy_works(&sandbox, &before, words, &with_tree(&remedy));
    }
}

#[test]
#[ignore = "needs root"]
fn what_an_ordinary_user_is_refused_works_for_root() {
    require_perf_event_paranoid(1);
    let (user, root) = (Sandbox::unprivileged(), Sandbox::new());
    let job = root.start("echo; exec cat");
    for (command, refusal) in [
        (format!("syscap record -p {} -d 0.1s", job.pid()), "cannot attach to process"),
        (format!("syscap stacks -p {}", job.pid()), "cannot read the stacks of process"),
    ] {
        let error = user.try_run(&command).stderr;
        assert!(error.contains(refusal) && error.contains("sudo"), "{error}");
        root.run(&command);
    }
}

#[test]
fn a_higher_limit_on_descriptors_mends_attaching_and_missing_names() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("spinners").build("chain");
    let job = sandbox.start("exec ./spinners 1 100 wait");
    let attach = |limit| format!("ulimit -n {limit}; syscap record -q -d 0.1s -p {}", job.pid());
    assert_contains(&sandbox.try_run(&attach("64")).stderr, "raise `ulimit -Hn`");
    sandbox.run(&attach("$(ulimit -Hn)"));

    // The recorder keeps a descriptor for each different program that is too large to copy.
    sandbox.run(
        "objcopy -R .note.gnu.build-id /bin/sleep plain
         for number in $(seq $((100 + 6 * $(nproc --all)))); do cp plain sleep$number; done
         truncate -s 40M sleep?*",
    );
    let record = |limit| {
        format!(
            "(ulimit -n {limit}; syscap record -q sh -c 'for copy in sleep?*; do ./$copy 1 & done; ./chain; wait')"
        )
    };
    let words = ["ran out of file descriptors", "ulimit -Hn"];
    assert_remedy_works(
        &sandbox,
        &record("$((100 + 6 * $(nproc --all)))"),
        words,
        &with_tree(&record("$(ulimit -Hn)")),
    );
}

/// The outer namespace stands for the host, so that the test sees no process of the machine.
#[test]
#[ignore = "needs root"]
fn a_process_outside_the_recorders_pid_namespace_is_recorded_from_the_host() {
    let sandbox = Sandbox::new();
    let isolate = "unshare --pid --fork --mount-proc";
    sandbox.build("split").run(&format!(
        "{isolate} sh -ec './split 100000 &
            {isolate} syscap record -q -a -d 0.3s -o container
            syscap record -q -a -d 0.3s -o host'"
    ));
    assert_contains(&sandbox.run("COLUMNS=1000 syscap report container"), "record from the host");
    assert_eq!(sandbox.folded_or_empty("container").under("main;heavy"), 0.0);
    assert!(sandbox.folded("host").under("main;heavy") > 0.0);
}

#[test]
fn a_program_that_is_named_like_the_preloaded_sampler_gets_its_own_advice() {
    let sandbox = Sandbox::new();
    sandbox.build_as("agent-server", "chain.c", "").record("--unwind fp ./agent-server");
    assert_contains(&sandbox.run("COLUMNS=1000 syscap report"), "stop in agent-server, where");
}
