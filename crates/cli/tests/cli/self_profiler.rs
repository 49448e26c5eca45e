//! Programs that profile themselves with the self-profiler.

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::Sandbox;

fn with_profiler() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_client("profiler", "profiler.c", "");
    sandbox
}

#[test]
fn all_threads_and_their_events_go_into_one_private_file() {
    let sandbox = with_profiler();
    let name = sandbox.run(
        "./profiler split 'out-%ADDRESS%-%PID%-%TID%' & wait; echo -n out-10.0.0.1:4500-$!-$!",
    );
    assert_eq!(sandbox.run(&format!("stat -c %a {name}; mv {name} capture.syscap")), "600\n");
    let stacks = sandbox.folded("");
    assert_near(stacks.under("heavy"), 900_000.0, 0.05);
    assert_near(
        sandbox.folded("--thread worker --during work").under("worker;light"),
        300_000.0,
        0.2,
    );
    assert_eq!((stacks.under("unseen"), stacks.complete_share()), (0.0, 1.0));
    let trust = &sandbox.json("report")["trust"];
    assert_near(number(&trust["cpu_counted"]), 1.2e6, 0.05);
    assert_contains(&sandbox.run("syscap report --view logs"), "done");
    assert_contains(&sandbox.run("syscap report --view counters"), "jobs");

    sandbox.run("./profiler chosen capture.syscap; test -s capture.syscap.old");
    sandbox.folded("").assert_mostly("worker;light");
}

#[test]
fn later_runs_do_not_overwrite_earlier_captures() {
    let sandbox = with_profiler();
    assert_contains(
        &sandbox.run("ln -s a.syscap link; touch a.syscap; ./profiler twice link; test -L link"),
        "/a.2.syscap\n",
    );
    sandbox.folded("a.syscap").assert_mostly("heavy");
    sandbox.folded("a.2.syscap").assert_mostly("light");

    sandbox.run(
        "./profiler descriptor file; ./profiler descriptor /dev/fd/3 3> >(cat >piped); wait $!",
    );
    sandbox.run("SYSPROF_TRACE_FD=3 ./profiler twice 3>traced");
    for stacks in ["file", "piped", "traced"].map(|name| sandbox.folded(name)) {
        assert_near(stacks.under("heavy"), 300_000.0, 0.1);
        assert_near(stacks.under("light"), 100_000.0, 0.2);
    }
    for scenario in ["toggles", "chains"] {
        sandbox.run(&format!("./profiler {scenario} {scenario}"));
        for (turn, name) in [(1.0, ""), (2.0, ".2"), (3.0, ".3")] {
            assert_near(
                sandbox.folded(&format!("{scenario}{name}")).under("heavy"),
                200_000.0 * turn,
                0.25,
            );
        }
    }
}

#[test]
fn the_default_path_does_not_follow_an_existing_symlink() {
    let sandbox = with_profiler();
    let path = sandbox
        .run("echo kept >victim; ln -s victim syscap-$$.syscap; TMPDIR=. exec ./profiler twice");
    assert!(path.ends_with(".3.syscap\n"), "{path}");
    assert_eq!(sandbox.run("cat victim"), "kept\n");
}

#[test]
fn environment_variables_configure_the_profiler() {
    let sandbox = with_profiler();
    sandbox.run("./profiler environment; SYSCAP_OUTPUT=capture.syscap SYSCAP_RATE=100 ./profiler environment");
    assert_near(sandbox.folded("--metric samples").total(), 20.0, 0.2);
    let refused =
        |variables: &str| sandbox.try_run(&format!("{variables} ./profiler environment")).stderr;
    assert_contains(&refused("SYSCAP_OUTPUT=a SYSCAP_RATE=fast"), "SYSCAP_RATE is \"fast\"");
    assert_contains(&refused("SYSCAP_OUTPUT=no/a"), "/no/a: No such file");
}

#[test]
fn the_wall_clock_samples_a_thread_that_waits() {
    let sandbox = with_profiler();
    sandbox.run("./profiler wall capture.syscap");
    assert_near(sandbox.folded("--metric samples").containing("poll;"), 100.0, 0.2);
}

#[test]
fn labels_appear_alone_or_interleaved_with_native_frames() {
    let sandbox = with_profiler();
    sandbox.run("./profiler mixed mixed; ./profiler labels alone");
    let mixed = sandbox.folded("mixed");
    let alone = sandbox.folded("alone");
    let deep = "deep;".repeat(1024);
    for outer in ["outer0", "outer1"] {
        assert_near(
            mixed.under(&format!("labelled;{outer};native_between;inner;heavy")),
            150_000.0,
            0.15,
        );
        assert_near(alone.under(&format!("profiler;{outer};inner")), 150_000.0, 0.15);
    }
    assert_near(mixed.under(&format!("labelled;{deep}[more labels];light")), 100_000.0, 0.2);
    assert_near(mixed.under("labelled;unseen"), 100_000.0, 0.2);
    assert_near(alone.under("profiler;[no label]"), 100_000.0, 0.2);
    assert_contains(&sandbox.run("syscap report alone"), "have more labels than a thread keeps");
    assert_contains(&sandbox.run("syscap report alone --view lines"), "a.js:7");
}

#[test]
fn the_example_interpreter_shows_its_scripts_functions_in_sysprof_too() {
    let sandbox = Sandbox::new();
    sandbox.build_rust_client("panics").build_as(
        "read",
        "sysprof_read.c",
        "$(pkg-config --cflags --libs sysprof-4)",
    );
    let script = "$FIXTURES/../../../syscap/examples/interpreter/shares.calc";
    assert_eq!(
        sandbox.run(&format!("./interpreter --profile-output capture.syscap {script}")),
        "2262\n"
    );
    let stacks = sandbox.folded("--metric samples");
    let read = sandbox.run("syscap symbolize -o named; ./read named");
    for (name, share) in [("large", 0.6), ("medium", 0.3), ("small", 0.1)] {
        let ours = stacks.under(&format!("interpreter;main;{name}"));
        assert!((ours / stacks.total() - share).abs() < 0.07, "{stacks:#?}");
        assert_eq!(read.matches(&format!("{name} (")).count() as f64, ours);
    }
}

#[test]
fn a_recorder_gets_the_samples_or_only_the_marks_if_an_output_is_set() {
    let sandbox = with_profiler();
    for sampler in ["perf", "signal"] {
        let all = sandbox.profile(&format!("--sampler {sampler} ./profiler mixed_slowly"));
        assert_near(all.under("labelled;native_between;heavy"), 800_000.0, 0.1);
        // Beside the signal sampler, the self-profiler samples only at the kernel's tick. On a busy
        // machine a thread can run for 20 ms without meeting one.
        assert_near(
            sandbox
                .folded("--metric own-samples")
                .under("labelled;outer1;native_between;inner;heavy"),
            400.0,
            0.15,
        );
    }
    sandbox.run("syscap record -q ./profiler chosen own");
    for capture in ["own", "capture.syscap"] {
        assert_eq!(
            row(&sandbox.json(&format!("report {capture} --view marks"))["marks"], "work")["count"],
            1
        );
    }
}

#[test]
fn a_forked_child_starts_its_own_run() {
    let sandbox = with_profiler();
    sandbox.run("./profiler forks a");
    for (capture, hot, mark) in [("a", "heavy", "parent"), ("a.2", "light", "child")] {
        assert_near(sandbox.folded(capture).under(hot), 200_000.0, 0.15);
        let marks = sandbox.json(&format!("report {capture} --view marks"))["marks"].clone();
        assert_eq!((marks.as_array().unwrap().len(), &marks[0]["name"]), (1, &mark.into()));
    }
}

#[test]
fn ten_thousand_starts_and_stops_beside_busy_threads_do_no_harm() {
    with_profiler().run("./profiler restarts /dev/null");
}

#[test]
fn programs_that_trip_up_profilers_run_unharmed() {
    let sandbox = Sandbox::new();
    sandbox.build_client("hazards", "hazards.cpp", "-DSELF").build_rust_client("panics");
    sandbox.build_as("lib.so", "library.c", "-shared -fPIC -DNAME=x");
    let commands = [
        ("./hazards everything 3000 ./lib.so", "throws"),
        ("./hazards waits 1000", "spin"),
        ("./hazards small 300", "spin"),
        ("./hazards profiler 200", "spin"),
        ("./panics-rs 1000", "script3"),
        ("syscap record -q -o outer --sampler signal ./panics-rs 1000", "script3"),
    ];
    for (command, hot) in commands {
        sandbox.run(&format!("SYSCAP_OUTPUT=capture.syscap SYSCAP_RATE=10000 {command}"));
        assert!(sandbox.folded("").under(hot) > 30_000.0, "{command}");
    }
}

#[test]
fn failures_are_reported_and_the_capture_stays_readable() {
    let sandbox = with_profiler();
    assert_contains(
        &sandbox.run("./profiler blocks a; syscap report a"),
        "the thread profiler is not sampled: it blocks signal 58",
    );

    assert_eq!(sandbox.try_run("./profiler killed b").status, 137);
    assert!(sandbox.folded("b").under("heavy") > 500_000.0);
    assert_contains(&sandbox.run("syscap report b"), "did not end cleanly");

    assert_contains(
        &sandbox.try_run("ulimit -f 100; ./profiler fills_disk c").stderr,
        "File too large",
    );
    sandbox.folded("c").assert_mostly("heavy");
}

#[test]
fn symbolize_embeds_symbols_from_binaries_that_are_kept_elsewhere() {
    let sandbox = with_profiler();
    sandbox.run(
        "mkdir -p store/deep; objcopy --only-keep-debug profiler store/deep/symbols; strip profiler
         ./profiler descriptor plain; mv profiler store/renamed; gzip -k plain",
    );
    assert_eq!(sandbox.folded("plain").under("heavy"), 0.0);
    let expected = sandbox.folded("plain --symbol-dir store");
    assert!(
        expected.under("twice;heavy") > 0.0 && expected.under("twice;light") > 0.0,
        "{expected:#?}"
    );
    assert_contains(
        &sandbox.try_run("syscap symbolize plain -o bare").stderr,
        "have no name, in profiler",
    );
    sandbox.run("syscap symbolize - -o named --symbol-dir store <plain.gz; store/renamed twice other; rm -r store; syscap merge other named -o both");
    assert_eq!(sandbox.folded("named"), expected);
    assert_eq!(sandbox.folded("both").under("heavy"), expected.under("heavy"));
    assert_contains(&sandbox.run("syscap report named --view lines"), "profiler.c:");
    assert_contains(
        &sandbox.try_run("syscap symbolize plain -o x --symbol-dir no").stderr,
        "cannot read no",
    );
}

#[test]
fn the_profiler_neither_harms_nor_outlives_its_program() {
    let sandbox = with_profiler();
    assert_contains(
        &sandbox.try_run("./profiler daemon_closes a").stderr,
        "closed the capture's descriptor",
    );
    assert_eq!(sandbox.run("cat own"), "kept");
    sandbox.run("./profiler main_ends_first b; ./profiler label_dies c");
    sandbox.folded("b").assert_mostly("worker;light");
    sandbox.folded("c").assert_mostly("overwrites_stack;light");
    for _ in 0..10 {
        assert_eq!(sandbox.try_run("./profiler exits_in_handler d").status, libc::SIGALRM);
    }
}

#[test]
fn the_signals_of_perf_events_cannot_kill_the_program_and_leave_sigurg_to_it() {
    let sandbox = with_profiler();
    sandbox.run("./profiler execs_with_signals_blocked a");
    sandbox.run("./profiler fills_signal_queue b; ./profiler restores_sigurg c");
    for capture in ["b", "c"] {
        sandbox.folded(capture).assert_mostly("heavy");
    }
}
