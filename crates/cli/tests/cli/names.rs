//! Functions, threads and processes keep their own names, and get no other's.

use crate::assertions::{assert_contains, assert_near};
use crate::sandbox::Sandbox;

#[test]
fn inlined_rust_functions_with_one_short_name_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.run("rustc -O -C debuginfo=line-tables-only $FIXTURES/namesakes.rs");
    let stacks = sandbox.profile("./namesakes");
    assert_near(
        stacks.under("run (namesakes.rs:11)") / stacks.under("run (namesakes.rs:18)"),
        3.0,
        0.5,
    );
}

#[test]
fn static_functions_with_one_name_stay_apart_with_or_without_debug_information() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"for file in a:300 b:100; do
               printf '#include "spin.h"\nstatic FRAME void helper(void) { BURN(%s); }\nvoid %s(void) { helper(); NO_TAIL_CALL(); }' \
                   ${file#*:} ${file%:*} >${file%:*}.c
           done
           echo 'void a(void), b(void); int main(void) { a(); b(); }' >main.c"#,
    );
    for flags in ["", "-g"] {
        sandbox.run(&format!("gcc -O2 {flags} -I $FIXTURES main.c a.c b.c -o program"));
        let stacks = sandbox.profile("./program");
        assert_near(stacks.under("a;helper (a.c)"), 300_000.0, 0.15);
        assert_near(stacks.under("b;helper (b.c)"), 100_000.0, 0.15);
    }
}

#[test]
fn a_function_that_shares_its_code_says_so() {
    let sandbox = Sandbox::new();
    sandbox.build_as("split", "split.c", "-ffunction-sections -fuse-ld=lld -Wl,--icf=all");
    sandbox.profile("./split 200").assert_mostly("main;heavy (shares its code with light)");
}

#[test]
fn a_function_that_the_linker_dropped_is_in_no_stack() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"(echo 'volatile int sink; static inline void ghost(int n) { sink = n; } void unused(void) {'
            seq -f 'ghost(%g);' 3000; echo '}') >unused.c"#,
    );
    sandbox.build_as(
        "chain",
        "chain.c",
        "unused.c -ffunction-sections -fuse-ld=gold -Wl,--gc-sections",
    );
    let stacks = sandbox.profile("./chain");
    stacks.assert_mostly("main;a;b;spin");
    assert_eq!(stacks.under("ghost") + stacks.under("unused"), 0.0, "{stacks:#?}");
}

#[test]
fn code_that_was_copied_to_anonymous_memory_keeps_its_names() {
    let sandbox = Sandbox::unprivileged();
    for sampler in ["perf", "signal"] {
        sandbox
            .build("remapped")
            .profile(&format!("--sampler {sampler} ./remapped"))
            .assert_mostly("main;spin");
    }
    let job = sandbox.start("exec ./remapped 100000");
    sandbox.profile(&format!("-d 400ms -p {}", job.pid())).assert_mostly("main;spin");
}

#[test]
fn each_name_of_a_thread_has_its_own_time_and_a_worker_has_its_title() {
    let sandbox = Sandbox::new();
    for sampler in ["perf", "signal"] {
        sandbox.build("renamed").record(&format!("--sampler {sampler} ./renamed room-for-a-title"));
        sandbox.folded("--thread job-a").assert_mostly("first_job");
        assert_near(sandbox.folded("--thread job-b").under("second_job"), 100_000.0, 0.2);
        assert_contains(&sandbox.run("syscap report --view processes"), "server: worker 1");
    }
}

#[test]
fn a_daemon_is_mentioned_and_the_advised_flag_records_it() {
    let sandbox = Sandbox::new();
    let command = "sh -c './chain 500 >/dev/null 2>&1 & sleep 0.1'";
    for sampler in ["perf", "signal"] {
        sandbox.build("chain").record(&format!("--sampler {sampler} {command}"));
        assert_contains(
            &sandbox.run("COLUMNS=300 syscap report"),
            "outlived the command, and was not recorded further; --wait-for-children",
        );
        let stacks = sandbox.profile(&format!("--sampler {sampler} --wait-for-children {command}"));
        assert_near(stacks.under("spin"), 500_000.0, 0.1);
    }
}

#[test]
fn a_program_that_is_only_in_memory_has_whole_stacks_with_every_sampler() {
    for sandbox in [Sandbox::new(), Sandbox::unprivileged()] {
        sandbox.build("chain").build("in_memory");
        for sampler in ["perf", "signal"] {
            let stacks = sandbox.profile(&format!("--sampler {sampler} ./in_memory chain 400"));
            stacks.assert_mostly("__libc_start_call_main;main;a;b;spin");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_program_in_a_changed_root_has_whole_stacks() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir root");
    sandbox
        .build_as("root/chain", "chain.c", "")
        .run("cp --parents -L $(ldd root/chain | grep -o '/[^ ]*') root");
    sandbox.profile("chroot root /chain 400").assert_mostly("__libc_start_call_main;main;a;b;spin");
}

#[test]
#[ignore = "needs root"]
fn two_processes_with_one_id_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build("split");
    // The signal sampler polls for exits, so some time passes before the id is used again, as in real use.
    for (sampler, shell) in [("perf", "dash"), ("signal", "dash"), ("signal", "bash")] {
        sandbox.run(&format!(
            "unshare -pf --mount-proc syscap record -q --sampler {sampler} {shell} -c \
             'for program in chain split; do echo 99 >/proc/sys/kernel/ns_last_pid; ./$program 100; sleep 0.3; done; true'"
        ));
        let report = sandbox.json("report --view processes");
        let reused =
            report["processes"].as_array().unwrap().iter().filter(|process| process["pid"] == 100);
        let processes: Vec<_> = reused
            .map(|process| (process["name"].as_str().unwrap(), process["depth"].as_u64().unwrap()))
            .collect();
        assert_eq!(processes, [("chain", 1), ("split", 1)], "{sampler} {shell}: {report:#}");
    }
}
