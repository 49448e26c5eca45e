//! syscap finds the same samples in a `perf.data` file as perf does.

use std::collections::BTreeMap;

use crate::assertions::{assert_contains, assert_near};
use crate::folded::Folded;
use crate::sandbox::Sandbox;

const PERF: &str = "perf record -q --no-bpf-event -N";
/// The fixture's own functions. The two tools name the C library's and the kernel's differently.
const FUNCTIONS: [&str; 4] = ["main", "a", "b", "spin"];

type Counts = BTreeMap<Vec<&'static str>, f64>;

fn own(name: &str) -> Option<&'static str> {
    FUNCTIONS.into_iter().find(|function| *function == name)
}

fn counts_of(stacks: &Folded) -> Counts {
    let mut counts = Counts::new();
    for (stack, value) in &stacks.0 {
        *counts.entry(stack.split(';').filter_map(own).collect()).or_default() += value;
    }
    counts
}

/// Counts the stacks of `event` in what `perf script` prints, or sums their periods.
fn counts_by_perf(sandbox: &Sandbox, event: &str, is_weighted: bool) -> Counts {
    let text = sandbox.run("perf script -i data --no-inline -F event,period,ip,sym");
    let mut samples = Vec::<(bool, f64, Vec<&str>)>::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        let words: Vec<_> = line.split_whitespace().collect();
        if !line.starts_with('\t') {
            samples.push((
                words[1].starts_with(event),
                if is_weighted { words[0].parse().unwrap() } else { 1.0 },
                Vec::new(),
            ));
        }
        samples.last_mut().unwrap().2.splice(..0, words.last().and_then(|name| own(name)));
    }
    let mut counts = Counts::new();
    for (_, weight, stack) in samples.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
        *counts.entry(stack).or_default() += weight;
    }
    counts
}

fn assert_same_as_perf(combinations: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    sandbox.build_as("chain", "chain.c", "-O0 -fno-omit-frame-pointer");
    for &(options, event) in combinations {
        println!("{options}");
        let output = if options.contains(">data") { "" } else { "-o data" };
        sandbox.run(&format!("rm -rf data; {PERF} {output} {options} -- ./chain 100"));
        let expected = counts_by_perf(&sandbox, event, false);
        let counts = |input: &str| {
            counts_of(&sandbox.folded(&format!("{input} --event {event} --metric samples")))
        };
        assert_eq!(counts("data"), expected);
        assert_eq!(
            counts("<(perf script -i data --no-inline -F comm,tid,time,event,period,ip,sym,dso)"),
            expected
        );
    }
}

#[test]
fn counts_and_stacks_equal_those_of_perf_script() {
    assert_same_as_perf(&[
        ("-e cpu-clock", "cpu-clock"),
        ("-e cpu-clock -g", "cpu-clock"),
        ("-e cpu-clock:u -g -c 500000", "cpu-clock"),
        ("-e task-clock -g -F 3000 --sample-cpu -d", "task-clock"),
        ("-e cpu-clock:u -F 500 --call-graph dwarf", "cpu-clock"),
        ("-e cpu-clock -g -z", "cpu-clock"),
        ("-e cpu-clock -g -o - >data", "cpu-clock"),
        ("-e cpu-clock -g -z -o - >data", "cpu-clock"),
        ("-e cpu-clock -g --buildid-mmap -k mono", "cpu-clock"),
        ("-e cpu-clock -g --threads", "cpu-clock"),
        ("-e cpu-clock -g --switch-events -s --running-time", "cpu-clock"),
        ("-e cpu-clock:S -g", "cpu-clock"),
        ("-e cpu-clock:S -g -o - >data", "cpu-clock"),
        ("-e '{cpu-clock,page-faults}' -g", "cpu-clock"),
        ("-e '{cpu-clock,task-clock}:S' -g", "task-clock"),
        ("-e cpu-clock -e page-faults/period=1/ -g", "page-faults"),
        ("-e cpu-clock -g --intr-regs=ax --user-regs=sp -W", "cpu-clock"),
    ]);
}

#[test]
#[ignore = "needs root"]
fn tracepoints_are_read_from_a_file_and_a_pipe() {
    let events = "-g -e cpu-clock -e sched:sched_process_exec";
    assert_same_as_perf(&[
        (events, "sched:sched_process_exec"),
        (&format!("{events} -o - >data"), "cpu-clock"),
    ]);
}

#[test]
fn samples_of_other_events_than_clocks_are_weighed_by_their_periods() {
    let sandbox = Sandbox::new();
    sandbox.build_as("chain", "chain.c", "-O0 -fno-omit-frame-pointer");
    sandbox
        .run(&format!("{PERF} -o data -g -e page-faults -F 2000 sh -c './chain 20; ./chain 20'"));
    let expected = counts_by_perf(&sandbox, "page-faults", true);
    assert_eq!(counts_of(&sandbox.folded("data")), expected);
    assert_eq!(counts_of(&sandbox.folded("<(perf script -i data --no-inline)")), expected);
    assert_contains(&sandbox.run("syscap report data --to 10s"), "Samples lost: 0");
}

#[test]
fn stacks_from_frame_pointers_get_a_warning_whose_remedy_works() {
    let sandbox = Sandbox::new();
    let record = format!("{PERF} -e cpu-clock");
    sandbox
        .build("chain")
        .run(&format!("{record} -g -o fp ./chain; {record} --call-graph dwarf -o dwarf ./chain"));
    assert_contains(&sandbox.run("syscap report fp"), "perf followed frame pointers");
    assert!(!sandbox.run("syscap report dwarf").contains("frame pointers"));
    sandbox.folded("dwarf").assert_mostly("main;a;b;spin");
}

#[test]
fn imported_text_claims_no_start_time_and_blames_no_compiler_flag() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(&format!(
        "{PERF} -e cpu-clock -g -o data ./chain; perf script -i data --no-inline >text"
    ));
    let info = sandbox.run("syscap info text");
    assert!(info.starts_with("Imported ") && !info.contains("Length"), "{info}");
    assert_contains(
        &sandbox.run("syscap report text --view lines"),
        "the imported file gives no line",
    );
}

#[test]
fn a_copy_of_the_binary_serves_for_unwinding_and_needs_consent_without_a_build_id() {
    let sandbox = Sandbox::new();
    let record = format!("{PERF} -e cpu-clock --call-graph dwarf");
    sandbox.build("chain").run(&format!("{record} -o plain ./chain; {record} -z -o compressed ./chain; mkdir copies; cp chain copies; rm chain"));
    sandbox.folded("plain --symbol-dir copies").assert_mostly("main;a;b;spin");
    assert_contains(
        &sandbox.run("COLUMNS=300 syscap report compressed --symbol-dir copies"),
        "perf stored no build id for chain",
    );
    sandbox
        .folded("compressed --symbol-dir copies --accept-unverified")
        .assert_mostly("main;a;b;spin");
}

#[test]
fn jit_code_is_named_by_its_perf_map() {
    let sandbox = Sandbox::new();
    let pid = sandbox.run(&format!("{PERF} -g -e cpu-clock -o data sh -c 'echo $$; exec node --perf-basic-prof $FIXTURES/hot.js >/dev/null'"));
    let stacks = sandbox.folded("data --metric samples");
    let by_perf = sandbox.run(&format!(
        "perf script -i data -G -F ip,sym | grep -c 'hot .*hot.js'; rm /tmp/perf-{}.map",
        pid.trim()
    ));
    assert_near(stacks.under("hot"), by_perf.trim().parse().unwrap(), 0.1);
}
