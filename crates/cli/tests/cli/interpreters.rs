//! Python, Ruby, PHP and Lua are profiled in their own functions, however they are started.
//!
//! `scripts/test-interpreters` runs the tests of each language on other versions, by setting the variable
//! that names its interpreter.

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number};
use crate::folded::Folded;
use crate::process::eventually;
use crate::sandbox::Sandbox;

/// A language, and the names in its `split` fixture.
struct Language {
    interpreter: &'static str,
    extension: &'static str,
    /// The two call chains that share the CPU time 3:1, each a caller and its callee.
    chains: [[&'static str; 2]; 2],
    sleeper: &'static str,
    leaker: &'static str,
}

const PYTHON: Language = Language {
    interpreter: "${TEST_PYTHON:-/usr/bin/python3}",
    extension: "py",
    chains: [["first", "Work.heavy"], ["second", "Work.light"]],
    sleeper: "sleeper",
    leaker: "leaker",
};
const RUBY: Language = Language {
    interpreter: "${TEST_RUBY:-ruby}",
    extension: "rb",
    chains: [["Object#first", "Work#heavy"], ["Object#second", "Work.light"]],
    sleeper: "Object#sleeper",
    leaker: "Object#leaker",
};
const PHP: Language = Language {
    interpreter: "${TEST_PHP:-php}",
    extension: "php",
    chains: [["first", "Work::heavy"], ["second", "Work::light"]],
    ..PYTHON
};
const LUA: Language = Language { interpreter: "${TEST_LUA:-lua5.4}", extension: "lua", ..PYTHON };

impl Language {
    fn command(&self, seconds: f64) -> String {
        format!("{} $FIXTURES/split.{} {seconds}", self.interpreter, self.extension)
    }

    /// A function's name in reports. The classes of Ruby 3.2 are not read.
    fn name(&self, name: &'static str) -> &'static str {
        let lacks_classes = self.extension == "rb" && is_ruby_3_2();
        if lacks_classes { name.rsplit(['#', '.']).next().unwrap() } else { name }
    }

    /// Checks that the heaviest line of the report has `comment` on it.
    #[track_caller]
    fn assert_top_line(&self, sandbox: &Sandbox, arguments: &str, comment: &str) {
        let source =
            sandbox.run(&format!("grep -n ' {comment}$' $FIXTURES/split.{}", self.extension));
        let report =
            sandbox.json(&format!(r"report --view lines --frames script --hide ^\\[ {arguments}"));
        let top = &report["lines"][0];
        assert!(
            top["file"].as_str().unwrap().ends_with(&format!("/split.{}", self.extension)),
            "{top}"
        );
        assert_eq!(top["line"].to_string(), source.split(':').next().unwrap(), "{top}");
    }

    /// Checks a capture with about `stacks` independent stacks.
    #[track_caller]
    fn assert_split(&self, sandbox: &Sandbox, stacks: f64) {
        // With `--heap=all`, much of an interpreter's start-up is spent in the heap library.
        let folded = sandbox.folded("--ignore ^syscap_heap::");
        let chains = self.chains.map(|chain| chain.map(|name| self.name(name)));
        let [heavy, light] = chains.map(|chain| folded.under(&chain.join(";")));
        let tolerance = (4.0 * (0.75 * 0.25 / stacks).sqrt()).max(0.03);
        assert!((heavy / (heavy + light) - 0.75).abs() < tolerance, "{folded:#?}");
        assert!(heavy + light > 0.6 * folded.sampled(), "{folded:#?}");
        // A callee never shows under the other chain's caller.
        assert_eq!(chains.map(|[_, callee]| folded.under(callee)), [heavy, light]);
        self.assert_top_line(sandbox, "--ignore ^syscap_heap::", "hot");
    }

    #[track_caller]
    fn assert_sleep(&self, sandbox: &Sandbox) {
        let blocked = sandbox.folded("--metric wait --ignore 'waiting for a CPU'");
        assert_near(blocked.under(self.name(self.sleeper)), 300_000.0, 0.3);
        self.assert_top_line(sandbox, "--metric wait --focus sleeper", "sleeps");
    }

    #[track_caller]
    fn assert_leak(&self, sandbox: &Sandbox) {
        // Free-threaded Python takes all its objects from one large mapping of mimalloc's.
        let flags = format!("{} -c 'import sys; print(sys.abiflags)'", self.interpreter);
        if self.extension == "py" && sandbox.run(&flags).contains('t') {
            return sandbox.folded("--metric peak").assert_mostly("[mmap]");
        }
        assert_near(sandbox.folded("--metric peak").under(self.name(self.leaker)), 20e6, 0.2);
        self.assert_top_line(sandbox, "--metric peak --focus leaker", "leaks");
    }

    fn check_launched(&self) {
        let sandbox = Sandbox::unprivileged();
        sandbox.record(&format!("--waits --heap {}", self.command(seconds())));
        self.assert_split(&sandbox, 700.0 * seconds());
        self.assert_sleep(&sandbox);
        self.assert_leak(&sandbox);
    }

    fn check_perf_denied(&self) {
        let sandbox = Sandbox::unprivileged();
        sandbox.build("deny_perf").run(&format!(
            "./deny_perf syscap record -q --waits --heap=all sh -c \"{}; true\"",
            self.command(seconds())
        ));
        self.assert_split(&sandbox, 200.0 * seconds());
        self.assert_sleep(&sandbox);
        self.assert_leak(&sandbox);
    }

    fn check_wrapped(&self) {
        let sandbox = Sandbox::unprivileged();
        sandbox.record(&format!("-F 1000 --waits --heap env {}", self.command(seconds())));
        self.assert_split(&sandbox, 700.0 * seconds());
        self.assert_sleep(&sandbox);
        self.assert_leak(&sandbox);
    }

    fn check_attached(&self) {
        let sandbox = Sandbox::unprivileged();
        // The recorder becomes the interpreter's parent, so that Yama allows it to trace.
        sandbox.run(&format!(
            "mkfifo output; {} >output & exec <output; read; exec syscap record -q -F 1000 --waits -p $!",
            self.command(seconds())
        ));
        self.assert_split(&sandbox, 600.0 * seconds());
        self.assert_sleep(&sandbox);
    }
}

fn is_ruby_3_2() -> bool {
    Sandbox::new().run(&format!("{} -v", RUBY.interpreter)).starts_with("ruby 3.2.")
}

/// The CPU time of each run. A longer one narrows the tolerance.
fn seconds() -> f64 {
    std::env::var("TEST_SECONDS").map_or(1.0, |seconds| seconds.parse().unwrap())
}

macro_rules! test_every_way {
    ($($module:ident: $language:ident),*) => {$(
        mod $module {
            #[test]
            fn launched() {
                super::$language.check_launched();
            }

            #[test]
            fn with_perf_denied() {
                super::$language.check_perf_denied();
            }

            #[test]
            fn started_by_a_wrapper() {
                super::$language.check_wrapped();
            }

            #[test]
            fn attached() {
                super::$language.check_attached();
            }
        }
    )*};
}

test_every_way!(python: PYTHON, ruby: RUBY, php: PHP, lua: LUA);

/// Checks that every stack that has `callee` has it directly under one of `callers`.
#[track_caller]
fn assert_only_under(stacks: &Folded, callers: &str, callee: &str) {
    assert!(stacks.under(callee) > 0.0, "no {callee} in {stacks:#?}");
    assert_eq!(stacks.under(&format!("{callers};{callee}")), stacks.under(callee), "{stacks:#?}");
}

#[test]
fn python_chains_never_mix_and_native_frames_keep_their_place() {
    let sandbox = Sandbox::new();
    for wrapper in ["-F 4000", "-F 1000 env"] {
        sandbox.record(&format!(
            "{wrapper} {} $FIXTURES/callbacks.py {}",
            PYTHON.interpreter,
            seconds()
        ));
        let stacks = sandbox.folded("--frames script");
        assert_only_under(&stacks, "Thread.run;work;left;left_middle", "left_leaf");
        assert_only_under(&stacks, "Thread.run;work;right;right.<locals>.<lambda>", "right_leaf");
        assert_only_under(&stacks, "work", "größe_函数");
        let trust = &sandbox.json("report")["trust"];
        let flaws = trust["stack_flaws"].as_array().unwrap().iter();
        let failed = flaws.filter(|flaw| flaw["cause"] == "script_not_read");
        let failed: f64 = failed.map(|flaw| number(&flaw["samples"])).sum();
        assert!(failed < 0.005 * number(&trust["samples"]), "{trust}");

        let callbacks = sandbox.folded("--focus ^compare$");
        let is_in_order = |stack: &str| {
            stack.find(";sort;") < stack.find(";qsort")
                && stack.find(";qsort") < stack.find(";compare;")
        };
        assert!(callbacks.0.iter().all(|(stack, _)| is_in_order(stack)), "{callbacks:#?}");
    }
}

#[test]
fn python_recursion_deeper_than_the_limit_keeps_its_inner_frames() {
    let script = "import sys, time; sys.setrecursionlimit(5000)\ndef spin():\n  while time.process_time() < 0.5: pass\n\
                  def down(n): return down(n - 1) if n else spin()\ndown(2500)";
    let stacks = Sandbox::new().profile(&format!("{} -c '{script}'", PYTHON.interpreter));
    assert!(stacks.under("[more script frames]") > 0.5 * stacks.sampled());
    assert!(stacks.under("down;down;spin") > 0.5 * stacks.sampled());
}

#[test]
fn a_numpy_kernel_shows_under_its_python_caller() {
    let script = "import numpy\ndef multiply(a): return a @ a\nfor _ in range(10): multiply(numpy.ones((500, 500)))";
    let sandbox = Sandbox::new();
    sandbox.record(&format!("-e OPENBLAS_NUM_THREADS=1 /usr/bin/python3 -c '{script}'"));
    let kernel = sandbox.folded("--focus 'lib:blas' --ignore importlib");
    assert!(kernel.under("multiply") > 0.8 * kernel.total(), "{kernel:#?}");
}

#[test]
fn ruby_fibers_and_threads_have_their_own_frames() {
    let script = "def spin(until_time) = (nil while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < until_time)\n\
                  def in_fiber = spin(0.6)\nmodule Jobs; def self.run = [1].each { [2].each { spin(0.9) } }; end\n\
                  Fiber.new { in_fiber }.resume; Thread.new { Jobs.run }.join";
    let sandbox = Sandbox::new();
    sandbox.record(&format!("{} -e '{script}'", RUBY.interpreter));
    let stacks = sandbox.folded("--frames script --hide Array");
    let lacks_classes = is_ruby_3_2();
    let under = |chain: &str| match lacks_classes {
        true => stacks.under(&chain.replace("Object#", "").replace("Jobs.", "")),
        false => stacks.under(chain),
    };
    assert!(under("block in <main>;Object#in_fiber;Object#spin") > 100_000.0, "{stacks:#?}");
    let in_thread =
        "block in <main>;Jobs.run;block in Jobs.run;block (2 levels) in Jobs.run;Object#spin";
    assert_near(under(in_thread), 300_000.0, 0.3);
}

#[test]
fn ruby_values_stay_out_of_the_capture() {
    let script = "kind = Class.new { @key = ENV[\"KEY\"]; def spin = 3_000_000.times {} }\n\
                  Named = kind; kind.new.spin";
    let sandbox = Sandbox::new();
    sandbox.run(&format!("KEY=TopSecret syscap record -q {} -e '{script}'", RUBY.interpreter));
    let stacks = sandbox.folded("");
    assert!(
        stacks.containing("spin") > 0.0 && stacks.containing("TopSecret") == 0.0,
        "{stacks:#?}"
    );
}

#[test]
fn interpreters_survive_threads_that_unmap_memory_or_execute_a_program() {
    let sandbox = Sandbox::new();
    sandbox.build_as("unmapper.so", "unmapper.c", "-shared -fPIC -pthread");
    for (interpreter, script) in [
        (PYTHON.interpreter, "-c 'import ctypes; ctypes.CDLL(\"./unmapper.so\").churn()'"),
        (
            RUBY.interpreter,
            "-rfiddle -e 'Fiddle::Function.new(Fiddle.dlopen(\"./unmapper.so\")[\"churn\"], [], 0).call'",
        ),
    ] {
        sandbox.record(&format!("-F 5000 --heap=all {interpreter} {script}"));
        assert!(sandbox.folded("").under("point_at_mapping") > 0.0);
    }
    let script = "import hashlib, os, threading, time\ndef work():\n  while True: hashlib.md5(bytes(99999))\n\
                  for _ in range(8): threading.Thread(target=work).start(); time.sleep(0.002)\n\
                  os.execlp(\"echo\", \"echo\")";
    let repeat = format!("for _ in $(seq 30); do {} -c \"$0\"; done", PYTHON.interpreter);
    let output = sandbox.run(&format!("syscap record -q sh -c '{repeat}' '{script}'"));
    assert_eq!(output, "\n".repeat(30));
}

#[test]
fn python_keeps_its_frames_under_its_own_seccomp_filter() {
    // The filter kills the process if it calls `process_vm_readv`, whose number on x86-64 is 310.
    let script = "import ctypes, struct, time\n\
        rules = ctypes.create_string_buffer(struct.pack(\"HBBI\" * 4, 32,0,0,0, 21,0,1,310, 6,0,0,1<<31, 6,0,0,0x7FFF0000))\n\
        prctl = ctypes.CDLL(None).prctl; prctl(38, 1, 0, 0, 0)\n\
        assert prctl(22, 2, struct.pack(\"HP\", 4, ctypes.addressof(rules))) == 0\n\
        def spin():\n  while time.process_time() < 0.3: pass\nspin()";
    let stacks = Sandbox::new().profile(&format!("{} -c '{script}'", PYTHON.interpreter));
    assert!(stacks.under("spin") > 0.5 * stacks.sampled(), "{stacks:#?}");
}

#[test]
fn a_lua_coroutine_shows_under_its_resumer_and_an_embedder_is_never_stopped() {
    let sandbox = Sandbox::new();
    sandbox.build_as("embedder", "embedder.c", "$(pkg-config --cflags --libs lua5.4)").run(
        "printf '%s\n' 'local function inner()' 'while os.clock() < 0.3 do for _ = 1, 1000 do end end end' \
         'local function outer() coroutine.wrap(inner)() end' 'outer()' >plugin.lua",
    );
    let stacks = sandbox.profile("--sampler signal ./embedder plugin.lua");
    assert!(
        stacks.under("run_plugin;main chunk;outer;inner") > 0.8 * stacks.sampled(),
        "{stacks:#?}"
    );

    assert_eq!(sandbox.profile("./embedder plugin.lua").under("inner"), 0.0);
    assert_contains(
        &sandbox.json("report")["trust"]["warnings"].to_string(),
        "embeds the interpreter",
    );
}

#[test]
fn an_unknown_version_is_refused_by_name_and_keeps_its_native_stacks() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "echo 'const int ruby_api_version[3] = {9, 1, 0};' >version.c
         gcc -O2 -g -rdynamic $FIXTURES/chain.c version.c -o ruby",
    );
    for wrapper in ["", "env"] {
        let stacks = sandbox.profile(&format!("{wrapper} ./ruby 200"));
        assert!(
            stacks.under("main") > 0.8 * stacks.sampled() && stacks.containing("script") == 0.0
        );
        assert_contains(
            &sandbox.json("report")["trust"]["warnings"].to_string(),
            "cannot read Ruby 9.1",
        );
    }
}

#[test]
fn only_interpreters_are_preloaded_or_traced_and_only_if_the_user_allows_it() {
    let sandbox = Sandbox::new();
    let spin = "import os, time\nwhile time.process_time() < 0.3: pass\n\
                print(\"LD_PRELOAD\" in os.environ, \"TracerPid:\\t0\" not in open(\"/proc/self/status\").read())";
    let run =
        |options| sandbox.run(&format!("syscap record -q {options} /usr/bin/python3 -c '{spin}'"));
    assert_eq!(run(""), "True False\n");
    assert_eq!(run("env"), "False True\n");
    assert_eq!(run("--no-script-sampling"), "False False\n");
    run("--no-script-sampling --sampler signal");
    assert_eq!(sandbox.folded("").under("<module>"), 0.0);
    let native =
        "for i in {1..100000}; do :; done; echo ${LD_PRELOAD-none}; grep TracerPid /proc/$$/status";
    assert_eq!(
        sandbox.run(&format!("syscap record -q bash -c '{native}'")),
        "none\nTracerPid:\t0\n"
    );
}

#[test]
#[ignore = "needs root"]
fn an_attached_interpreter_runs_on_when_either_side_is_suspended_or_the_recorder_is_killed() {
    let sandbox = Sandbox::new();
    let mut python = sandbox.start("exec /usr/bin/python3 $FIXTURES/split.py 1000");
    let status = |key: &str| {
        sandbox.run(&format!("awk '/^{key}:/ {{ print $2 }}' /proc/{}/status", python.pid()))
    };
    let wait_until_traced =
        |is_traced| eventually(|| ((status("TracerPid") != "0\n") == is_traced).then_some(()));
    let recorder =
        sandbox.start(&format!("echo started; exec syscap record -q -p {}", python.pid()));
    wait_until_traced(true);

    python.signal(Signal::STOP);
    eventually(|| (status("State") == "T\n").then_some(()));
    python.signal(Signal::CONT);
    wait_until_traced(true);

    recorder.signal(Signal::TSTP);
    wait_until_traced(false);
    // The recorder stops itself only after it has released the interpreter.
    let is_stopped = format!("grep -q 'State:.T' /proc/{}/status", recorder.pid());
    eventually(|| (sandbox.try_run(&is_stopped).status == 0).then_some(()));
    recorder.signal(Signal::CONT);
    wait_until_traced(true);

    recorder.signal(Signal::KILL);
    wait_until_traced(false);
    eventually(|| (status("State") == "R\n").then_some(()));
    python.signal(Signal::TERM);
    assert_eq!(python.wait(), 143);
}

#[test]
fn each_view_of_a_flask_app_heads_the_report_of_its_metric() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"cp $FIXTURES/webapp.py app.py
           cat >load.py <<'END'
import socket, time
with socket.socket(socket.AF_UNIX) as probe:
    while probe.connect_ex("socket"): time.sleep(0.01)
for path in ["compute", "sleep", "sleep", "leak"] * 40:
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("socket"); client.sendall(f"GET /{path} HTTP/1.0\r\n\r\n".encode())
        assert b"200 OK" in client.makefile("rb").read()
END
           syscap record -q --waits --heap -o launched gunicorn -b unix:socket -p pid app:app &
           /usr/bin/python3 load.py; kill $(cat pid); wait $!
           gunicorn -b unix:socket -p pid app:app &
           /usr/bin/python3 load.py
           syscap record -q -d 100ms -o master -p $!
           syscap record -q --waits -o attached -p $!,$(pgrep -P $!) -- /usr/bin/python3 load.py
           kill $!; wait"#,
    );
    let top_function = |arguments: &str| {
        let report = sandbox.json(&format!("report {arguments}"));
        let mut functions = report["functions"].as_array().unwrap().iter();
        functions.find(|row| number(&row["self"]) > 0.0).unwrap()["name"].clone()
    };
    for capture in ["launched", "attached"] {
        assert_eq!(top_function(capture), "compute", "{capture}");
        let waits =
            sandbox.json(&format!("report {capture} --metric wait --ignore 'waiting for a CPU'"));
        assert_eq!(waits["waits"][0]["places"][0]["function"], "sleep", "{capture}: {waits:#}");
    }
    assert_eq!(top_function("launched --metric peak"), "leak");
    let report = |arguments| sandbox.run(&format!("COLUMNS=1000 syscap report {arguments}"));
    assert_contains(&report("launched --metric leaked"), "An interpreter frees");
    assert_contains(&report("master"), "leaves out 1 child process");
    assert!(!report("attached").contains("leaves out"));
}

#[test]
fn the_mask_of_a_user_lookup_does_not_end_the_perf_event() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "cat >lookup.py <<'END'
import signal, time
names = 'ALRM VTALRM PIPE CHLD TSTP IO HUP USR1 USR2 PROF URG WINCH'.split()
old = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals['SIG' + name] for name in names])
signal.pthread_sigmask(signal.SIG_SETMASK, old)
while time.process_time() < 0.5: sum(range(100000))
END",
    );
    sandbox.profile("/usr/bin/python3 lookup.py");
    assert!(!sandbox.run("COLUMNS=1000 syscap report").contains("kernel's tick"));
}
