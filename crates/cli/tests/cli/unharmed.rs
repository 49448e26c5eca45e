//! Real programs and known hazards give the same output and status in every recording mode.

use crate::preloading::OLD_GLIBC;
use crate::sandbox::Sandbox;

const MODES: [&str; 7] = [
    "syscap record -q",
    "syscap record -q --waits --unwind fp",
    "syscap record -q --sampler signal",
    "./deny_perf syscap record -q --waits",
    "syscap record -q --heap",
    "syscap record -q --heap=all",
    "syscap record -q --heap=all --sampler signal -F 10000",
];

/// Runs each command without the recorder and then in every mode, and compares the results. A row
/// of `table` has a command, its exit status, and a part of its output.
fn assert_unharmed(sandbox: &Sandbox, table: &[(&str, i32, &str)]) {
    sandbox.build("deny_perf");
    for &(command, status, printed) in table {
        let run = |mode| sandbox.try_run(&format!("{mode} {command}"));
        let plain = run("");
        let has_text = plain.stdout.contains(printed) || plain.stderr.contains(printed);
        assert!(plain.status == status && has_text, "{command}: {plain:?}");
        for mode in MODES {
            assert_eq!(run(mode), plain, "{mode} {command}");
        }
    }
}

#[test]
fn shells_and_build_tools() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r"git init -q repository; cp -r $FIXTURES repository; cd repository; git add .
          git -c user.name=a -c user.email=a@example.com commit -qm first; cd ..
          printf 'all: a b\n\t@./a 5 && ./b 5 && echo made\na b:\n\t@gcc -O2 $(FIXTURES)/chain.c -o $@\n' >Makefile",
    );
    assert_unharmed(
        &sandbox,
        &[
            (
                "bash -c 'trap \"echo bye\" EXIT; for i in {1..200}; do x=$(echo $i); done; trap -p; exit 4'",
                4,
                "bye",
            ),
            ("dash -c 'seq 200000 | sort -r | head -1; kill -TERM $$'", 143, "99999"),
            ("git -C repository grep --threads 4 -c include", 0, "chain.c"),
            ("make -B -j2", 0, "made"),
            (
                "perl -MTime::HiRes=alarm -e '$SIG{ALRM} = sub { die qq(late\\n) }; alarm 0.3; 1 while 1'",
                255,
                "late",
            ),
            ("sh -c 'seq 300000 | xz -1 -T2 --block-size=100000 | md5sum'", 0, "-"),
        ],
    );
}

#[test]
fn debuggers_and_checkers() {
    let sandbox = Sandbox::new();
    sandbox.build("fragile");
    for sanitizer in ["address", "leak", "thread"] {
        sandbox.build_as(sanitizer, "fragile.c", &format!("-pthread -fsanitize={sanitizer}"));
    }
    // Process ids and addresses differ from run to run.
    let without_numbers = |command: &str| {
        format!(
            "bash -o pipefail -c '{command} 2>&1 | sed -E \"s/0x[0-9a-f]+|[0-9]{{3,}}|==[0-9]+//g\"'"
        )
    };
    assert_unharmed(
        &sandbox,
        &[
            (
                &without_numbers("gdb -nx -batch -ex run --args ./fragile sigurg"),
                0,
                "exited normally",
            ),
            (
                &without_numbers(
                    "valgrind -q --leak-check=full --error-exitcode=9 ./fragile leaks",
                ),
                9,
                "definitely lost",
            ),
            ("strace -qq -e trace=none ./fragile errors", 0, "done"),
            (&without_numbers("./address leaks"), 1, "LeakSanitizer"),
            (&without_numbers("ASAN_OPTIONS=exitcode=5 ./address leaks"), 5, "LeakSanitizer"),
            (&without_numbers("./leak leaks"), 23, "LeakSanitizer"),
            // This version of ThreadSanitizer needs addresses that are not random.
            ("setarch -R ./thread threads", 0, "3 threads"),
        ],
    );
}

#[test]
fn language_runtimes() {
    let sandbox = Sandbox::new();
    sandbox.build_as("greenlets.so", "greenlets.c", "-shared -fPIC").run(
        r#"javac -d . $FIXTURES/Hot.java
           go build -o static $FIXTURES/deep.go
           CGO_ENABLED=0 go build -buildmode pie -o without_libc $FIXTURES/deep.go
           go build -ldflags -linkmode=external -o with_libc $FIXTURES/deep.go
           cat >workers.js <<'END'
const { Worker } = require('worker_threads');
const options = { eval: true, execArgv: [...process.execArgv, '--no-warnings'] };
new Worker('let n = 0; for (let i = 0; i < 1e8; i++) n ^= i; console.log("worker", n)', options);
END"#,
    );
    assert_unharmed(
        &sandbox,
        &[
            ("/usr/bin/python3 $FIXTURES/greenlets.py ./greenlets.so 50 2000 1000", 0, "done"),
            (
                "/usr/bin/python3 -c 'import multiprocessing as m; print(m.Pool(3).map(sum, [range(10**6)] * 6))'",
                0,
                "499999500000",
            ),
            ("node workers.js", 0, "worker"),
            ("java -Dword=kept -Dturns=50000 -cp . Hot", 0, "kept"),
            ("java -XX:+NoSuchOption -version", 1, "Unrecognized VM option"),
            ("./static 10", 0, ""),
            ("./without_libc 10", 0, ""),
            ("./with_libc 10", 0, ""),
        ],
    );
}

/// A wrapper makes the recorder stop the interpreter for its frames, and a direct launch preloads it.
#[test]
fn interpreters() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"cat >signals.py <<'END'
import os, select, signal, subprocess, sys, threading, time
def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: select.select([], [], [], 0)
seen = []
signal.signal(signal.SIGUSR1, lambda *_: seen.append("usr1"))
threading.Thread(target=burn, args=[9], daemon=True).start()
for _ in range(3): burn(0.04); os.kill(os.getpid(), signal.SIGUSR1); subprocess.run(["true"])
signal.signal(signal.SIGURG, lambda *_: seen.append("urg"))
burn(0.03); signal.raise_signal(signal.SIGURG); print(seen, flush=True)
if sys.argv[1] == "exec": os.execlp("sh", "sh", "-c", "grep TracerPid /proc/$$/status; exit 3")
if sys.argv[1] == "kill": os.kill(os.getpid(), signal.SIGKILL)
END"#,
    );
    let ruby = "ruby -e 'e = Enumerator.new { |y| 300000.times { y << _1.to_s } }; 99999.times { e.next }; \
                Process.wait(fork { 2000000.times {} }); raise e.next'";
    let php = "php -r 'function f($n) { yield $n; } for ($i = 0; $i < 2e6; $i++) foreach (f($i) as $x); \
               usleep(1000); echo $x; exit(5);'";
    let lua =
        "lua5.4 -e 'for i = 1, 200000 do pcall(coroutine.wrap(error), {}) end print(\"done\")'";
    assert_unharmed(
        &sandbox,
        &[
            ("/usr/bin/python3 signals.py return", 0, "'usr1', 'urg'"),
            ("env /usr/bin/python3 signals.py exec", 3, "TracerPid:\t0"),
            ("sh -c 'exec 2>&-; /usr/bin/python3 signals.py kill; echo $?'", 0, "137"),
            (&format!("env {ruby}"), 1, "99999"),
            (&format!("env {php}"), 5, "1999999"),
            (&format!("env {lua}"), 0, "done"),
        ],
    );
}

/// This much address space holds three 8 MiB stacks and the C library, with about 2 MB to spare.
const TIGHT_ADDRESS_SPACE: u64 = 30_720_000;

/// Builds the hazards with `compiler`, and runs them. One runs in `address_space` bytes.
fn assert_hazards_are_unharmed(compiler: &str, address_space: u64) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "build() {{ {compiler} -O2 -DWORKER_MILLISECONDS=30 $FIXTURES/$1 -o ${{@:2}}; }}
         build fragile.c fragile -pthread -ldl; build unthreaded_host.c host -ldl
         build threaded_library.c threaded.so -shared -fPIC -pthread
         build library.c plain.so -shared -fPIC -DNAME=plain
         # gVisor's vDSO is linked at this address.
         build library.c high.so -shared -fPIC -DNAME=high -Wl,-Ttext-segment=0xffffffffff700000
         build fragile.c linked_high -pthread -ldl -Wl,--no-as-needed ./high.so
         musl-gcc -O2 -static $FIXTURES/fragile.c -o static"
    ));
    assert_unharmed(
        &sandbox,
        &[
            ("./fragile cancels", 0, "done"),
            ("./fragile loads ./threaded.so", 0, "loaded"),
            ("./host ./threaded.so", 0, "loaded"),
            ("./fragile reloads ./plain.so", 0, "3 threads"),
            ("./fragile errors", 0, "0 1 1"),
            ("./fragile execs ./static unblocks", 0, "done"),
            ("./fragile descriptors", 0, "the next is 3"),
            ("./fragile sigurg", 0, "1\n1\n"),
            ("./fragile sigwait", 0, "23\n59\n"),
            ("./fragile seccomp", 0, "0\n3 threads"),
            ("./fragile seccomp hidden", 0, "0\n3 threads"),
            ("./fragile handler", 0, "done"),
            ("./linked_high errors", 0, "done"),
            (
                &format!("prlimit --as={address_space} --stack=8388608 ./fragile threads"),
                0,
                "3 threads",
            ),
            ("prlimit --data=30720000 --stack=8388608 ./fragile threads", 0, "3 threads"),
            ("prlimit --sigpending=0 --memlock=0 --nofile=4 ./fragile threads", 0, "3 threads"),
        ],
    );
}

#[test]
fn hazards_with_this_glibc() {
    assert_hazards_are_unharmed("gcc", TIGHT_ADDRESS_SPACE);
}

#[test]
fn hazards_with_musl() {
    assert_hazards_are_unharmed("musl-gcc", TIGHT_ADDRESS_SPACE);
}

#[test]
#[ignore = "needs glibc 2.28"]
fn hazards_with_old_glibc() {
    // Each of its three libraries has a gap of 2 MiB between its segments. The two preloaded libraries may take
    // 1/16 of the limit, which grows with it.
    assert_hazards_are_unharmed(OLD_GLIBC, TIGHT_ADDRESS_SPACE + 3 * (2 << 20) + (1 << 19));
}

/// An ordinary user's `--waits` also preloads the sampler, for the time in the kernel.
#[test]
fn waits_of_an_ordinary_user() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("fragile");
    for command in [
        "./fragile cancels",
        "./fragile descriptors",
        "./fragile sigurg",
        "./fragile sigwait",
        "./fragile seccomp hidden",
        "./fragile strict",
        "strace -qq -e trace=none ./fragile errors",
        "sh -c 'dd if=/dev/zero bs=1M count=300 status=none | md5sum'",
        "sh -c 'dd if=/dev/urandom bs=50M count=2 status=none | wc -c'",
    ] {
        let plain = sandbox.run(command);
        assert_eq!(sandbox.run(&format!("syscap record -q --waits {command}")), plain, "{command}");
    }
}

#[test]
fn a_command_that_signals_its_own_group_gets_the_signal_once() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.build("fragile").run("setsid -w syscap record -q ./fragile group"),
        "1\ndone\n"
    );
}
