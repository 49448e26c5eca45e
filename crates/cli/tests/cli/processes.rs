//! Every thread and child is followed, under its own id and name.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::sandbox::Sandbox;

#[test]
fn a_fork_without_exec_has_its_own_pid_and_symbols_even_at_two_gibibytes() {
    let sandbox = Sandbox::new();
    sandbox.build("forks").record("./forks 2048");
    let processes = &sandbox.json("report --view processes")["processes"];
    assert_eq!(processes[1]["parent"], processes[0]["pid"]);
    for (index, own, other) in [(0, "in_parent", "in_child"), (1, "in_child", "in_parent")] {
        assert_eq!(processes[index]["command"], "./forks 2048");
        let stacks = sandbox.folded(&format!("--pid {}", processes[index]["pid"]));
        assert_near(stacks.under(&format!("main;{own}")), 100_000.0, 0.15);
        assert_eq!((stacks.under(other), stacks.under("forks")), (0.0, stacks.total()));
    }
}

#[test]
fn a_wrapper_script_is_shown_as_the_programs_that_it_runs() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build_as("a-program-with-a-long-name", "split.c", "");
    sandbox.run(
        r#"printf '#!/bin/sh\n./chain 100 "two words"\nexec ./a-program-with-a-long-name 200\n' > wrapper
           chmod +x wrapper"#,
    );
    let stacks = sandbox.profile("./wrapper");
    assert_near(stacks.under("chain;_start"), 100_000.0, 0.15);
    assert_near(stacks.under("a-program-with-a-long-name;_start"), 200_000.0, 0.1);
    let processes = &sandbox.json("report --view processes")["processes"];
    assert_eq!(processes[0]["command"], "./a-program-with-a-long-name 200");
    assert_eq!(processes[1]["command"], "./chain 100 'two words'");
}

#[test]
fn five_hundred_short_programs_each_have_a_pid_a_name_and_symbols() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build("chain").profile("sh -c 'for i in $(seq 500); do ./chain 10; done'");
    assert_near(stacks.under("main;a;b;spin;step"), 500.0 * 10_000.0, 0.08);
    let report = sandbox.json("report --view processes --focus ^spin$");
    let runs =
        report["processes"].as_array().unwrap().iter().filter(|process| process["name"] == "chain");
    assert_eq!(runs.map(|run| run["pid"].as_i64()).collect::<BTreeSet<_>>().len(), 500);
}

#[test]
fn a_parallel_build_is_shown_as_a_process_tree() {
    let sandbox = Sandbox::new();
    sandbox
        .build("chain")
        .run(r"printf 'all: x y\nx:\n\t./chain 300; true\ny:\n\tsleep 0.4\n' > Makefile");
    sandbox.record("make -s -j2");
    let processes = &sandbox.json("report --view processes")["processes"];
    let [make, shell, chain, sleep] =
        ["make", "sh", "chain", "sleep"].map(|name| row(processes, name));
    assert_eq!(
        [&shell["parent"], &sleep["parent"], &chain["parent"]],
        [&make["pid"], &make["pid"], &shell["pid"]]
    );
    assert_near(number(&chain["self"]), 300_000.0, 0.1);
    assert!(number(&sleep["wall"]) >= 400_000.0 && number(&sleep["self"]) < 20_000.0);
    assert_eq!(make["total"], sandbox.json("report")["total"]);
    assert_contains(&sandbox.run("syscap report --view processes"), "└ ./chain 300");
}

#[test]
fn attaching_covers_three_hundred_threads_under_a_low_descriptor_limit() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("spinners");
    // The second case also lowers the hard limit, to what one event for each thread and CPU needs.
    for limit in ["-Sn 1024", "-n $((301 * $(getconf _NPROCESSORS_ONLN) + 400))"] {
        let mut target = sandbox.start("exec ./spinners 10 300 wait");
        let record = format!("ulimit {limit}; exec syscap record -F 500 -p {} 2>&1", target.pid());
        let mut recorder = sandbox.start(&record);
        assert_eq!(target.close_input().wait(), 0);
        assert_eq!(recorder.wait(), 0);
        let report = sandbox.json("report --view processes --focus ^spin$");
        let threads = report["processes"][0]["threads"].as_array().unwrap();
        let names: BTreeSet<_> = threads.iter().map(|thread| thread["name"].as_str()).collect();
        // An unprivileged recorder cannot raise its priority, so it may lose all of a thread's samples.
        let lost = number(&report["trust"]["lost_samples"]) as usize;
        assert!(names.len() + lost / 3 >= 300, "{} threads, {lost} lost", names.len());
        assert_near(number(&report["trust"]["cpu_counted"]), 3e6, 0.2);
    }
}

#[test]
fn an_attached_process_runs_on_after_the_recorder_is_stopped() {
    let sandbox = Sandbox::new();
    let mut target = sandbox.build("obedient").start("exec ./obedient");
    let mut recorder = sandbox.start(&format!("exec syscap record -p {} 2>&1", target.pid()));
    sandbox.wait_for_samples(50);
    recorder.signal(Signal::INT);
    assert_eq!(recorder.wait(), 0);
    assert_eq!(target.close_input().wait(), 7);
    sandbox.folded("").assert_mostly("main;spin");
}

#[test]
#[ignore = "needs root"]
fn the_whole_system_has_old_and_new_processes_and_no_idle_time() {
    let sandbox = Sandbox::new();
    sandbox.build("split").build("chain").run(
        "unshare --pid --fork --mount-proc sh -c '
            ./split 100000 & sleep 0.2
            syscap record -q -a -- sh -c \"./chain 300; kill $!; sleep 0.5\"'",
    );
    let stacks = sandbox.folded("");
    assert!(stacks.under("main;heavy") > 50_000.0);
    // Each sample goes to whichever process is on the CPU, so the total is right only on average.
    assert_near(stacks.under("main;a;b;spin"), 300_000.0, 0.25);
    assert_eq!(stacks.under("do_idle") + stacks.containing(";swapper"), 0.0);
    assert!(sandbox.folded("--focus ^main$").complete_share() > 0.99);
}

#[test]
fn a_program_that_the_kernel_hides_from_perf_is_reported() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("chain").run("chmod 111 chain; syscap record -q sh -c './chain; true'");
    assert_contains(&sandbox.run("syscap report"), "chain and its children were not recorded");
}

#[test]
fn a_command_after_a_list_of_pids_sets_the_recordings_duration() {
    let sandbox = Sandbox::new();
    // An `exec` after the first line could fall within the recording, and count as a third process.
    let jobs = [(); 2].map(|()| sandbox.start("exec sh -c 'echo; read line'"));
    sandbox.run(&format!("syscap record -q -p {} {} sleep 0.1", jobs[0].pid(), jobs[1].pid()));
    assert_eq!(sandbox.json("info")["frames"]["process"], 2);
}

#[test]
fn programs_that_are_too_brief_to_sample_still_have_their_cpu_time() {
    let sandbox = Sandbox::new();
    // `times` prints the shell's own CPU time, then its children's.
    let script = "for i in $(seq 1000); do /bin/true; done; times";
    let times = sandbox.run(&format!("LC_ALL=C syscap record -q -F 100 bash -c '{script}'"));
    let seconds = |time: &str| time[2..time.len() - 1].parse::<f64>().unwrap();
    let kernel_seconds: f64 = times.split_whitespace().map(seconds).sum();
    // Even the shell may get no sample, but the CPU time must still add up.
    let stacks = sandbox.folded_or_empty("");
    assert_near(stacks.total(), 1e6 * kernel_seconds, 0.15);
    assert!(stacks.under("true;[not sampled]") > 0.4 * stacks.total(), "{stacks:#?}");
    assert_eq!(sandbox.folded_or_empty("--metric samples").under("[not sampled]"), 0.0);
}
