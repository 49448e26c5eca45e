//! JIT runtimes name their functions however they are started and recorded, and come to no harm.
//!
//! The tests with `matrix_` in their names need runtimes that `scripts/test` does not install.

use crate::assertions::assert_contains;
use crate::process::Job;
use crate::runtimes::{
    assert_hot_under_caller, assert_left_nothing, assert_unchanged, profile_cleanly, warnings,
};
use crate::sandbox::Sandbox;

/// The caller must be compiled to have a name, and the method must not be inlined into it.
const JAVA: &str = "java -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Hot::hot \
                    -XX:CompileThresholdScaling=0.01";

fn java_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("javac -d . $FIXTURES/Hot.java");
    sandbox
}

/// Starts a JVM that works until [`assert_ends_quietly`] stops it.
fn start_java(sandbox: &Sandbox, options: &str) -> Job {
    sandbox.start(&format!("exec {JAVA} {options} -Dturns=200 -Dword=done -cp . Hot serve 2>&1"))
}

/// Asserts that the JVM printed nothing else, such as the stacks that a stray SIGQUIT gives.
#[track_caller]
fn assert_ends_quietly(mut job: Job) {
    let pid = job.pid();
    assert_eq!(job.send_line().read_line().trim(), "done");
    assert_eq!(job.wait(), 0);
    assert_left_nothing(&pid.to_string());
    assert!(!std::fs::exists(format!("/tmp/.java_pid{pid}")).unwrap());
}

#[test]
fn node_is_named_behind_wrappers() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"mkdir shims; printf '#!/bin/sh\nexec %s "$@"\n' $(command -v node) >shims/node
           printf '#!/bin/sh\nexec %s\n' $FIXTURES/hot.js >run; chmod +x run shims/node"#,
    );
    for command in
        ["sh -c 'node $FIXTURES/hot.js; true'", "env ../run", "../shims/node $FIXTURES/hot.js"]
    {
        assert_hot_under_caller(&profile_cleanly(&sandbox, command), "caller", "hot");
    }
}

#[test]
fn npm_start_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run(r#"echo '{"scripts": {"start": "node $FIXTURES/hot.js"}}' >package.json"#);
    let stacks = profile_cleanly(&sandbox, "npm --no-update-notifier start");
    assert!(stacks.under("caller;hot") > 400e3, "{stacks:#?}");
}

#[test]
fn a_wrapped_runtime_keeps_its_arguments_descriptors_signals_and_status() {
    let sandbox = Sandbox::new();
    let output =
        assert_unchanged(&sandbox, "RUN sh -c 'node --no-warnings $FIXTURES/workers.cjs; true'");
    assert_eq!(output.lines().count(), 5, "{output}");
    sandbox.run(
        r"cat >show.js <<'END'
const fs = require('fs');
console.log(process.argv0, process.argv.slice(2), process.execArgv, fs.readFileSync(7, 'utf8'));
console.log(fs.readFileSync('/proc/self/status', 'utf8').match(/^(Name|SigIgn|SigBlk).*/gm));
process.exit(3);
END",
    );
    let script =
        r#"RUN bash -c 'trap "" HUP; exec -a other node show.js "" "a b" "" 7<<<seven <&-'"#;
    assert_contains(&assert_unchanged(&sandbox, script), "other [ '', 'a b', '' ] [] seven");
    assert_eq!(sandbox.run("ls -A"), "capture.syscap\nshow.js\n");
}

#[test]
fn node_is_unchanged_by_a_link_a_file_of_options_or_a_limit_on_file_size() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"ln -s $(command -v node) server; echo NODE_OPTIONS=--require=./early.js >.env
           echo 'console.log(process.execArgv, require("fs").readFileSync("/proc/self/comm", "utf8"))' >early.js"#,
    );
    for command in
        ["./server early.js # node", "node --env-file .env early.js", "ulimit -f 1; node early.js"]
    {
        assert_unchanged(&sandbox, &format!("RUN sh -c '{command}'"));
    }
    assert_contains(&warnings(&sandbox), "ulimit -f");
}

#[test]
fn node_is_named_with_perf_denied_and_under_heap() {
    let sandbox = Sandbox::new();
    assert_named_from_inside(&sandbox, "node $FIXTURES/hot.js", "hot");
    sandbox.record("--heap node -e 'function keep() { return Buffer.alloc(1 << 24, 1) } globalThis.a = [keep(), keep()]'");
    assert!(sandbox.folded("--metric allocated").under("keep") > 3e7);
}

#[test]
fn java_is_named_with_perf_denied_and_under_heap() {
    assert_named_from_inside(&java_sandbox(), &format!("{JAVA} -cp . Hot"), "Hot.hot");
}

/// Checks that the signal sampler's stacks have `function`, beside the heap library.
#[track_caller]
fn assert_named_from_inside(sandbox: &Sandbox, command: &str, function: &str) {
    sandbox.build("deny_perf").run(&format!("./deny_perf syscap record -q --heap {command}"));
    let stacks = sandbox.folded("");
    assert!(stacks.under(function) > 0.3 * stacks.sampled(), "{stacks:#?}");
}

#[test]
fn native_programs_preload_nothing_and_a_namesake_gets_no_options() {
    let sandbox = Sandbox::new();
    sandbox.run("cp /bin/echo node");
    for command in
        ["printenv LD_PRELOAD", "sh -c 'printenv LD_PRELOAD'", "printenv LD_PRELOAD node"]
    {
        assert_eq!(assert_unchanged(&sandbox, &format!("RUN {command}")), "");
    }
    for command in ["./node word", "sh -c './node word'"] {
        assert_eq!(assert_unchanged(&sandbox, &format!("RUN {command}")), "word\n");
    }
}

#[test]
fn a_runtime_starts_unchanged_when_the_recorder_is_stopped_or_finished() {
    let sandbox = Sandbox::new();
    sandbox.run(r#"echo 'console.log(fs.readFileSync("/proc/self/cmdline", "utf8").split("\0").length)' >count"#);
    let count = r#"node -e "$(cat count)""#;
    // The second node outlives the script, and `run` reads the output until that node has closed it.
    let output = sandbox.run(&format!(
        "syscap record -q -f sh -c 'kill -STOP $PPID; {count}; kill -CONT $PPID'
         mkfifo go; syscap record -q -f sh -c '(read line <go; {count}) &'
         echo >go"
    ));
    assert_eq!(output, "4\n4\n");
}

#[test]
fn anonymous_functions_in_one_file_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r"cat >two.js <<'END'
const work = [];
work.push((n) => { for (let i = 0; i < 3e5; i++) n = (n * 31 + i) % 1000003; return n; });
work.push((n) => { for (let i = 0; i < 1e5; i++) n = (n * 31 + i) % 1000003; return n; });
for (let turn = 0, n = 0; turn < 800; turn++) n = work[turn % 2](n);
END",
    );
    let stacks = sandbox.profile("node --no-turbo-inlining two.js");
    let [first, second] = [2, 3].map(|line| stacks.under(&format!("<anonymous:{line}:11>")));
    assert!(second > 0.0 && first > 2.0 * second, "{stacks:#?}");
}

#[test]
fn java_is_named_behind_a_shell_and_when_timed() {
    let sandbox = java_sandbox();
    for options in ["sh -c '\"$@\"; true' sh", "-d 1s"] {
        let stacks = profile_cleanly(&sandbox, &format!("{options} {JAVA} -cp .. Hot"));
        assert!(stacks.under("Hot.caller;Hot.hot") > 3.0 * stacks.under("[anon]"), "{stacks:#?}");
    }
}

#[test]
fn an_attached_jvm_is_asked_for_its_methods_in_each_segment() {
    let sandbox = java_sandbox();
    let job = start_java(&sandbox, "-XX:+PreserveFramePointer");
    let pid = job.pid();
    assert_hot_under_caller(
        &sandbox.profile(&format!("-d 700ms -p {pid}")),
        "Hot.caller",
        "Hot.hot",
    );
    assert!(!warnings(&sandbox).contains("java "), "{}", warnings(&sandbox));

    sandbox.record(&format!("-d 2500ms --rotate 1s -o segments -p {pid}"));
    let files = sandbox.run("ls segments/*");
    assert!(files.lines().count() >= 2, "{files}");
    for file in files.lines().take(2) {
        assert_hot_under_caller(&sandbox.folded(file), "Hot.caller", "Hot.hot");
    }
    assert_ends_quietly(job);
}

#[test]
fn a_jvm_gets_no_signal_that_it_might_not_take_as_a_request() {
    let sandbox = java_sandbox();
    for (options, is_named, warning) in [
        ("-XX:+DisableAttachMechanism", false, "without -XX:+DisableAttachMechanism"),
        ("-XX:-UsePerfData", false, "start it with -XX:+StartAttachListener"),
        ("-XX:-UsePerfData -XX:+StartAttachListener", true, "without -XX:+PreserveFramePointer"),
        ("-Xrs", true, "without -XX:+PreserveFramePointer"),
    ] {
        let job = start_java(&sandbox, options);
        let stacks = sandbox.profile(&format!("-d 400ms -p {}", job.pid()));
        assert_eq!(stacks.under("Hot.hot") > 0.0, is_named, "{options}: {stacks:#?}");
        assert_contains(&warnings(&sandbox), warning);
        assert_ends_quietly(job);
    }
}

#[test]
#[ignore = "needs root"]
fn a_jvm_of_another_user_in_other_namespaces_is_asked() {
    let sandbox = java_sandbox();
    let mut job = sandbox.start(&format!(
        "chmod 755 .; exec unshare -mpf --mount-proc sh -ec 'mount --bind . /mnt; cd /mnt
             mount -t tmpfs none /tmp; exec setpriv --reuid 65534 --regid 65534 --clear-groups \
             {JAVA} -XX:+PreserveFramePointer -Dturns=200 -Dword=done -cp . Hot serve'"
    ));
    let pid = sandbox.run(&format!("cat /proc/{0}/task/{0}/children", job.pid()));
    let pid = pid.trim();
    assert_hot_under_caller(
        &sandbox.profile(&format!("-d 700ms -p {pid}")),
        "Hot.caller",
        "Hot.hot",
    );
    assert_eq!(
        sandbox.run(&format!("ls -A /proc/{pid}/root/tmp")),
        ".java_pid1\nhsperfdata_nobody\n"
    );
    assert_eq!(job.send_line().read_line().trim(), "done");
}

#[test]
fn an_attached_child_has_the_names_from_before_its_fork() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.build("forked_jit").start("./forked_jit; true");
    let child = job.read_line();
    sandbox.profile(&format!("-d 300ms -p {}", child.trim())).assert_mostly("generated_loop");
    assert_eq!(job.close_input().wait(), 0);
}

#[test]
#[ignore = "needs deno"]
fn matrix_deno_is_named_and_unharmed() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"echo '{"tasks": {"hot": "deno run $FIXTURES/hot.js"}}' >deno.json
           echo 'console.log(Deno.args, new Deno.Command("true").outputSync().code)' >spawn.js"#,
    );
    for command in
        ["deno run $FIXTURES/hot.js", "sh -c 'deno -A $FIXTURES/hot.js'", "deno task hot"]
    {
        assert_hot_under_caller(&profile_cleanly(&sandbox, command), "caller", "hot");
    }
    assert_named_from_inside(&sandbox, "deno run $FIXTURES/hot.js", "hot");
    let script =
        "unset LD_LIBRARY_PATH; syscap record -q --heap deno run --allow-run=true spawn.js";
    assert_contains(&sandbox.run(script), "0");
    for wrapper in ["", "env"] {
        let script = format!("RUN {wrapper} deno run --allow-run=true spawn.js a");
        assert_eq!(
            assert_unchanged(&sandbox, &format!("unset LD_LIBRARY_PATH; NO_COLOR=1 {script}")),
            "[ \"a\" ] 0\n"
        );
    }
    assert_unchanged(&sandbox, "RUN deno eval --v8-flags=--expose-gc 'console.log(typeof gc)'");
    assert_contains(&warnings(&sandbox), "put your own flags in DENO_V8_FLAGS");
}

#[test]
#[ignore = "needs bun"]
fn matrix_bun_is_named_and_its_children_inherit_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"echo '{"scripts": {"hot": "bun $FIXTURES/hot.js", "show": "env | grep -c ^BUN_JSC_"}}' >package.json"#,
    );
    for command in ["bun $FIXTURES/hot.js", "bun run hot"] {
        let stacks = profile_cleanly(&sandbox, command);
        assert!(stacks.under("hot") > 0.6 * stacks.total(), "{stacks:#?}");
        assert!(stacks.under("caller;hot") > 0.0, "{stacks:#?}");
    }
    assert_named_from_inside(&sandbox, "bun $FIXTURES/hot.js", "hot");
    assert_eq!(assert_unchanged(&sandbox, "RUN bun run show"), "0\n");
}

#[test]
#[ignore = "needs dotnet"]
fn matrix_dotnet_is_named_when_launched_wrapped_and_attached() {
    const DOTNET: &str = "env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 dotnet";
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        r#"root=$(dirname $(realpath $(command -v dotnet)))
           libraries=$(ls -d $root/shared/Microsoft.NETCore.App/* | tail -1)
           {DOTNET} $(ls $root/sdk/*/Roslyn/bincore/csc.dll | tail -1) -nologo -optimize -out:Hot.dll \
               -r:$libraries/System.{{Private.CoreLib,Runtime,Console}}.dll $FIXTURES/Hot.cs
           echo '{{"runtimeOptions": {{"rollForward": "Major",
               "framework": {{"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}}}}' >Hot.runtimeconfig.json"#
    ));
    let stacks = profile_cleanly(&sandbox, &format!("{DOTNET} ../Hot.dll 2000"));
    assert_hot_under_caller(&stacks, "Program.Caller", "Program.Hot");
    assert_named_from_inside(&sandbox, &format!("{DOTNET} Hot.dll 2000"), "Program.Hot");
    let script = format!("RUN {DOTNET} Hot.dll 500");
    assert_eq!(assert_unchanged(&sandbox, &script), "ready\ndone\n");

    // The socket is in the sandbox, since a runtime that is killed leaves it behind.
    let job = sandbox.start(&format!("TMPDIR=$PWD exec {DOTNET} Hot.dll 1000000"));
    for _ in 0..2 {
        let stacks = sandbox.profile(&format!("-d 700ms -p {}", job.pid()));
        assert_hot_under_caller(&stacks, "Program.Caller", "Program.Hot");
        assert_left_nothing(&job.pid().to_string());
    }
}
