//! Code that runtimes generate, and Go's.

use crate::folded::Folded;
use crate::sandbox::{Sandbox, assert_has};

/// Records `command`, which must leave no map and no file behind.
fn record(sandbox: &Sandbox, command: &str) -> Folded {
    sandbox.run(&format!(
        "mkdir empty; cd empty; syscap record -q -o ../capture.syscap {command}; cd ..; rmdir empty"
    ));
    let pid = &sandbox.json("report --view processes")["processes"][0]["pid"];
    assert!(!std::fs::exists(format!("/tmp/perf-{pid}.map")).unwrap());
    sandbox.folded("")
}

/// Most of the time is in `hot`, called by `caller` with perhaps native frames between, on whole stacks.
fn assert_hot_under_caller(stacks: &Folded, caller: &str, hot: &str) {
    let is_under = |stack: &str| {
        stack
            .split_once(&format!(";{caller};"))
            .is_some_and(|(_, rest)| format!(";{rest}").contains(&format!(";{hot};")))
    };
    let under: f64 =
        stacks.0.iter().filter(|(stack, _)| is_under(stack)).map(|(_, value)| value).sum();
    assert!(under > 0.6 * stacks.total() && stacks.whole_share() > 0.9, "{stacks:#?}");
}

#[test]
fn node_names_its_functions_in_every_tier() {
    let sandbox = Sandbox::new();
    for command in ["node $FIXTURES/hot.js", "$FIXTURES/hot.js"] {
        assert_hot_under_caller(&record(&sandbox, command), "caller", "hot");
    }
    assert_has(&sandbox.run("syscap report --view lines"), "hot.js:4");
    assert_eq!(record(&sandbox, "--no-runtime-options node $FIXTURES/hot.js").under("hot"), 0.0);
}

#[test]
fn node_keeps_its_output_and_leaves_no_file_even_if_it_outlasts_the_recording() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(
        "echo 'setTimeout(() => console.log(process.pid), 300)' >late.js
         syscap record -q -d 50ms node late.js --log-level=debug",
    );
    let pid: u32 = output.trim().parse().expect(&output);
    assert_eq!(sandbox.run(&format!("test ! -e /tmp/perf-{pid}.map; find . -name '*.log'")), "");
}

#[test]
fn a_map_stays_only_if_the_user_asked_for_it() {
    let sandbox = Sandbox::new();
    for (variable, stays) in
        [("NODE_OPTIONS=--perf-basic-prof", true), ("PYTHONPERFSUPPORT=1", false)]
    {
        let pid = sandbox.run(&format!("syscap record -q -e {variable} node -p process.pid"));
        let was_there = std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).is_ok();
        assert_eq!(was_there, stays, "{variable}");
    }
}

#[test]
fn a_jitdump_names_functions_too() {
    let flags = "--perf-prof --interpreted-frames-native-stack";
    assert_hot_under_caller(
        &Sandbox::new().record(&format!("--no-runtime-options node {flags} $FIXTURES/hot.js")),
        "caller",
        "hot",
    );
}

#[test]
fn attaching_says_which_flag_is_needed() {
    let sandbox = Sandbox::new();
    let job = sandbox.start("exec node -e 'console.log(1); process.stdin.resume()'");
    assert_has(
        &sandbox.try_run(&format!("syscap record -d 100ms -p {}", job.pid())).stderr,
        "started with --perf-basic-prof",
    );
}

#[test]
fn a_report_says_what_a_runtime_under_a_shell_needs() {
    let sandbox = Sandbox::new();
    let advises = |command| {
        sandbox.record(command);
        sandbox.json("report")["trust"]["warnings"].to_string().contains("--perf-basic-prof")
    };
    assert!(advises("sh -c \"node $FIXTURES/hot.js; true\""));
    assert!(!advises("node $FIXTURES/hot.js"));
}

#[test]
fn java_names_its_methods_and_keeps_the_users_options() {
    let sandbox = Sandbox::new();
    sandbox.run("javac -Xlint:all -Werror -d . $FIXTURES/Hot.java");
    // The caller must be compiled to have a name, and the method must not be inlined into it.
    let options = "-Dword=kept -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Hot::hot -XX:CompileThresholdScaling=0.01";
    assert_hot_under_caller(
        &record(&sandbox, &format!("java {options} -cp .. Hot >../said")),
        "Hot.caller",
        "Hot.hot",
    );
    assert_eq!(sandbox.run("cat said"), "kept\n");
}

#[test]
#[ignore = "needs python3.13"]
fn python_names_its_functions() {
    assert_hot_under_caller(
        &record(&Sandbox::new(), "python3.13 $FIXTURES/hot.py"),
        "caller",
        "hot",
    );
}

#[test]
fn a_stripped_go_program_has_whole_named_stacks_with_lines() {
    let sandbox = Sandbox::new();
    for mode in ["exe", "pie"] {
        sandbox.run(&format!(
            "GOCACHE=$PWD/cache go build -buildmode {mode} -ldflags '-s -w' $FIXTURES/shapes.go"
        ));
        let stacks = sandbox.record("./shapes");
        stacks.assert_mostly("runtime.goexit;runtime.main;main.main;main.(*shape).area");
        assert!(stacks.whole_share() > 0.97, "{stacks:#?}");
        assert_has(&sandbox.run("syscap report --view lines"), "shapes.go:");
    }
}
