//! Language runtimes: JIT code and Go code get symbols, and the options that syscap adds are harmless.

use crate::assertions::assert_contains;
use crate::folded::Folded;
use crate::sandbox::Sandbox;

/// Records `command`, which must leave no perf map and no other file behind.
pub fn profile_cleanly(sandbox: &Sandbox, command: &str) -> Folded {
    sandbox.run(&format!(
        "mkdir empty; cd empty; syscap record -q -o ../capture.syscap {command}; cd ..; rmdir empty"
    ));
    for process in
        sandbox.json("report --view processes --limit 0")["processes"].as_array().unwrap()
    {
        assert_left_nothing(&process["pid"].to_string());
    }
    sandbox.folded("")
}

/// Asserts that `/tmp` has no list of the code of `pid`, and no file that starts a request to it.
#[track_caller]
pub fn assert_left_nothing(pid: &str) {
    let endings = [format!("-{pid}.map"), format!("-{pid}.dump"), format!(".attach_pid{pid}")];
    for entry in std::fs::read_dir("/tmp").unwrap() {
        let name = entry.unwrap().file_name().to_string_lossy().into_owned();
        assert!(!endings.iter().any(|ending| name.ends_with(ending)), "/tmp/{name} was left");
    }
}

/// Asserts that most of the time is in `hot` under `caller`, on complete stacks. Native frames may
/// lie between the two.
#[track_caller]
pub fn assert_hot_under_caller(stacks: &Folded, caller: &str, hot: &str) {
    let is_under = |stack: &str| {
        stack
            .split_once(&format!(";{caller};"))
            .is_some_and(|(_, rest)| format!(";{rest}").contains(&format!(";{hot};")))
    };
    let under: f64 =
        stacks.0.iter().filter(|(stack, _)| is_under(stack)).map(|(_, value)| value).sum();
    assert!(under > 0.6 * stacks.total() && stacks.complete_share() > 0.9, "{stacks:#?}");
}

#[test]
fn node_functions_are_symbolized_in_every_tier() {
    let sandbox = Sandbox::new();
    for command in ["node $FIXTURES/hot.js", "$FIXTURES/hot.js"] {
        assert_hot_under_caller(&profile_cleanly(&sandbox, command), "caller", "hot");
    }
    // V8 gives only the line on which a function starts, which is not where the time goes.
    let lines = sandbox.run("syscap report --view lines");
    assert!(lines.contains("hot.js") && !lines.contains("hot.js:4"), "{lines}");
    assert_eq!(
        profile_cleanly(&sandbox, "--no-runtime-options node $FIXTURES/hot.js").under("hot"),
        0.0
    );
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
fn a_perf_map_is_kept_only_if_the_user_asked_for_it() {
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
fn a_jitdump_gives_symbols_too() {
    let flags = "--perf-prof --interpreted-frames-native-stack";
    assert_hot_under_caller(
        &Sandbox::new().profile(&format!("--no-runtime-options node {flags} $FIXTURES/hot.js")),
        "caller",
        "hot",
    );
}

#[test]
fn attaching_says_which_flag_is_needed() {
    let sandbox = Sandbox::new();
    let job = sandbox.start("exec node -e 'console.log(1); process.stdin.resume()'");
    assert_contains(
        &sandbox.try_run(&format!("syscap record -d 100ms -p {}", job.pid())).stderr,
        "started with --perf-basic-prof",
    );
}

#[test]
fn a_report_says_what_a_runtime_without_options_needs() {
    let sandbox = Sandbox::new();
    let advises = |command| {
        sandbox.profile(command);
        sandbox.json("report")["trust"]["warnings"].to_string().contains("--perf-basic-prof")
    };
    assert!(advises("env -u LD_PRELOAD node $FIXTURES/hot.js"));
    assert!(!advises("node $FIXTURES/hot.js"));
}

#[test]
fn java_methods_are_symbolized_and_the_users_options_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.run("javac -Xlint:all -Werror -d . $FIXTURES/Hot.java");
    // The caller must be compiled to have a name, and the method must not be inlined into it.
    let options = "-Dword=kept -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Hot::hot -XX:CompileThresholdScaling=0.01";
    assert_hot_under_caller(
        &profile_cleanly(&sandbox, &format!("java {options} -cp .. Hot >../output")),
        "Hot.caller",
        "Hot.hot",
    );
    assert_eq!(sandbox.run("cat output"), "kept\n");
}

#[test]
#[ignore = "needs python3.13"]
fn python_names_its_functions_in_a_perf_map_on_request() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.profile("python3.13 -X perf $FIXTURES/hot.py");
    let pid = &sandbox.json("report --view processes")["processes"][0]["pid"];
    std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    assert_hot_under_caller(&stacks, "caller", "hot");
}

#[test]
fn a_stripped_go_program_has_complete_stacks_with_symbols_and_lines() {
    let sandbox = Sandbox::new();
    for mode in ["exe", "pie"] {
        sandbox.run(&format!("go build -buildmode {mode} -ldflags '-s -w' $FIXTURES/shapes.go"));
        let stacks = sandbox.profile("./shapes");
        stacks.assert_mostly("runtime.goexit;runtime.main;main.main;main.(*shape).area");
        assert!(stacks.complete_share() > 0.97, "{stacks:#?}");
        assert_contains(&sandbox.run("syscap report --view lines"), "shapes.go:");
    }
}

/// Runs `script` with `RUN` standing for nothing, and then for the recorder. Both runs must have the
/// same output and status. Returns the standard output.
#[track_caller]
pub fn assert_unchanged(sandbox: &Sandbox, script: &str) -> String {
    let [plain, recorded] = ["", "syscap record -q -f --"]
        .map(|prefix| sandbox.try_run(&script.replace("RUN", prefix)));
    assert_eq!(recorded, plain, "{script}");
    plain.stdout
}

pub fn warnings(sandbox: &Sandbox) -> String {
    sandbox.json("report")["trust"]["warnings"].to_string()
}

#[test]
fn node_workers_and_children_see_only_the_users_options() {
    let sandbox = Sandbox::new();
    for options in ["", "--no-warnings"] {
        let output =
            assert_unchanged(&sandbox, &format!("RUN node {options} $FIXTURES/workers.cjs"));
        assert_eq!(output.lines().count(), 5, "{output}");
    }
    assert_eq!(sandbox.run("ls -A"), "capture.syscap\n");
}

#[test]
fn node_is_left_alone_where_the_options_could_conflict() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'console.log(process.execArgv)' >show.js");
    for (script, reason) in [
        ("RUN node --jitless show.js", "conflict with --jitless"),
        ("NODE_OPTIONS=--jitless RUN node show.js", "conflict with --jitless"),
        ("NODE_OPTIONS='-r ./show.js' RUN node -e 0", "NODE_OPTIONS requires"),
        ("RUN sh -c 'node --jitless show.js'", "conflict with --jitless"),
    ] {
        assert_ne!(assert_unchanged(&sandbox, script), "");
        assert_contains(&warnings(&sandbox), reason);
    }
}

/// Runs `command` where `/tmp` is read-only, and where it is full.
#[track_caller]
fn assert_needs_no_tmp(sandbox: &Sandbox, command: &str) {
    for mount in ["-o ro none /tmp", "-o size=4k none /tmp; head -c 4096 /dev/zero >/tmp/full"] {
        // The recorder and the runtime may be under /tmp themselves, so they are reached through /mnt.
        let script = format!(
            r#"unshare -m sh -ec 'mount --rbind /tmp /mnt; cd "$(pwd | sed s,^/tmp/,/mnt/,)"
                   PATH=$(echo "$PWD:$PATH" | sed s,:/tmp/,:/mnt/,g)
                   mount -t tmpfs {mount}; RUN {command}'"#
        );
        assert_ne!(assert_unchanged(sandbox, &script), "");
        assert_contains(&warnings(sandbox), "could not write its function names to /tmp");
    }
}

#[test]
#[ignore = "needs root"]
fn node_and_java_need_no_writable_temporary_folder() {
    let sandbox = Sandbox::new();
    assert_needs_no_tmp(&sandbox, "node -p 6*7");
    assert_needs_no_tmp(&sandbox, "env node -p 6*7");
    assert_needs_no_tmp(&sandbox, "java -XX:-UsePerfData --version");
}

#[test]
fn java_reports_the_users_mistakes() {
    let sandbox = Sandbox::new();
    let diagnostic = "-XX:-PrintInlining";
    for (script, status) in [
        ("RUN java".to_owned(), "0"),
        ("RUN java -XX:+NoSuchOption".to_owned(), "1"),
        (format!("RUN java {diagnostic}"), "1"),
        (format!("RUN java -XX:+UnlockDiagnosticVMOptions {diagnostic}"), "0"),
        (format!("JAVA_TOOL_OPTIONS=-XX:+UnlockDiagnosticVMOptions RUN java {diagnostic}"), "0"),
    ] {
        let script = format!("set +e; {script} -version; echo $?");
        assert_eq!(assert_unchanged(&sandbox, &script).trim(), status, "{script}");
    }
}

#[test]
#[ignore = "needs java11"]
fn an_old_java_gets_only_the_options_that_it_has() {
    let sandbox = Sandbox::new();
    assert_contains(&assert_unchanged(&sandbox, "RUN java11 --version"), "11.");
    assert_contains(&warnings(&sandbox), "only from JDK 16 on");
}
