//! The signal sampler, which runs inside the program and so works where perf events are denied.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::cpu::assert_three_to_one;
use crate::sandbox::Sandbox;

const SIGNAL: &str = "--sampler signal";

#[test]
fn the_signal_sampler_is_chosen_automatically_where_perf_is_denied() {
    let sandbox = Sandbox::unprivileged();
    assert_three_to_one(sandbox.build("deny_perf"), "./deny_perf");
    assert_eq!(sandbox.json("info")["sampler"], "signal");
    assert_contains(&sandbox.run("syscap report"), "perf events are not allowed: a seccomp filter");
}

#[test]
fn stacks_of_real_programs_reach_their_root() {
    let commands = [
        "/usr/bin/python3 $FIXTURES/workload.py 15",
        "g++ -O2 -c $FIXTURES/workload.cpp",
        "rustc -O --edition 2024 --crate-type lib $FIXTURES/../../../format/src/lib.rs",
    ];
    for command in commands {
        let stacks = Sandbox::new().profile(&format!("{SIGNAL} {command}"));
        assert!(
            stacks.sampled() > 100_000.0 && stacks.complete_share() >= 0.99,
            "{command}: {}",
            stacks.complete_share()
        );
        assert!(stacks.under("[unknown]") < 0.01 * stacks.total(), "{command}");
    }
}

#[test]
fn deep_stacks_and_plug_ins_are_unwound() {
    let sandbox = Sandbox::new();
    let stacks = sandbox
        .build_as("deep", "deep.c", "-DLOCALS=1024")
        .profile(&format!("{SIGNAL} ./deep 1500 1 200000"));
    stacks.assert_mostly(&format!("main;first;{}spin_first", "recurse;".repeat(1500)));
    sandbox
        .profile(&format!("{SIGNAL} ./deep 3000 1 200000"))
        .assert_mostly("deep;[truncated];recurse");

    for name in ["a", "b"] {
        sandbox.build_as(
            &format!("{name}.so"),
            "library.c",
            &format!("-shared -fPIC -DNAME={name}"),
        );
    }
    let stacks = sandbox.build("host").profile(&format!("{SIGNAL} ./host ./a.so 600 ./b.so 200"));
    assert_near(stacks.under("main;entry;a_middle;a_spin"), 600_000.0, 0.1);
    assert_near(stacks.under("main;entry;b_middle;b_spin"), 200_000.0, 0.2);
}

#[test]
fn signal_frames_are_unwound() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build("handler").profile(&format!("{SIGNAL} ./handler"));
    assert_near(stacks.under("main;interrupted;[signal frame];on_alarm;spin"), 150_000.0, 0.2);
}

#[test]
fn threads_have_their_own_ids_and_names() {
    let sandbox = Sandbox::new();
    let all = sandbox.build("spinners").profile(&format!("{SIGNAL} ./spinners 400 4")).total();
    assert_near(all, 1.6e6, 0.05);
    let second = sandbox.folded("--thread worker-2");
    assert_near(second.under("worker;spin"), all / 4.0, 0.1);
    assert!(second.complete_share() > 0.99, "{second:#?}");
}

#[test]
fn children_have_their_own_ids_and_names() {
    let sandbox = Sandbox::new();
    // Python's children lose every inherited descriptor.
    let script = r#"/usr/bin/python3 -c 'import subprocess; subprocess.run(["./forks"]); subprocess.run(["./chain"])'"#;
    let stacks = sandbox.build("forks").build("chain").profile(&format!("{SIGNAL} {script}"));
    for frames in ["main;in_child", "main;in_parent", "main;a;b;spin;step"] {
        assert!(stacks.under(frames) > 70_000.0, "{frames} in {stacks:#?}");
    }
    let processes =
        sandbox.json("report --view processes")["processes"].as_array().unwrap().clone();
    let tree: Vec<_> = processes
        .iter()
        .map(|process| {
            (
                process["name"].as_str().unwrap(),
                number(&process["depth"]),
                process["exited"] == true,
            )
        })
        .collect();
    assert_eq!(
        tree,
        [("python3", 0.0, true), ("forks", 1.0, true), ("forks", 2.0, true), ("chain", 1.0, true)]
    );
}

#[test]
fn a_process_ends_once_and_only_when_its_last_program_does() {
    let sandbox = Sandbox::new();
    // bash forks, so each child has a ring before its exec. The static program has none after it.
    let script = "for i in $(seq 50); do /bin/true; done; ./static 400; :";
    sandbox.build_as("static", "chain.c", "-static");
    sandbox.run(&format!("syscap record -q {SIGNAL} bash -c '{script}'"));
    let report = sandbox.json("report --view processes --limit 100");
    let processes = report["processes"].as_array().unwrap();
    assert!(processes.iter().all(|process| process["exited"] == true), "{report:#}");
    assert_eq!(processes.len(), 53, "{report:#}");
    assert!(number(&processes[52]["wall"]) > 350_000.0, "{report:#}");
}

#[test]
fn a_daemon_keeps_its_parents_and_the_symbols_of_a_library_in_its_old_directory() {
    let sandbox = Sandbox::new();
    sandbox.build_as("liba.so", "library.c", "-shared -fPIC -DNAME=a");
    let stacks = sandbox
        .build_as("daemon", "daemon.c", "-L. -la")
        .profile(&format!("{SIGNAL} -e LD_LIBRARY_PATH=. sh -c './daemon | cat'"));
    stacks.assert_mostly("main;entry;a_middle;a_spin");
    let report = sandbox.json("report --view processes");
    let daemons = report["processes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|process| process["name"] == "daemon");
    assert_eq!(
        daemons.map(|process| number(&process["depth"])).collect::<Vec<_>>(),
        [1.0, 2.0, 3.0]
    );
    assert!(report["trust"]["cpu_counted"].is_null(), "{report:#}");
}

#[test]
fn an_executable_with_gaps_between_its_segments_has_symbols() {
    let sandbox = Sandbox::new();
    for layout in ["-pie", "-no-pie"] {
        sandbox.build_as("chain", "chain.c", &format!("{layout} -Wl,-z,max-page-size=0x10000"));
        let stacks = sandbox.profile(&format!("{SIGNAL} ./chain"));
        stacks.assert_mostly("main;a;b;spin");
        stacks.assert_mostly("chain;_start");
    }
}

#[test]
fn goroutines_in_a_library_are_unharmed_whether_it_is_loaded_early_or_late() {
    let sandbox = Sandbox::new();
    sandbox.build("host").run("go build -buildmode c-shared -o go.so $FIXTURES/go_library.go");
    sandbox.build_as("linked", "host.c", "-Wl,--no-as-needed ./go.so");
    for host in ["host", "linked"] {
        // A signal that comes while Go preempts a goroutine would be taken outside its function.
        let command = format!("{SIGNAL} -e GODEBUG=asyncpreemptoff=1 ./{host} ./go.so 20");
        let stacks = sandbox.profile(&command);
        assert!(stacks.under("main.descend") > 0.5 * stacks.total(), "{stacks:#?}");
    }
}

#[test]
fn many_short_programs_each_have_a_pid_and_symbols() {
    let sandbox = Sandbox::new();
    sandbox
        .build("chain")
        .record(&format!("{SIGNAL} sh -c 'for i in $(seq 200); do ./chain 20; done'"));
    let report = sandbox.json("report --view processes --focus ^spin$");
    let runs = report["processes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|process| process["command"] == "./chain 20");
    // On a busy machine a short program may meet no tick of the kernel's clock.
    assert!(runs.map(|run| run["pid"].as_i64()).collect::<BTreeSet<_>>().len() > 180);
    assert!(number(&row(&sandbox.json("report")["functions"], "spin")["total"]) > 2e6);
}

#[test]
fn programs_that_trip_up_profilers_run_unharmed() {
    let sandbox = Sandbox::new();
    sandbox.build_as("hazards", "hazards.cpp", "-pthread").build_as(
        "lib.so",
        "library.c",
        "-shared -fPIC -DNAME=x",
    );
    for (scenario, hot) in [
        ("everything 3000", "throws"),
        ("waits 1000", "spin"),
        ("small 300", "spin"),
        ("daemon 300", "spin"),
    ] {
        assert_eq!(
            sandbox
                .run(&format!("syscap record -q {SIGNAL} -F 100000 ./hazards {scenario} ./lib.so")),
            "unharmed\n"
        );
        assert!(sandbox.folded("").under(hot) > 50_000.0, "{scenario}");
    }
    assert_eq!(
        sandbox.run(&format!("syscap record -q {SIGNAL} ./hazards profiler 200")),
        "unharmed\n"
    );
    sandbox.folded("").assert_mostly("spin");
    assert_eq!(
        sandbox.run(&format!("syscap record -q {SIGNAL} ./hazards greedy 200")),
        "unharmed\n"
    );
    assert_contains(&sandbox.run("syscap report"), "hazards stopped being sampled: it uses");
    assert_eq!(
        sandbox.try_run(&format!("syscap record -q {SIGNAL} sh -c 'kill -59 $$; sleep 5'")).status,
        128 + 59
    );
}

#[test]
fn a_program_that_cannot_be_preloaded_runs_and_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.build_as("static", "chain.c", "-static").run("go build $FIXTURES/shapes.go");
    for program in ["static", "shapes"] {
        sandbox.record(&format!("{SIGNAL} ./{program}"));
        assert_eq!(sandbox.folded_or_empty("").total(), 0.0);
        assert_contains(
            &sandbox.run("syscap report"),
            &format!("{program} was not sampled: a program that is static"),
        );
    }
    assert_contains(&sandbox.try_run(&format!("syscap record {SIGNAL} -p $$")).stderr, "need perf");
}

#[test]
fn the_users_own_preload_comes_first() {
    let sandbox = Sandbox::new();
    sandbox.build_as("lib.so", "library.c", "-shared -fPIC -DNAME=x");
    let list =
        sandbox.run(&format!("LD_PRELOAD=./lib.so syscap record -q {SIGNAL} printenv LD_PRELOAD"));
    assert!(list.starts_with("./lib.so:/") && list.contains("/agent-"), "{list}");
}

#[test]
fn the_capture_is_readable_after_the_command_or_the_recorder_is_killed() {
    let sandbox = Sandbox::new();
    let outcome = sandbox
        .build("chain")
        .try_run(&format!("syscap record {SIGNAL} sh -c './chain; kill -KILL $$'"));
    assert_eq!(outcome.status, 137);
    sandbox.folded("").assert_mostly("main;a;b;spin");

    let mut job = sandbox
        .build("obedient")
        .start(&format!("rm capture.syscap; exec syscap record -q {SIGNAL} ./obedient"));
    sandbox.wait_for_samples(50);
    job.signal(Signal::KILL);
    job.wait();
    assert_eq!(job.close_input().read_line(), "done\n");
    sandbox.folded("").assert_mostly("main;spin");
}
